"""The course of an epoch through its passes, and positions in it."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..batching.batchers import Batcher, ByLength
from ..batching.planners import histogram
from ..context import Context
from ..randomness import derive
from ..steps.repeat import pass_number
from .lanes import Anchor, Chunk, Job
from .recipe import Loop, Recipe, TakeSteps
from .schedule import ENDLESS, Schedule


@dataclass(frozen=True)
class Position:
    """The place of a batch in an epoch. Without an anchor, it is the same on every rank."""

    loops: tuple[int, ...] = ()  # For each loop, steps taken or passes finished; () is all 0.
    worlds: tuple[tuple[int, int], ...] = ()  # Earlier world sizes in this pass, and their steps.
    step: int = 0  # In this pass, since the last change of world size.
    anchor: Anchor | None = None


@dataclass(frozen=True)
class Leg:
    """Consecutive steps within one pass."""

    start: Position
    steps: int
    takes: tuple[bool, ...]  # Which loops count steps.
    after: Anchor | None = None

    def position(self, done: int) -> Position:
        start = self.start
        loops = tuple(n + done * takes for n, takes in zip(start.loops, self.takes, strict=True))
        anchor = self.after if done == self.steps and self.after else start.anchor
        return Position(loops, start.worlds, start.step + done, anchor)


Legs = Iterator[tuple[Leg, Chunk | None]]


class Course:
    """One rank's way through any epoch."""

    def __init__(self, recipe: Recipe, run: Context, rank: int, even: bool) -> None:
        self.recipe, self.run, self.rank, self.even = recipe, run, rank, even
        self._schedules: dict[tuple[int, tuple[tuple[int, int], ...]], Schedule] = {}
        self._lock = threading.Lock()

    def chunks(self, epoch: int, start: Position) -> Iterator[tuple[Leg, Chunk]]:
        for leg, chunk in self._legs(self.recipe.loops, epoch, start, self._read_pass):
            assert chunk is not None
            yield leg, chunk._replace(cuts=chunk.cuts.at(slice(leg.steps)))
            del chunk

    def count(self, epoch: int, start: Position) -> int:
        """The steps that are left in an epoch that ends."""
        return sum(
            leg.steps for leg, _ in self._legs(self.recipe.loops, epoch, start, self._count_pass)
        )

    def advance(self, epoch: int, start: Position, steps: int) -> Position:
        """Move on by counting, without reading the rows between."""
        if steps:
            for leg, _ in self._legs(self.recipe.loops, epoch, start, self._count_pass):
                if steps <= leg.steps:
                    return leg.position(steps)
                steps -= leg.steps
        return start

    @property
    def endless(self) -> bool:
        endless = self.recipe.step.traits.endless
        for loop in self.recipe.loops:
            endless = (
                not isinstance(loop, TakeSteps)
                and loop.passes != 0
                and (endless or not loop.passes)
            )
        return endless

    def _legs(
        self,
        loops: tuple[Loop, ...],
        epoch: int,
        start: Position,
        in_pass: Callable[[int, Position], Legs],
    ) -> Legs:
        if not loops:
            yield from in_pass(epoch, start)
            return
        inner, loop = loops[:-1], loops[-1]
        done, start = (start.loops or (0,))[-1], replace(start, loops=start.loops[:-1])

        def counted(leg: Leg, count: int) -> Leg:
            takes = (*leg.takes, isinstance(loop, TakeSteps))
            return replace(
                leg, start=replace(leg.start, loops=(*leg.start.loops, count)), takes=takes
            )

        if isinstance(loop, TakeSteps):
            for leg, chunk in self._legs(inner, epoch, start, in_pass) if done < loop.steps else ():
                if leg.steps > loop.steps - done:
                    leg = replace(leg, steps=loop.steps - done, after=None)
                yield counted(leg, done), chunk
                if (done := done + leg.steps) == loop.steps:
                    return
            return
        barren = 0
        for number in range(done, ENDLESS if loop.passes is None else loop.passes):
            barren += 1
            for leg, chunk in self._legs(
                inner, pass_number(epoch, loop.passes, number), start, in_pass
            ):
                barren = 0
                yield counted(leg, number), chunk
            if loop.passes is None and barren > 1:  # The first may have been resumed at its end.
                return
            start = Position()

    def _read_pass(self, number: int, start: Position) -> Legs:
        step = start.step
        for chunk in self._schedule(number, start).chunks(self.rank, step, start.anchor):
            position = Position((), start.worlds, step, chunk.anchor)
            yield Leg(position, len(chunk.cuts), (), chunk.after), chunk
            step += len(chunk.cuts)
            del chunk

    def _count_pass(self, number: int, start: Position) -> Legs:
        if (steps := self._schedule(number, start).count(self.rank) - start.step) > 0:
            yield Leg(replace(start, anchor=None), steps, ()), None

    def _schedule(self, number: int, start: Position) -> Schedule:
        """The latest is kept, since ``len`` and the epoch itself both ask for it."""
        with self._lock:
            if (number, start.worlds) not in self._schedules:
                step, worlds = (
                    self.recipe.step,
                    [w for w, _ in start.worlds] + [self.run.world_size],
                )
                seeds = (
                    each.call for each in step.walk() if each.call.startswith(("shuffle", "mix"))
                )
                job = Job(self.run, step, self._batcher, derive("batches", number, *seeds))
                schedule = Schedule(
                    job, partial(step.pieces, self.run, number), worlds[0], self.even
                )
                for (_, steps), world in zip(start.worlds, worlds[1:], strict=True):
                    schedule = schedule.resized(steps, world)
                self._schedules = {(number, start.worlds): schedule}
            return self._schedules[number, start.worlds]

    def forget(self) -> None:
        """Let go of the pass at hand, whose pieces may hold rows."""
        self._schedules = {}

    @cached_property
    def _batcher(self) -> Batcher:
        """With what only the data can tell filled in."""
        batcher = self.recipe.batcher
        if not isinstance(batcher, ByLength):
            return batcher
        if batcher.by_count is None and (schema := self.recipe.step.first_schema(self.run)):
            batcher = batcher.with_schema(schema)
        return self._with_bounds(batcher) if isinstance(batcher.boundaries, int) else batcher

    def _with_bounds(self, batcher: ByLength) -> ByLength:
        """``boundaries=k`` is resolved from all rows that any epoch may draw on."""
        lengths, counts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for step in self.recipe.step.population():
            step.index(self.run, batcher.by)
            for spans in step.blocks(step.pieces(self.run, 0)):
                found = histogram(
                    batcher.keys(np, step.lengths(self.run, spans, batcher.by, False))
                )
                lengths.append(found[0])
                counts.append(found[1])
        distinct, which = np.unique(np.concatenate(lengths), return_inverse=True)
        return batcher.with_bounds(
            distinct, np.bincount(which, np.concatenate(counts)).astype(np.int64)
        )
