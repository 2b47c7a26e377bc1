"""Time each sampler's planning against NumPy's stable argsort of the same lengths.

    python -m benchmarks.samplers

Planning is the constructor and everything up to the first item of a pass. The target is a ratio
of at most 3. Pairs of lengths are compared with ``np.lexsort``, NumPy's stable sort of pairs.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuload import samplers as s

TARGET = 3

PLANS: dict[str, Callable[[Any], Any]] = {
    "SortedSampler": s.SortedSampler,
    "FixedBucketSampler": lambda x: s.FixedBucketSampler(x, 64, shuffle=True),
    "FixedBucketSampler, average length": lambda x: s.FixedBucketSampler(
        x, 16_384, shuffle=True, use_average_length=True, bucket_scheme=s.ExpWidthBucket()
    ),
    "SortedBucketSampler": lambda x: s.SortedBucketSampler(x, 64, shuffle=True),
    "BoundedBudgetSampler": lambda x: s.BoundedBudgetSampler(x, 16_384),
    "SplitSampler": lambda x: s.SplitSampler(len(x)),
    "ShardedIterator": lambda x: s.ShardedIterator(s.BoundedBudgetSampler(x, 16_384, seed=0), 8),
}


def first_item(plan: Callable[[Any], Any], lengths: Any) -> Any:
    return next(iter(plan(lengths)))


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratios(lengths: Any, sort: Callable[[], Any], repeats: int) -> dict[str, float]:
    """The best of some interleaved runs, after one that compiles the kernels."""
    for plan in PLANS.values():
        first_item(plan, lengths[:100_000])
    work = [sort, *(partial(first_item, plan, lengths) for plan in PLANS.values())]
    baseline, *best = np.min([list(map(seconds, work)) for _ in range(repeats)], axis=0)
    return {name: taken / baseline for name, taken in zip(PLANS, best, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the samplers' planning.")
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    drawn = np.random.default_rng(0).lognormal(4.5, 0.8, (options.samples, 2))
    pairs = drawn.clip(1, 1024).astype(np.int64)
    ints = pairs[:, 0].copy()
    of_ints = ratios(ints, lambda: np.argsort(ints, kind="stable"), options.repeats)
    of_pairs = ratios(pairs, lambda: np.lexsort(pairs.T[::-1]), options.repeats)

    print(f"Planning {options.samples:,} lengths, over NumPy's stable sort (target: {TARGET})")
    print(f"{'':36}{'ints':>6}{'pairs':>7}")
    for name in PLANS:
        missed = "  above the target" if max(of_ints[name], of_pairs[name]) > TARGET else ""
        print(f"{name:36}{of_ints[name]:6.2f}{of_pairs[name]:7.2f}{missed}")


if __name__ == "__main__":
    main()
