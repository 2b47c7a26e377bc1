"""Counter-based randomness: every draw follows from a key, with no generator state to save.

The keys and the draws decide the batches, so none of them ever changes.
"""

import hashlib
from collections.abc import Iterable

from ..devices import Array, Device
from ..kernels.permute import grid, permute


def derive(*parts: int | str) -> int:
    """Hash ``parts`` to a 60-bit key."""
    text = " ".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 4


def pass_number(outer: int, count: int | None, turn: int) -> int:
    """The pass that a repeat asks of its input: another for every turn of every outer pass."""
    return outer * (1 << 40 if count is None else count) + turn


def fragments_key(seed: int, number: int) -> int:
    return derive("pieces", seed, number)


def rows_key(fragment: tuple[int, ...], start: int) -> int:
    return derive("rows", *fragment, start)


def sample_key(fragment: tuple[int, ...]) -> int:
    return derive("sample", *fragment)


def packed_key(fragment: tuple[int, ...]) -> int:
    return derive("packed", *fragment)


def mix_key(seed: int, number: int, source: int) -> int:
    return derive("mix", seed, number, source)


def batches_key(number: int, seeded: Iterable[str]) -> int:
    return derive("batches", number, *seeded)


def surplus_key(batches: int, rank: int) -> int:
    return derive("surplus", batches, rank)


def permutation(device: Device, count: int, key: int) -> Array:
    order = device.empty(count)
    device.launch(permute, count, order, count, *grid(count), key)
    return order


def uniform(counters: Array, key: int) -> Array:
    """A float in [0, 1) for each integer of a host array, by SplitMix64's finalizer."""
    bits = counters.astype("uint64") * 0x9E3779B97F4A7C15 + key
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return ((bits ^ (bits >> 31)) >> 11) * 2.0**-53
