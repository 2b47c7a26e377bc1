"""The geometry of windows, whether they slide over rows or inside a list."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..columns.column import Column, Lists
from ..columns.spans import enumerate_spans, offsets_of
from ..devices import Array, Device
from ..errors import check_int, one_of
from ..kernels.window import cut_windows
from ..schema import Field, Schema

_FAR = 1 << 40  # No series is as long, so it stands for any larger number, and int64 holds sums.
_LONG = 1 << 31  # A window that reaches this far is a way to ask for the rest of its series.


class Runs(NamedTuple):
    """The windows of some series. A window's anchor is its first row, or else its last."""

    origins: Array  # The anchor of each series' first window.
    bounds: Array  # The end of the series, or else its first row: what cuts a window short.
    counts: Array


@dataclass(frozen=True)
class Slide:
    size: int | None  # None is the whole series.
    shift: int | None
    stride: int
    horizon: int
    full: bool  # Whether the schema promises that every window has ``size`` rows.
    from_end: bool
    min_size: int | None  # As the user gave it.
    keep: tuple[int | None, int | None, int | None] | None

    @staticmethod
    def checked(
        size: Any,
        shift: Any,
        stride: Any,
        horizon: Any,
        drop_remainder: Any,
        anchor: Any,
        min_size: Any,
        keep: Any,
    ) -> "Slide":
        size = None if size is None else check_int("size", size)
        shift = size if shift is None else check_int("shift", shift)
        stride, horizon = check_int("stride", stride), check_int("horizon", horizon, least=0)
        from_end = one_of("anchor", anchor, ("start", "end")) == "end"
        if size is None and (shift or stride > 1 or horizon):
            raise ValueError("size=None gives whole series, without shift, stride or horizon")
        full = size is not None and bool(drop_remainder or horizon)
        if min_size is not None:
            min_size = check_int("min_size", min_size)
            if size is not None and min_size > size:
                raise ValueError(f"min_size must be at most the size, {size}, not {min_size}")
            full = min_size == size
        if horizon and not (full or from_end):
            raise ValueError("with a horizon, a min_size below the size needs anchor='end'")
        slide = Slide(size, shift, stride, horizon, full, from_end, min_size, _checked_slice(keep))
        if slide.needs >= _FAR:
            raise ValueError(
                f"such a window needs a series of {slide.needs} rows, and none is that long; "
                "size=None gives whole series"
            )
        return slide

    @property
    def keywords(self) -> dict[str, object]:
        implied = self.full or (self.min_size == 1 and not self.horizon)
        return {
            "shift": self.shift,
            "stride": self.stride if self.stride > 1 else None,
            "drop_remainder": self.full,
            "horizon": self.horizon or None,
            "anchor": "end" if self.from_end else None,
            "min_size": None if implied else self.min_size,
            "keep": self.keep and slice(*self.keep),
        }

    @property
    def reach(self) -> int:
        """How many rows a full window covers, with its horizon."""
        return min(((self.size or _FAR) + self.horizon - 1) * self.stride + 1, _FAR)

    @property
    def needs(self) -> int:
        """How many rows the shortest window covers, with its horizon."""
        least = self.size if self.full else self.min_size
        return ((least or 1) + self.horizon - 1) * self.stride + 1

    @property
    def needs_ends(self) -> bool:
        """Whether a series' windows can be cut only once its end is known."""
        return self.from_end or self.keep is not None or self.reach >= _LONG

    @property
    def overlaps(self) -> bool:
        """Whether two windows may have a row in common, counting their horizons."""
        start, stop, _ = self.keep or (None, None, None)
        start, stop = start or 0, stop if stop is not None or (start or 0) >= 0 else 0
        only_one = stop is not None and (start < 0) == (stop <= 0) and stop - start <= self._step
        return not only_one and math.lcm(self._hop, self.stride) < self.reach

    @property
    def _step(self) -> int:
        return min((self.keep and self.keep[2]) or 1, _FAR)

    @property
    def _hop(self) -> int:
        """The distance between the anchors of two windows that are kept."""
        return min((self.shift or _FAR) * self._step, _FAR)

    def runs(self, xp: Any, begins: Array, ends: Array) -> Runs:
        """The windows of the series that have the rows from ``begins`` up to ``ends``."""
        shift = min(self.shift or _FAR, _FAR)
        counts = xp.maximum((ends - begins - self.needs) // shift + 1, 0)
        origins = begins
        if self.from_end:
            origins = ends - (1 + self.horizon * self.stride) - (counts - 1) * shift
        if self.keep:
            first = _place(xp, self.keep[0] or 0, counts)
            stop = counts if self.keep[1] is None else _place(xp, self.keep[1], counts)
            origins = origins + first * shift
            counts = xp.maximum((stop - first + (self._step - 1)) // self._step, 0)
        return Runs(origins, begins if self.from_end else ends, counts)

    def runs_within(self, begins: Array, ends: Array, first: int, stop: int) -> Runs:
        """On the host, only the windows that begin at a row from ``first`` up to ``stop``.

        One that the beginning of its series cuts short counts as beginning there.
        """
        origins, bounds, counts = self.runs(np, begins, ends)
        back = min(((self.size or _FAR) - 1) * self.stride, _FAR) if self.from_end else 0
        rows = np.array([[first], [stop]])
        before = np.maximum(-((origins - (rows + back)) // self._hop), 0)
        skipped, done = np.minimum(before, counts * (begins < rows))
        return Runs(origins + skipped * self._hop, bounds, done - skipped)

    def cut(self, device: Device, runs: Runs) -> "Windows":
        offsets = offsets_of(device, runs.counts)
        return self.pick(device, runs, *enumerate_spans(device, offsets, int(offsets[-1])))

    def pick(self, device: Device, runs: Runs, owners: Array, places: Array) -> "Windows":
        """Window ``places[i]`` of series ``owners[i]``, for each ``i``."""
        starts, lengths = device.empty(len(owners)), device.empty(len(owners))
        size, stride = min(self.size or _FAR, _FAR), min(self.stride, _FAR)
        arrays = starts, lengths, owners, places, runs.origins, runs.bounds
        geometry = size, self._hop, stride, int(self.from_end)
        device.launch(cut_windows, len(owners), *arrays, *geometry)
        return Windows(device, self, owners, starts, lengths, stride if stride < _FAR else 1)

    def add_fields(self, schema: Schema, name: str, item: Field) -> None:
        schema.add(name, item.nested(self.size if self.full else None), "window")
        if self.horizon:
            schema.add(f"{name}_future", item.nested(self.horizon), "window")

    def sources(self, wanted: frozenset[str]) -> frozenset[str]:
        """Add the columns whose futures are wanted."""
        return wanted | {name.removesuffix("_future") for name in wanted if self.horizon}


def _checked_slice(keep: Any) -> tuple[int | None, int | None, int | None] | None:
    if keep is None:
        return None
    if not isinstance(keep, slice):
        raise TypeError(f"keep must be a slice, such as slice(-1, None), not {keep!r}")
    return (
        None if keep.start is None else check_int("the start of keep", keep.start, least=None),
        None if keep.stop is None else check_int("the stop of keep", keep.stop, least=None),
        None if keep.step is None else check_int("the step of keep", keep.step),
    )


def _place(xp: Any, end: int, counts: Array) -> Array:
    """Where one end of a slice falls in sequences of these lengths."""
    if end < 0:
        return xp.maximum(counts + max(end, -_FAR), 0)
    return xp.minimum(counts, min(end, _FAR))


@dataclass(frozen=True, eq=False)
class Windows:
    device: Device
    slide: Slide
    owners: Array  # Each window's series.
    starts: Array
    lengths: Array
    stride: int

    @property
    def stops(self) -> Array:
        """The row after each window's last, or after the last of its horizon."""
        return self.starts + (self.lengths + (self.slide.horizon - 1)) * self.stride + 1

    def over(self, columns: dict[str, Column], step: int = 1) -> dict[str, Column]:
        """Lay the windows over columns. ``step`` is the distance between two of their rows."""
        slide, stride = self.slide, min(self.stride * step, _FAR)
        axes = {"": (self.starts, self.lengths, slide.size if slide.full else None)}
        if slide.horizon:
            lengths = self.device.xp.full(len(self.starts), slide.horizon, np.int64)
            axes["_future"] = self.starts + self.lengths * stride, lengths, slide.horizon
        return {
            name + suffix: Lists(starts, lengths, column, size=size, step=stride)
            for name, column in columns.items()
            for suffix, (starts, lengths, size) in axes.items()
        }
