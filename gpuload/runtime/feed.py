"""The running pipeline: one thread decodes blocks, one collates slabs, the caller takes views."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import islice, repeat
from typing import Any

from ..batching.collate import Collation
from ..batching.slab import Slab, Tensors
from ..devices import Device
from ..formats.state import Position
from ..plan.epochs import EpochPlan, StepRange
from .executor import Chunk, execute
from .handoff import Handoff
from .prefetch import Prefetcher
from .ranks import thread_count
from .stats import Meter

_SLABS_AHEAD = 2


class Feed:
    """Yields batches from a position on. No thread refers to it, so dropping it can stop them."""

    def __init__(
        self,
        plan: EpochPlan,
        epoch: int,
        start: Position,
        handoff: Handoff,
        prefetch: int,
        meter: Meter,
    ) -> None:
        self._start, self._range, self._done = start, None, 0
        self._handoff, self._meter, self._device = handoff, meter, plan.context.device
        self._threads = thread_count()
        self._workers: list[Prefetcher[Any]] = []
        collation = replace(plan.recipe.collation, retype=handoff.retype)
        chunks = self._ahead(_decoded(plan, epoch, start, meter), prefetch, "decode")
        slabs = _collated(chunks, collation, self._device, handoff.fence, meter)
        self._slabs = self._ahead(slabs, _SLABS_AHEAD if prefetch else 0, "collate")
        self._batches: Iterator[dict[str, Any]] = iter(())

    def _ahead(self, source: Generator[Any, None, None], depth: int, name: str) -> Iterator[Any]:
        if not depth:
            return source
        source = _in_own_thread(source, self._device)
        self._workers.append(Prefetcher(source, depth, self._threads, name))
        return self._workers[-1]

    @property
    def position(self) -> Position:
        """Of the next batch to be delivered."""
        return self._start if self._range is None else self._range.position(self._done)

    def next(self) -> dict[str, Any] | None:
        if (batch := next(self._batches, None)) is None:
            with self._meter.timing("wait"):
                self._device.fence(self._handoff.fence)
                if (found := next(self._slabs, None)) is None:
                    return None
            steps, done, slab = found
            self._batches = _views(slab, self._handoff, self._meter)
            batch = next(self._batches)
            self._range, self._done = steps, done
        self._done += 1
        return batch

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.join()
        self._slabs = self._batches = iter(())


def _in_own_thread(
    source: Generator[Any, None, None], device: Device
) -> Generator[Any, None, None]:
    device.adopt_thread()
    yield from source


def _decoded(
    plan: EpochPlan, epoch: int, start: Position, meter: Meter
) -> Generator[tuple[StepRange, Chunk, object], None, None]:
    device: Device = plan.context.device
    chunks = execute(plan, epoch, start)
    while True:
        with meter.timing("decode"), device.working("decode"):
            # In a list, so that no name keeps the block alive.
            found = [
                (steps, chunk, device.ready(chunk.block)) for steps, chunk in islice(chunks, 1)
            ]
        if not found:
            return
        yield found.pop()


def _collated(
    chunks: Iterator[tuple[StepRange, Chunk, object]],
    collation: Collation,
    device: Device,
    fence: str,
    meter: Meter,
) -> Generator[tuple[StepRange, int, Slab], None, None]:
    for steps, chunk, ready in chunks:
        slabs, done = collation.slabs(chunk.block, chunk.cuts), 0
        del chunk
        while done < steps.steps:
            with meter.timing("collate"), device.collating(ready, fence):
                slab = next(slabs)
            yield steps, done, slab
            done += len(slab.rows)
        slabs.close()
        del ready


def _views(slab: Slab, handoff: Handoff, meter: Meter) -> Iterator[dict[str, Any]]:
    columns = [
        handoff.arrays(key) if isinstance(key, Tensors) else key for key in slab.keys.values()
    ]
    values = zip(*columns, strict=True) if columns else repeat(())
    batches = map(dict, map(zip, repeat(list(slab.keys)), values))
    counts = slab.rows.tolist(), slab.cells.tolist(), slab.padding.tolist()
    for rows, cells, padding, batch in zip(*counts, batches, strict=False):
        meter.batches += 1
        meter.rows += rows
        meter.cells += cells
        meter.padding += padding
        yield batch
