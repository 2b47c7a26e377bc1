"""Pieces, the runs of rows by which an epoch is planned before any of them is read."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..devices import Host

T = TypeVar("T")


@dataclass(eq=False, slots=True, weakref_slot=True)
class Piece:
    """Rows that a step can read on their own: a row group, or what has become of one."""

    origin: Any  # Whatever the step that listed the piece needs to read it.
    nbytes: int  # An estimate that no device or reader changes, since it decides the blocks.
    rows: int | None  # Known, at the latest, once the piece has been read or counted.
    group: Hashable  # A shuffle keeps neighbours of one group together.
    lap: Hashable = 0  # No block holds pieces of two laps of a repeat.
    key: tuple[int, ...] = ()  # Seeds the randomness of the block that begins here.

    def wrapped(self, **changes: Any) -> "Piece":
        """A downstream step's piece, whose origin is this one."""
        piece = Piece(self, self.nbytes, self.rows, self.group, self.lap, self.key)
        for name, value in changes.items():
            setattr(piece, name, value)
        return piece


class Span(NamedTuple):
    """Some rows of a piece; by default all, which needs no count."""

    piece: Piece
    start: int = 0
    stop: int | None = None

    @property
    def end(self) -> int:
        end = self.piece.rows if self.stop is None else self.stop
        assert end is not None
        return end

    @property
    def rows(self) -> int:
        return self.end - self.start

    @property
    def nbytes(self) -> int:
        if self.stop is None:
            return self.piece.nbytes
        return self.piece.nbytes * self.rows // max(self.piece.rows or 0, 1)

    def part(self, start: int, stop: int) -> "Span":
        """Rows ``start`` to ``stop`` of this span."""
        if (self.start + start, self.start + stop) == (0, self.piece.rows):
            return Span(self.piece)
        return Span(self.piece, self.start + start, self.start + stop)

    def unwrapped(self) -> "Span":
        return Span(self.piece.origin, self.start, self.stop)


def blocks(spans: Iterable[Span], block_bytes: int) -> Iterator[list[Span]]:
    """Group spans into blocks: as many as fit, and at least one."""
    block: list[Span] = []
    nbytes = 0
    for span in spans:
        if block and (nbytes + span.nbytes > block_bytes or span.piece.lap != block[0].piece.lap):
            yield block
            block, nbytes = [], 0
        block.append(span)
        nbytes += span.nbytes
    if block:
        yield block


def edges_of(spans: Sequence[Span]) -> Host:
    """Where each counted span begins among all their rows, and where the last one ends."""
    return np.cumsum([0, *(span.rows for span in spans)])


def between(spans: Sequence[Span], edges: Host, start: int, stop: int) -> list[Span]:
    """The parts of ``spans`` that hold rows ``start`` to ``stop``."""
    first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)
    parts = (
        spans[i].part(max(start - int(edges[i]), 0), min(stop, int(edges[i + 1])) - int(edges[i]))
        for i in range(first, last)
    )
    return [part for part in parts if part.rows]


class Listing(Generic[T]):
    """A list that threads fill from an iterator, as far as any of them has looked."""

    def __init__(self, items: Iterable[T]) -> None:
        self.items: list[T] = []
        self.complete = False
        self.failure: BaseException | None = None
        self._rest = iter(items)
        self._lock = threading.Lock()

    def get(self, number: int) -> T | None:
        with self._lock:
            while number >= len(self.items) and not self.complete:
                if self.failure is not None:  # The iterator is dead, which is not its end.
                    raise self.failure
                try:
                    self.items.append(next(self._rest))
                except StopIteration:
                    self.complete = True
                except BaseException as error:
                    self.failure = error
                    raise
            return self.items[number] if number < len(self.items) else None

    def __iter__(self) -> Iterator[T]:
        number = 0
        while (item := self.get(number)) is not None:
            yield item
            number += 1
