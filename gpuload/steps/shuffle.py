"""``shuffle``: pieces in a random order, then the rows of each block."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from ..columns.block import Block
from ..columns.spans import ranges
from ..context import Context
from ..devices import CPU, Array, Device, Host
from ..errors import whole
from ..formats.identity import call
from ..randomness import derive, permutation
from .pieces import Piece, Span, edges_of
from .repeat import Repeat
from .settle import settled
from .step import Relay, Step, Wanted, joined

_ENOUGH_TO_MIX = 4  # Row groups in a block.


class Shuffle(Relay):
    """Whichever spans are read together are mixed, so a rank mixes its own share.

    Part of a piece is a random sample of its rows, so that shares change with the epoch even
    where ranks divide a single row group.
    """

    def __init__(self, upstream: Step, seed: int) -> None:
        self.seed = whole("seed", seed, least=None)
        traits = {"stable": False, "shuffled": True, "loose": True}
        super().__init__(settled(upstream), call("shuffle", seed=self.seed), **traits)

    def beneath(self, make: Callable[[Step], Step]) -> Step:
        return Shuffle(self.upstream.beneath(make), self.seed)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        pieces = self.upstream.pieces(run, epoch)
        if self.traits.streamed:
            pieces = self._unmoved(pieces)
        else:
            pieces = self._permuted(list(pieces), derive("pieces", self.seed, epoch))
        for number, piece in enumerate(pieces):
            lap = piece.lap if self.traits.endless else 0
            yield piece.wrapped(lap=lap, key=(self.seed, epoch, number))

    def _permuted(self, pieces: list[Piece], key: int) -> Iterator[Piece]:
        groups = [list(group) for _, group in groupby(pieces, lambda piece: piece.group)]
        sizes = [sum(piece.nbytes for piece in group) for group in groups]
        self._warn_if_coarse(len(pieces), sizes)
        for number in permutation(CPU, len(groups), key).tolist():
            group = groups[number]
            fits = len(group) > 1 and sizes[number] <= self.traits.block_bytes
            turn = derive(key, number) % len(group) if fits else 0
            yield from group[turn:] + group[:turn]

    def _unmoved(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        for _, lap in groupby(pieces, lambda piece: piece.lap):
            nbytes = 0
            for piece in lap:
                nbytes += piece.nbytes
                if nbytes > self.traits.block_bytes and not self.upstream.traits.shuffled:
                    self._warn(
                        "rows that are endless, or come from a function, move only within a block. "
                        "Shuffle before repeat(), and use cache() between a function and a shuffle"
                    )
                yield piece

    def _warn(self, reason: str) -> None:
        if not self.memo.own:
            self.memo.own = "warned"
            warnings.warn(f"this shuffle mixes poorly: {reason}", stacklevel=2)

    def _warn_if_coarse(self, pieces: int, sizes: list[int]) -> None:
        total, limit = sum(sizes), self.traits.block_bytes
        if not self.traits.row_groups or total <= limit:
            return
        typical = total / (pieces if max(sizes) <= limit else len(sizes))
        if typical * _ENOUGH_TO_MIX > limit:
            enough = min(total, int(typical * (_ENOUGH_TO_MIX + 1)))
            self._warn(
                f"a block holds about {limit / typical:.1f} row groups. "
                f"Pass block_bytes={enough}, or write smaller row groups"
            )

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        sources = [Span(span.piece.origin) for span in spans]
        block = self.upstream.read(run, sources, wanted)
        self.note_rows(span.piece for span in spans)
        return block.take(self._order(run.device, spans))

    def lengths(
        self, run: Context, spans: Sequence[Span], columns: Sequence[str], ordered: bool
    ) -> list[Host]:
        def upstream(spans: Sequence[Span], ordered: bool) -> list[Host]:
            sources = [Span(span.piece.origin) for span in spans]
            lengths = self.upstream.lengths(run, sources, columns, ordered)
            self.count(run, [span.piece for span in spans])
            return lengths

        if ordered:
            lengths, rows = upstream(spans, True), self._order(CPU, spans)
            return [column.take(rows) for column in lengths]
        whole = [span for span in spans if span.stop is None]
        parts = [upstream(whole, False)] if whole else []
        for span in (span for span in spans if span.stop is not None):
            parts.append([column.take(_sampled(CPU, span)) for column in upstream([span], True)])
        return [joined(column) for column in zip(*parts, strict=True)]

    def _order(self, device: Device, spans: Sequence[Span]) -> Array:
        key = derive("rows", *spans[0].piece.key, spans[0].start)
        order = permutation(device, sum(span.rows for span in spans), key)
        if all(span.stop is None for span in spans):
            return order
        return _sample(device, spans).take(order)


def shuffled(step: Step, seed: int) -> Step:
    """The pieces of an endless repeat cannot be permuted, but those of each of its passes can."""
    if isinstance(step, Repeat) and step.traits.endless:
        return Repeat(shuffled(step.upstream, seed), step.passes)
    return Shuffle(step, seed)


def _sample(device: Device, spans: Sequence[Span]) -> Array:
    """The positions of the spans' rows, among the rows of their whole pieces."""
    firsts, edges = edges_of([Span(span.piece) for span in spans]), edges_of(spans)
    rows = ranges(device, firsts[:-1], firsts[:-1] + np.diff(edges))
    for span, first, start, stop in zip(spans, firsts.tolist(), edges, edges[1:], strict=False):
        if span.stop is not None:
            rows[start:stop] = _sampled(device, span) + first
    return rows


def _sampled(device: Device, span: Span) -> Array:
    order = permutation(device, Span(span.piece).rows, derive("sample", *span.piece.key))
    return order[span.start : span.stop]
