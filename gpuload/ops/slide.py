"""The geometry of windows, whether they slide over rows or inside a list."""

from dataclasses import dataclass
from types import ModuleType

from ..columns.column import Column, Lists
from ..columns.spans import enumerate_spans, offsets_of
from ..devices import Array, Device
from ..errors import whole
from ..kernels.window import cut_windows
from ..schema import Field, Schema


@dataclass(frozen=True)
class Slide:
    size: int
    shift: int
    stride: int
    horizon: int
    full: bool  # Whether short windows are left out.

    @staticmethod
    def checked(
        size: int, shift: int | None, stride: int, horizon: int, drop_remainder: bool
    ) -> "Slide":
        size, horizon = whole("size", size), whole("horizon", horizon, least=0)
        shift = size if shift is None else whole("shift", shift)
        return Slide(size, shift, whole("stride", stride), horizon, bool(drop_remainder or horizon))

    @property
    def keywords(self) -> dict[str, object]:
        return {
            "shift": self.shift,
            "stride": self.stride if self.stride > 1 else None,
            "drop_remainder": self.full,
            "horizon": self.horizon or None,
        }

    @property
    def reach(self) -> int:
        """How many rows a full window covers, with its horizon."""
        return (self.size + self.horizon - 1) * self.stride + 1

    def counts(self, xp: ModuleType, origins: Array, ends: Array, stop: int | None = None) -> Array:
        """How many of each series' windows start between its origin and ``stop``."""
        last = ends - (self.reach - 1 if self.full else 0)
        last = last if stop is None else xp.minimum(last, stop)
        return xp.maximum((last - origins + (self.shift - 1)) // self.shift, 0)

    def cut(self, device: Device, origins: Array, ends: Array, counts: Array) -> "Windows":
        offsets = offsets_of(device, counts)
        total = int(offsets[-1])
        owners, places = enumerate_spans(device, offsets, total)
        starts, lengths = device.empty(total), device.empty(total)
        geometry = self.size, self.shift, self.stride
        device.launch(cut_windows, total, starts, lengths, owners, places, origins, ends, *geometry)
        return Windows(self, owners, starts, lengths)

    def add_fields(self, schema: Schema, name: str, item: Field) -> None:
        schema.add(name, item.nested(self.size if self.full else None), "window")
        if self.horizon:
            schema.add(f"{name}_future", item.nested(self.horizon), "window")

    def sources(self, wanted: frozenset[str]) -> frozenset[str]:
        """Add the columns whose futures are wanted."""
        return wanted | {name.removesuffix("_future") for name in wanted if self.horizon}


@dataclass(frozen=True, eq=False)
class Windows:
    slide: Slide
    owners: Array  # Each window's series.
    starts: Array
    lengths: Array

    def over(self, columns: dict[str, Column], step: int = 1) -> dict[str, Column]:
        """Lay the windows over columns. ``step`` is the distance between two of their rows."""
        slide, stride = self.slide, self.slide.stride * step
        axes = {"": (self.starts, self.lengths, slide.size if slide.full else None)}
        if slide.horizon:
            lengths = self.lengths + (slide.horizon - slide.size)
            axes["_future"] = self.starts + slide.size * stride, lengths, slide.horizon
        return {
            name + suffix: Lists(starts, lengths, column, size=size, step=stride)
            for name, column in columns.items()
            for suffix, (starts, lengths, size) in axes.items()
        }
