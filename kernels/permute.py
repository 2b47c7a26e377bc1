"""A keyed bijection of ``range(count)``: any element follows from its index alone.

It is a Feistel network over a grid of ``height`` x ``2 ** bits`` cells. The grid is barely larger
than ``count``, so an index seldom lands outside and has to go round again. Saved loader states
depend on these exact numbers.
"""

from numba.extending import register_jitable

from .kernel import IntsOut, Kernel

_LOW = 0xFFFF_FFFF


def grid(count: int) -> tuple[int, int]:
    """Return ``(height, bits)``. A grid under 8 x 8 would favour some orders."""
    bits = max(3, count.bit_length() // 2)
    return max(8, -(-count >> bits)), bits


@register_jitable(forceinline=True)
def _noise(value: int, key: int) -> int:
    value = (((value ^ key) & _LOW) * 0x2C1B3C6D) & _LOW
    return ((value ^ (value >> 15)) * 0x297A2D39) & _LOW


@register_jitable(forceinline=True)
def _scramble(index: int, height: int, bits: int, key: int) -> int:
    row, column = index >> bits, index & ((1 << bits) - 1)
    salt, stride = key & _LOW, (key >> 32) | 1
    for turn in range(3):
        row += (_noise(column, salt + 2 * turn * stride) * (height & _LOW)) >> 32
        row -= height if row >= height else 0
        column ^= _noise(row, salt + (2 * turn + 1) * stride) >> (32 - bits)
    return (row << bits) | column


@Kernel
def permute(
    first: int, stop: int, out: IntsOut, start: int, count: int, height: int, bits: int, key: int
) -> None:
    for i in range(max(first, 0), stop):  # Vectorises, given no call, branch or negative index.
        out[i] = _scramble(start + i, height, bits, key)
    for i in range(first, stop):
        while out[i] >= count:
            out[i] = _scramble(out[i], height, bits, key)
