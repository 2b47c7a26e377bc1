"""What every step can do: list its pieces, count them, and read any of their rows."""

import copy
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..columns.block import Block
from ..columns.cast import lengths_of
from ..context import Context
from ..devices import Host
from ..errors import DataError
from ..formats import index
from ..formats.identity import digest
from ..schema import Schema
from .pieces import Piece, Span, blocks, edges_of

Wanted = frozenset[str] | None  # The columns that a reader needs; None is all. It may get more.


@dataclass(frozen=True)
class Traits:
    block_bytes: int
    stable: bool = True  # Every epoch has the same pieces, so what is learnt of them is kept.
    shuffled: bool = False
    loose: bool = False  # The order of a span's rows depends on the spans that it is read with.
    endless: bool = False
    streamed: bool = (
        False  # Pieces cannot all be listed first: they never end, or carry their rows.
    )
    row_groups: bool = False  # Pieces are as the files' writer cut them, and may be too large.
    positions: str | None = None  # The column of position ids, if the rows are packed.


class Memo:
    """What a step has learnt. It is left behind when the step is pickled."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.pieces: list[Piece] | None = None
        self.lengths = weakref.WeakKeyDictionary[Piece, dict[str, Host]]()
        self.own: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


class Step(ABC):
    """An immutable description of rows.

    ``call`` is how the step is shown, and how saved states and caches recognise it: its text
    must never change between releases. ``schema`` is None after a user's function.
    """

    def __init__(
        self, call: str, schema: Schema | None, traits: Traits, inputs: Sequence["Step"] = ()
    ) -> None:
        self.call, self.schema, self.traits, self.inputs = call, schema, traits, tuple(inputs)
        self.memo = Memo()

    @abstractmethod
    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]: ...

    @abstractmethod
    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        """Return the rows of ``spans``, and note the row counts of their pieces."""

    def pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        if self.memo.pieces is not None:
            yield from self.memo.pieces
        elif self.traits.endless or not self.traits.stable:
            yield from self.list_pieces(run, epoch)
        else:
            listed = []
            for piece in self.list_pieces(run, epoch):
                listed.append(piece)
                yield piece
            self.memo.pieces = self.memo.pieces or listed

    def blocks(self, pieces: Iterable[Piece]) -> Iterator[list[Span]]:
        return blocks(map(Span, pieces), self.traits.block_bytes)

    def first_schema(self, run: Context) -> Schema:
        """The columns of the first rows, which is how those after a user's function are found."""
        found = (self.read(run, [Span(piece)], None) for piece in self.pieces(run, 0))
        return next((block.schema for block in found if block.rows), Schema())

    def count(self, run: Context, pieces: Sequence[Piece]) -> None:
        """Fill in the ``rows`` of each piece."""
        for spans in self.blocks(piece for piece in pieces if piece.rows is None):
            self.read(run, spans, frozenset())

    def lengths(
        self, run: Context, spans: Sequence[Span], columns: Sequence[str], ordered: bool
    ) -> list[Host]:
        """Each column's lengths for the rows of ``spans``; in ``read``'s order if ``ordered``."""
        if self.traits.loose and any(span.stop is not None for span in spans):
            block = self.read(run, spans, frozenset(columns))  # Not a slice of the whole pieces.
            return [_lengths_in(block, name) for name in columns]
        self._measure(run, [span.piece for span in spans], columns)
        known = [self.memo.lengths.get(span.piece, {}) for span in spans]
        return [
            joined(
                [of[name][span.start : span.stop] for of, span in zip(known, spans, strict=True)]
            )
            for name in columns
        ]

    def _unmeasured(self, pieces: Iterable[Piece], columns: Sequence[str]) -> list[Piece]:
        known, names = self.memo.lengths, set(columns)
        return [p for p in pieces if p.rows is None or not names <= known.get(p, {}).keys()]

    def _measure(self, run: Context, pieces: Sequence[Piece], columns: Sequence[str]) -> None:
        for spans in self.blocks(self._unmeasured(pieces, columns)):
            block = self.read(run, spans, frozenset(columns))
            for name in columns:
                self._remember(spans, name, _lengths_in(block, name))

    def _remember(self, spans: Sequence[Span], name: str, lengths: Host) -> None:
        edges = edges_of(spans).tolist()
        for span, start, stop in zip(spans, edges, edges[1:], strict=False):
            self.memo.lengths.setdefault(span.piece, {})[name] = lengths[start:stop]

    def index(self, run: Context, columns: Sequence[str]) -> None:
        """Learn every piece's count and these lengths at once, from the disk where possible."""
        if self.traits.endless or not self.traits.stable:
            return
        pieces = list(self.pieces(run, 0))
        if not self._unmeasured(pieces, columns):
            return
        spans = list(map(Span, pieces))
        counts = ["rows"] if any(piece.rows is None for piece in pieces) else []

        def build() -> list[Host]:
            for block in index.with_progress(list(self.blocks(pieces))):
                self._measure(run, [span.piece for span in block], columns)
            lengths = self.lengths(run, spans, columns, ordered=True)
            return lengths + [np.array([span.rows for span in spans], np.int64) for _ in counts]

        arrays = index.fetch(self.index_key(), [f"lengths {c}" for c in columns] + counts, build)
        if counts:
            for piece, rows in zip(pieces, arrays[-1].tolist(), strict=True):
                piece.rows = rows
        for name, lengths in zip(columns, arrays, strict=False):
            self._remember(spans, name, lengths)

    def beneath(self, make: Callable[["Step"], "Step"]) -> "Step":
        """Add a step that treats each row by itself, below any shuffle or repeat.

        It gives the same rows there, and its counts and lengths then hold for every epoch.
        """
        return make(self)

    def population(self) -> list["Step"]:
        """Finite steps that between them have every row which any epoch of this one may have."""
        if self.traits.endless:
            raise ValueError(
                f"boundaries=k needs all the lengths, and {self.call} makes them from an endless "
                "dataset; move that step before repeat, or list the boundaries"
            )
        return [self]

    def walk(self) -> Iterator["Step"]:
        for step in self.inputs:
            yield from step.walk()
        yield self

    def data_digest(self) -> str:
        """Identify a source's data, wherever it is stored."""
        return ""

    def code_digest(self) -> str:
        """Identify the code of a user's function."""
        return ""

    def stamp(self) -> str | None:
        """Text that changes whenever the rows may have; None if no such text can be had."""
        return self.call

    def index_key(self) -> str | None:
        stamps = [step.stamp() for step in self.walk()]
        return None if None in stamps else digest(*stamps)


class Derived(Step):
    """A step with one input."""

    def __init__(self, upstream: Step, call: str, **traits: Any) -> None:
        self.upstream = upstream
        schema = None if upstream.schema is None else self.output(upstream.schema)
        super().__init__(call, schema, replace(upstream.traits, **traits), [upstream])

    def output(self, schema: Schema) -> Schema | None:
        """Check the step against its input's columns, and return its own."""
        return schema

    def needs(self, wanted: frozenset[str]) -> Wanted:
        """The input columns that give these output columns."""
        return wanted

    def on(self, upstream: Step) -> Step:
        """The same step after another input with the same columns."""
        twin = copy.copy(self)
        twin.upstream, twin.inputs = upstream, (upstream,)
        twin.traits, twin.memo = upstream.traits, Memo()
        return self if upstream is self.upstream else twin

    def fetch(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        """Read from upstream, with the checks that had to wait for a user's function."""
        if self.upstream.schema is not None:
            return self.upstream.read(run, spans, None if wanted is None else self.needs(wanted))
        block = self.upstream.read(run, spans, None)
        if block.rows:
            self.output(block.schema)
        return block


class Relay(Derived):
    """A step whose pieces wrap upstream's, and hold the same rows."""

    def count(self, run: Context, pieces: Sequence[Piece]) -> None:
        self.upstream.count(run, [piece.origin for piece in pieces if piece.rows is None])
        self.note_rows(pieces)

    def population(self) -> list[Step]:
        return self.upstream.population()

    def note_rows(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            piece.rows = piece.origin.rows

    def index(self, run: Context, columns: Sequence[str]) -> None:
        self.upstream.index(run, columns)


def _lengths_in(block: Block, name: str) -> Host:
    if not block.rows:
        return np.zeros(0, np.uint8)
    block.schema.field(name)
    lengths = block.device.download(lengths_of(block.device, name, block.column(name)))
    return lengths.astype(np.uint16 if lengths.max() < 1 << 16 else np.int64)


def note_count(step: Step, piece: Piece, rows: int) -> None:
    if piece.rows not in (None, rows):
        raise DataError(
            f"{step.call} gave {rows} rows where it had given {piece.rows}; a filter, and a "
            "function that decides lengths or keys, must be deterministic"
        )
    piece.rows = rows


def joined(arrays: Sequence[Host]) -> Host:
    return np.concatenate(arrays) if arrays else np.zeros(0, np.uint8)


def identity(step: Step) -> dict[str, str]:
    """What a cache or a saved state compares, to know that it belongs to a pipeline."""
    steps = list(step.walk())
    return {
        "data": digest(*filter(None, (each.data_digest() for each in steps))),
        "steps": digest(*(each.call for each in steps)),
        "code": digest(*filter(None, (each.code_digest() for each in steps))),
    }
