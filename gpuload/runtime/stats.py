"""What a loader has delivered, and where its time went."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stats(dict[str, float]):
    """Totals since the loader was made. Only waiting holds up the training loop."""

    def _shown(self) -> dict[str, str]:
        def show(key: str, value: float) -> str:
            return format(value, ".1%" if key == "padding" else ".3f" if "seconds" in key else ",")

        return {key: show(key, value) for key, value in self.items()}

    def __repr__(self) -> str:
        return f"Stats({', '.join(f'{key}={text}' for key, text in self._shown().items())})"

    def _repr_html_(self) -> str:
        rows = (f"<tr><th>{key}</th><td>{text}</td></tr>" for key, text in self._shown().items())
        return f"<table>{''.join(rows)}</table>"


class Meter:
    def __init__(self) -> None:
        self.rows = self.batches = self.cells = self.padding = 0
        self.seconds = {"decode": 0.0, "collate": 0.0, "wait": 0.0}

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - began

    def stats(self) -> Stats:
        totals = Stats(
            rows=self.rows, batches=self.batches, padding=self.padding / max(self.cells, 1)
        )
        totals.update(
            {f"{activity}_seconds": seconds for activity, seconds in self.seconds.items()}
        )
        return totals
