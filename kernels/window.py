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
    ends: Ints,
    size: int,
    shift: int,
    stride: int,
) -> None:
    """Locate window ``places[i]`` of the series that runs from its origin to its end."""
    for i in range(first, stop):
        start = origins[owners[i]] + places[i] * shift
        room = ends[owners[i]] - start
        starts[i] = start
        lengths[i] = size if room > (size - 1) * stride else (room + stride - 1) // stride
