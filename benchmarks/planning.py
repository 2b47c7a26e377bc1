"""One rank's plan for an epoch of a very large job, with simulated footers and index."""

import argparse
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import gpuload as gl
from gpuload.columns.block import Block
from gpuload.columns.column import Values
from gpuload.context import Context
from gpuload.schema import Field, Schema, number_type
from gpuload.steps.pieces import Piece, Span
from gpuload.steps.step import Step, Traits, Wanted

from . import timing

_GROUP_ROWS, _ROW_BYTES = 10_000, 700
_LENGTHS = np.random.default_rng(0).lognormal(4.8, 0.8, 1 << 26).clip(1, 1024).astype(np.uint16)


class Simulated(Step):
    """Row groups whose lengths are already indexed, as stretches of one long array."""

    def __init__(self, groups: int) -> None:
        self.type = number_type("int64")
        super().__init__("simulated()", Schema(n=Field(self.type)), Traits(256 << 20))
        firsts = np.random.default_rng(0).integers(len(_LENGTHS) - _GROUP_ROWS, size=groups)
        self.memo.pieces = [
            Piece(_LENGTHS[first:][:_GROUP_ROWS], _GROUP_ROWS * _ROW_BYTES, _GROUP_ROWS, number)
            for number, first in enumerate(firsts.tolist())
        ]
        self.memo.lengths.update({piece: {"n": piece.origin} for piece in self.memo.pieces})

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        return iter(self.memo.pieces or [])

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        lengths = np.concatenate([span.piece.origin[span.start : span.stop] for span in spans])
        return Block(run.device, {"n": Values(lengths.astype(np.int64), self.type)}, len(lengths))


def measure(kind: str, groups: int, world: int) -> list[Any]:
    rows = gl.Dataset(Simulated(groups)).shuffle()
    batches = rows.batch(64) if kind == "batch" else rows.bucket("n", max_tokens=16_384)
    loader = gl.Loader(batches, device="cpu", prefetch=0, rank=world // 2, world_size=world)
    began = time.perf_counter()
    steps, peak = timing.with_peak(partial(len, loader))
    planning = time.perf_counter() - began
    each = timing.timed(loader.__iter__).total / steps
    sizes = f"{world:,}", f"{groups:,}", f"{groups * _GROUP_ROWS:,}"
    return [kind, *sizes, f"{planning:.2f} s", f"{peak >> 20} MiB", f"{each * 1e6:.1f} µs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    most, kinds = parser.parse_args().ranks, ("batch", "bucket")
    for kind in kinds:
        measure(kind, 4, 2)  # Loads the kernels.
    timing.table(
        ("batches", "ranks", "row groups", "rows", "planning", "peak memory", "then, a step"),
        (measure(kind, 100_000 * world // 1024, world) for kind in kinds for world in (8, most)),
    )


if __name__ == "__main__":
    main()
