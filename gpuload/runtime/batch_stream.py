"""The running pipeline: one thread decodes blocks, one collates slabs, the caller takes views."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from itertools import count, islice, starmap
from time import perf_counter
from typing import Any

from .. import tally, threads
from ..batching.collate import Collation
from ..batching.slab import Blank, Slab
from ..devices import Device
from ..errors import DataError, StateError
from ..formats.state import Position, Progress
from ..schedule.epochs import EpochPlan, StepRange
from .executor import Chunk, execute
from .handoff import Handoff
from .prefetch import Prefetcher, wait_for_room
from .ranks import thread_count
from .stats import Meter

_SLAB_ROOM = 2  # No slab is filled while a large one waits, or two small ones.
_START = Position()


@dataclass(frozen=True)
class _Epoch:
    """Goes down the stream before an epoch's blocks, which may be read before its loop begins."""

    meter: Meter = field(default_factory=Meter)  # It joins the loader's when that loop does.
    checks: set[Callable[[], None]] = field(default_factory=set)  # Of the files that were read.


_Decoded = tuple[StepRange, Chunk, object]  # With the device's mark that the block is ready.
_Collated = tuple[StepRange, int, Slab]  # With the steps of the range that come before the slab.


def _block_weight(item: _Decoded | _Epoch) -> int:
    return 0 if isinstance(item, _Epoch) or item[1].is_leftover else 1


def _slab_weight(item: _Collated | _Epoch) -> int:
    return 0 if isinstance(item, _Epoch) else _SLAB_ROOM if item[2].is_large else 1


class BatchStream:
    """Yields batches from some progress on, and runs on across epochs.

    With ``sliced``, the loader's epochs are slices of one endless epoch of the plan. Otherwise the
    stream ends with an epoch unless the next may be read early.

    Whoever delivers a batch adds one to ``batches``, and only that moves the progress. So it is
    right wherever an interrupt or a signal handler comes in.
    """

    def __init__(
        self,
        plan: EpochPlan,
        start: Progress,
        sliced: bool,
        handoff: Handoff,
        prefetch: int,
        meter: Meter,
    ) -> None:
        self._epoch, self.batches, self._start = start.epoch, start.batches, start.position
        self._range: StepRange | None = None
        self._offset = 0  # From ``batches`` to the steps of that range that were delivered.
        self._handoff, self._meter, self._device = handoff, meter, plan.context.device
        self._pid, self._sliced, self._closed = os.getpid(), sliced, False
        self._upcoming: _Epoch | None = None  # The next epoch, once this one has no batch left.
        self._workers: list[Prefetcher[Any]] = []
        self._cores = threads.Cores(thread_count() if prefetch else 1)
        collation = replace(plan.recipe.collation, retype=handoff.retype)
        first = 0 if sliced else start.epoch
        chunks = _epochs(plan, first, start.position, handoff, meter, prefetch > 0)
        blocks = self._ahead(chunks, prefetch, "decode", _block_weight)
        slabs = _collated(blocks, collation, self._device, handoff.fence, meter)
        room = _SLAB_ROOM if prefetch else 0
        self._slabs = self._ahead(slabs, room, "collate", _slab_weight, begins_early=True)
        self._unstarted = self._workers.copy()
        self._views: Iterator[dict[str, Any]] = iter(())

    def _ahead(
        self, source: Generator[Any, None, None], depth: int, name: str,
        weight: Callable[[Any], int], begins_early: bool = False,
    ) -> Iterator[Any]:  # fmt: skip
        if not depth:
            return source
        prepare = self._device.adopt_thread
        worker = Prefetcher(source, depth, self._cores, name, weight, prepare, begins_early)
        self._workers.append(worker)
        return worker

    def is_usable(self) -> bool:
        """Whether a new loop may take it over, and gets what a new stream would give it."""
        if self._closed or self._pid != os.getpid():
            return False
        if self._upcoming is None:
            return True
        try:
            for check in list(self._upcoming.checks):
                check()
        except (DataError, OSError):
            return False
        return not any(worker.failed for worker in self._workers)

    def begin_loop(self) -> None:
        """Start the threads, or count what they have done for this epoch so far."""
        while self._unstarted:
            self._unstarted.pop(0).start()
        if (epoch := self._upcoming) is not None:
            self._upcoming, spent, epoch.meter.work = None, epoch.meter.work, self._meter.work
            for key, amount in spent.items():
                self._meter.add(key, amount)

    def end_loop(self) -> bool:
        """After an epoch's last batch, move to the next epoch if the stream runs on into it."""
        if self._sliced:
            self._epoch, self.batches, self._offset = (
                self._epoch + 1,
                0,
                self._offset + self.batches,
            )
        elif self._upcoming is not None:
            self._epoch, self.batches, self._range, self._start = self._epoch + 1, 0, None, _START
        else:
            return False
        return True

    @property
    def progress(self) -> Progress:
        epoch, batches, steps, offset = self._epoch, self.batches, self._range, self._offset
        return Progress(epoch, batches, steps.position(offset + batches) if steps else self._start)

    def next(self) -> dict[str, Any] | None:
        """The epoch's next batch, if it has one."""
        if self._cores.count - self._cores.free > 1:  # A stage is at work beside this thread.
            self._cores.pass_gil()
        if (batch := next(self._views, None)) is None:
            if self._pid != os.getpid():
                raise StateError("a forked process cannot go on with its parent's loop; begin one")
            began = perf_counter()
            self._device.fence(self._handoff.fence)
            found = next(self._slabs, None)
            self._meter.add("wait_seconds", perf_counter() - began)
            if found is None or isinstance(found, _Epoch):
                self._upcoming, self._views = found, iter(())
                return None
            steps, done, slab = found
            self._views = views = self._meter.counted(slab, self._handoff.batches(slab))
            self._range, self._offset = steps, done - self.batches
            batch = next(views)
        return batch

    def close(self) -> None:
        """Stop the threads."""
        self._closed = True
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.join()
        self._slabs = self._views = iter(())


def _epochs(
    plan: EpochPlan, first: int, start: Position, handoff: Handoff, meter: Meter, is_ahead: bool
) -> Generator[_Decoded | _Epoch, None, None]:
    """The blocks of an epoch, and in a thread that ``is_ahead`` those of the later ones too."""
    context = plan.context
    for epoch in count(first):
        chunks = execute(plan, epoch, start, is_ahead and context.uses_cudf)
        has_batches = yield from _decoded(chunks, context.device, handoff, meter)
        if not (is_ahead and has_batches and plan.may_read_early()):
            return
        upcoming = _Epoch()
        start, meter, context.checks = _START, upcoming.meter, upcoming.checks
        yield upcoming


def _decoded(
    chunks: Iterator[tuple[StepRange, Chunk]], device: Device, handoff: Handoff, meter: Meter
) -> Generator[_Decoded, None, bool]:
    """Returns whether there was a chunk."""

    def checked(steps: StepRange, chunk: Chunk) -> _Decoded:
        if handoff.narrowing is not None:
            handoff.narrowing.check(chunk.block, chunk.cuts)
        return steps, chunk, device.ready(chunk.block)

    has_batches = False
    while True:
        began = perf_counter()
        with tally.into(meter.add), device.working("decode"):
            # In a list, so that no name keeps the block alive.
            found = list(starmap(checked, islice(chunks, 1)))
        meter.add("decode_seconds", perf_counter() - began)
        if not found:
            return has_batches
        has_batches = True
        yield found.pop()


def _collated(
    chunks: Iterator[_Decoded | _Epoch],
    collation: Collation,
    device: Device,
    fence: str,
    meter: Meter,
) -> Generator[_Collated | _Epoch, None, None]:
    lend = device.lender()
    for found in chunks:
        if isinstance(found, _Epoch):
            meter = found.meter
            yield found
            continue
        steps, chunk, ready = found
        plans, done = collation.blanks(chunk.block, chunk.cuts), 0
        blanks: deque[Blank] = deque()
        del found, chunk
        while done < steps.steps:
            with device.collating(ready, fence):
                if not blanks:
                    began = perf_counter()
                    with tally.into(meter.add):
                        blanks += next(plans)
                    meter.add("collate_seconds", perf_counter() - began)
                wait_for_room()
                began = perf_counter()
                slab = blanks.popleft().filled(device, lend)
                meter.add("collate_seconds", perf_counter() - began)
            yield steps, done, slab
            done += len(slab)
        plans.close()
        del ready
