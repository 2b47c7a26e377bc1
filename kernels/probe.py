"""A slow reader, with which ``gpuload doctor`` looks for races between streams."""

from .kernel import Ints, IntsOut, Kernel


@Kernel
def copy_late(first: int, stop: int, out: IntsOut, source: Ints, count: int, rounds: int) -> None:
    """Each item idles for some rounds, and then copies its ``count`` values."""
    for item in range(first, stop):
        noise = item + 43
        for _ in range(rounds):
            noise = (noise ^ (noise >> 7)) * 0x2545F491 + 1
        for i in range(item * count, (item + 1) * count):
            out[i] = source[0 if noise == 42 else i]  # So the read cannot come before the rounds.
