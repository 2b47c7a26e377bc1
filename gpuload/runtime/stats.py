"""What a loader has delivered, and where its time went."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from .. import tally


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
        seconds = {f"{activity}_seconds": 0.0 for activity in ("decode", "collate", "wait")}
        self.work: dict[str, float] = seconds | dict.fromkeys(get_args(tally.Loss), 0)

    def add(self, key: str, amount: float) -> None:
        self.work[key] += amount

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            with tally.into(self.add):
                yield
        finally:
            self.add(f"{activity}_seconds", time.perf_counter() - began)

    def stats(self) -> Stats:
        padding = self.padding / max(self.cells, 1)
        return Stats(rows=self.rows, batches=self.batches, padding=padding, **self.work)
