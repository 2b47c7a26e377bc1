"""``mix``: rows from several datasets, in proportion.

Row ``j`` of an input falls due at a random time between ``j / weight`` and ``(j + 1) / weight``,
and rows come in order of time. So every prefix has the right proportions to within a row, and any
stretch of the mix can be worked out without the ones before it.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from ..columns.block import Block, common_schema, concat
from ..context import Context
from ..devices import Host
from ..errors import DataError, whole
from ..formats.identity import call
from ..randomness import derive, uniform
from .pieces import Piece, Span, between, edges_of
from .step import Step, Traits, Wanted, joined

_PIECES_SAMPLED = 8
_MAX_PIECES = 256  # Of one input in one block; a tiny, repeated input could have millions.


class _Clock(NamedTuple):
    weight: float
    key: int

    def times(self, first: int, stop: int) -> Host:
        rows = np.arange(first, stop)
        return (rows + uniform(rows, self.key)) / self.weight

    def due(self, time: float) -> int:
        """How many rows fall due before ``time``."""
        rows = max(int(time * self.weight) - 2, 0)
        return rows + int((self.times(rows, rows + 5) < time).sum())


class _Stretch(NamedTuple):
    """The consecutive rows that one input gives to one piece."""

    clock: _Clock
    first: int
    spans: list[Span]


class _Tape:
    """An input's rows, handed out in order and counted as they are reached."""

    def __init__(self, step: Step, run: Context, epoch: int, clock: _Clock) -> None:
        def counted() -> Iterator[Span]:
            for piece in step.pieces(run, epoch):
                step.count(run, [piece])
                if piece.rows:
                    yield Span(piece)

        self.clock, self.position, self._rest = clock, 0, counted()
        self.ahead = deque(islice(self._rest, _PIECES_SAMPLED))

    def reach(self, stop: int) -> int:
        """Look as far as row ``stop``, and return how many rows there are up to it."""
        end = self.position + sum(span.rows for span in self.ahead)
        while end < stop and (span := next(self._rest, None)) is not None:
            self.ahead.append(span)
            end += span.rows
        return min(end, stop)

    def advance(self, stop: int) -> _Stretch:
        stretch = _Stretch(self.clock, self.position, [])
        while self.position < stop:
            span = self.ahead.popleft()
            rows = min(span.rows, stop - self.position)
            if rows < span.rows:
                self.ahead.appendleft(span.part(rows, span.rows))
            stretch.spans.append(span.part(0, rows))
            self.position += rows
        return stretch


class Mix(Step):
    def __init__(self, inputs: Sequence[Step], weights: Sequence[float], seed: int) -> None:
        if not inputs or len(weights) != len(inputs):
            raise ValueError(f"mix needs a weight for each of its {len(inputs)} datasets")
        if not all(0 <= weight < math.inf for weight in weights) or not sum(weights):
            raise ValueError(f"weights must be finite, not negative and not all 0: {weights}")
        self.seed = whole("seed", seed, least=None)
        self.weights = [float(weight) / float(sum(weights)) for weight in weights if weight]
        inputs = [step for step, weight in zip(inputs, weights, strict=True) if weight]
        schemas = [step.schema for step in inputs if step.schema is not None]
        try:
            schema = common_schema(schemas) if schemas else None
        except DataError as error:
            raise ValueError(f"these datasets cannot be mixed: {error}") from None
        each = [step.traits for step in inputs]
        shuffled = any(traits.shuffled for traits in each)
        endless = all(traits.endless for traits in each)
        traits = Traits(
            block_bytes=min(traits.block_bytes for traits in each),
            stable=all(traits.stable for traits in each),
            shuffled=shuffled,
            loose=shuffled,
            endless=endless,
            streamed=endless or any(traits.streamed and not traits.endless for traits in each),
            positions=each[0].positions,
        )
        name = call("mix", weights=self.weights, seed=self.seed)
        super().__init__(name, schema if len(schemas) == len(inputs) else None, traits, inputs)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        salt = epoch if self.traits.shuffled else 0
        tapes = [
            _Tape(step, run, epoch, _Clock(weight, derive("mix", self.seed, salt, i)))
            for i, (step, weight) in enumerate(zip(self.inputs, self.weights, strict=True))
        ]
        if not all(tape.ahead for tape in tapes):
            return
        period = self._period(tapes)
        for number in count():
            time = end = (number + 1) * period
            for tape in tapes:
                if (rows := tape.reach(due := tape.clock.due(end))) < due:
                    time = min(time, tape.clock.times(rows, rows + 1)[0])
            stretches = [tape.advance(tape.clock.due(time)) for tape in tapes]
            spans = [span for stretch in stretches for span in stretch.spans]
            if spans:
                nbytes, rows = sum(s.nbytes for s in spans), sum(s.rows for s in spans)
                yield Piece(stretches, nbytes, rows, number, key=(self.seed, salt, number))
            if time < end:
                return

    def _period(self, tapes: list[_Tape]) -> float:
        """About how many rows of the mix make a block."""
        bytes_per_row, period = 0.0, math.inf
        for tape in tapes:
            rows, weight = sum(span.rows for span in tape.ahead), tape.clock.weight
            bytes_per_row += weight * sum(span.nbytes for span in tape.ahead) / rows
            period = min(period, _MAX_PIECES * rows / len(tape.ahead) / weight)
        return max(min(period, self.traits.block_bytes / max(bytes_per_row, 1)), 1)

    def _plan(self, span: Span) -> tuple[list[tuple[Step, list[Span]]], Host]:
        """What to read from each input, and the order in which those rows then come."""
        stretches: list[_Stretch] = span.piece.origin
        edges = [edges_of(stretch.spans) for stretch in stretches]
        times = [
            s.clock.times(s.first, s.first + e[-1]) for s, e in zip(stretches, edges, strict=True)
        ]
        order = np.argsort(np.concatenate(times), kind="stable")[span.start : span.stop]
        bases = np.cumsum([0, *map(len, times)])
        owners = np.searchsorted(bases, order, "right") - 1
        reads, position = [], 0
        for i in np.flatnonzero(np.bincount(owners)):
            own = owners == i
            rows = order[own] - bases[i]
            start, stop = int(rows[0]), int(rows[-1]) + 1
            reads.append((self.inputs[i], between(stretches[i].spans, edges[i], start, stop)))
            order[own] = rows - start + position
            position += len(rows)
        return reads, order

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        names = (
            None
            if self.schema is None
            else [n for n in self.schema if n in (wanted or self.schema)]
        )
        mixed = []
        for reads, order in map(self._plan, spans):
            asked = None if names is None else frozenset(names)
            parts = [step.read(run, sources, asked) for step, sources in reads]
            if self.schema is not None and names is not None:
                parts = [part.conformed({n: self.schema[n] for n in names}) for part in parts]
            mixed.append(concat(run.device, parts).take(run.device.upload(order)))
        return concat(run.device, mixed)

    def lengths(
        self, run: Context, spans: Sequence[Span], columns: Sequence[str], ordered: bool
    ) -> list[Host]:
        mixed = []
        for reads, order in map(self._plan, spans):
            parts = [step.lengths(run, sources, columns, ordered) for step, sources in reads]
            mixed.append([joined(column).take(order) for column in zip(*parts, strict=True)])
        return [joined(column) for column in zip(*mixed, strict=True)]

    def population(self) -> list[Step]:
        return [each for step in self.inputs for each in step.population()]

    def index(self, run: Context, columns: Sequence[str]) -> None:
        for step in self.inputs:
            step.index(run, columns)
