"""Finding series, and cutting them into windows."""

from .kernel import Bytes, FlagsOut, Ints, IntsOut, Kernel


@Kernel
def mark_changes(
    first: int, stop: int, changed: FlagsOut, data: Bytes, starts: Ints, lengths: Ints
) -> None:
    """Set ``changed[i]`` where byte string ``i + 1`` differs from byte string ``i``."""
    for i in range(first, stop):
        differs = lengths[i] != lengths[i + 1]
        place = 0
        while not differs and starts[i] != starts[i + 1] and place < lengths[i]:
            differs = data[starts[i] + place] != data[starts[i + 1] + place]
            place += 1
        changed[i] = differs


@Kernel
def cut_windows(
    first: int,
    stop: int,
    starts: IntsOut,
    lengths: IntsOut,
    owners: Ints,
    places: Ints,
    origins: Ints,
    bounds: Ints,
    size: int,
    shift: int,
    stride: int,
    from_end: int,
) -> None:
    """Locate window ``places[i]`` of series ``owners[i]``, whose first is anchored at its origin.

    A window runs forward from its anchor up to its series' bound, or ``from_end`` back to it.
    """
    for i in range(first, stop):
        anchor, bound = origins[owners[i]] + places[i] * shift, bounds[owners[i]]
        room = anchor - bound if from_end else bound - 1 - anchor
        length = min(size, (room if stride == 1 else room // stride) + 1)
        starts[i] = anchor - (length - 1) * stride if from_end else anchor
        lengths[i] = length
