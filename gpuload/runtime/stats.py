"""What a loader has delivered, and where its time went."""

from collections.abc import Iterator
from itertools import compress
from operator import length_hint
from typing import TypeVar, get_args

import numpy as np

from .. import tally
from ..batching.slab import Slab
from ..devices import Host

T = TypeVar("T")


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
        # Running totals at each batch of the latest slab, and an item for each not yet taken.
        self._delivery: tuple[Host, Iterator[int]] = np.zeros((1, 4), np.int64), iter(())
        seconds = {f"{activity}_seconds": 0.0 for activity in ("decode", "collate", "wait")}
        self.work: dict[str, float] = seconds | dict.fromkeys(get_args(tally.Loss), 0)

    def add(self, key: str, amount: float) -> None:
        self.work[key] += amount

    def counted(self, slab: Slab, batches: Iterator[T]) -> Iterator[T]:
        """Pass a slab's batches on, and count those that are taken with no Python for each."""
        left = iter(range(len(slab), 0, -1))
        self._delivery = slab.totals + (self._delivered() - slab.totals[0]), left
        return compress(batches, left)

    def _delivered(self) -> Host:
        totals, left = self._delivery
        return totals[-1 - length_hint(left)]

    def stats(self) -> Stats:
        batches, rows, cells, padding = self._delivered().tolist()
        return Stats(rows=rows, batches=batches, padding=padding / max(cells, 1), **self.work)
