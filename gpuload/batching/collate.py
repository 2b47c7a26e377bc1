"""From a block and its cuts to slabs."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import TypeGuard

import numpy as np
import pyarrow as pa

from .. import tally
from ..columns.block import Block
from ..columns.cast import cast, without_nulls
from ..columns.column import Values, levels
from ..columns.gather import trim
from ..columns.spans import count_longer, offsets_of
from ..devices import CPU, Host
from ..errors import DataError
from ..schema import Field, Schema, is_object
from . import collators, layouts
from .batchers import Cuts
from .collators import Collator
from .layouts import SEGMENTS, Dense, Layout, Padded, Ragged, Sparse
from .shapes import Nest, measure
from .slab import Slab, SlabWriter

MAX_BATCH_BYTES = 8 << 30


def _unchanged(type: pa.DataType) -> pa.DataType:
    return type


@dataclass(frozen=True)
class Collation:
    layouts: Mapping[str, Layout]
    positions: str | None  # The column of position ids, if the rows were packed.
    companions: Mapping[str, tuple[str, ...]]  # As in ``Traits``.
    retype: Callable[[pa.DataType], pa.DataType] = _unchanged  # As the framework needs.

    def _packed(self, schema: Schema) -> bool:
        field = schema.get(self.positions or "")
        return field is not None and len(field.shape) == 1 and field.shape != (None,)

    def keys(self, schema: Schema) -> list[str]:
        return layouts.batch_keys(schema, self._for(schema).layouts, self._packed(schema))

    def _for(self, schema: Schema) -> "Collation":
        """With layouts for the companions that are there, and that the user gave none."""
        following = {
            name: layouts.of_companion(self.layouts.get(leader))
            for leader, names in self.companions.items()
            for name in names
            if leader in schema and name in schema
            if leader in self.layouts or None in schema[leader].shape
        }
        return replace(self, layouts=following | {**self.layouts}) if following else self

    def slabs(self, block: Block, cuts: Cuts) -> Generator[Slab, None, None]:
        """Lay out the batches in the order of ``cuts``, a bounded number of bytes at a time."""
        device, rows = block.device, cuts.stops - cuts.starts
        keys = self.keys(block.schema)
        with device.working("shapes"):
            parts = self._for(block.schema)._collators(
                block.slices(cuts.starts, cuts.stops), offsets_of(CPU, rows), cuts.widths
            )
        del block
        for part in parts:
            if (largest := part.nbytes.max()) > MAX_BATCH_BYTES:
                raise DataError(
                    f"one batch of {part.name!r} would take {largest / 2**30:.1f} GiB, and the "
                    f"limit is {MAX_BATCH_BYTES >> 30} GiB; use a smaller batch, "
                    "bucket(max_tokens=...), Padded(width=..., truncate=True) or Ragged()"
                )
        nbytes = sum(((part.nbytes + 128) * part.columns for part in parts), np.zeros(len(rows)))
        slab_bytes = max(device.slab_bytes, device.slab_bytes_per_key * len(keys))
        slab_of = (np.cumsum(nbytes) - nbytes) // slab_bytes
        edges = [*np.flatnonzero(np.diff(slab_of, prepend=-1)).tolist(), len(rows)]
        for at in range(0, len(edges) - 1, device.slabs_per_plan):
            first, *_, stop = planned = edges[at : at + device.slabs_per_plan + 1]
            writer = SlabWriter(device, keys, rows[first:stop], self.retype)
            with device.working("collate"):
                for part in parts:
                    part.write(writer, first, stop)
            for a, b in pairwise(planned):
                yield writer.filled(a - first, b - first)

    def _collators(self, block: Block, edges: Host, bounds: Host) -> list[Collator]:
        device, schema = block.device, block.schema
        plain = {name: c for name, c in block.stored.items() if self._is_plain(c, name)}
        columns = block.without(plain).columns()
        in_order = cache(partial(device.xp.arange, block.rows, dtype=np.int64))
        parts: list[Collator] = []
        alike: dict[tuple[int, Field], dict[str, Values]] = {}
        unmeasured: dict[Nest, Callable[[], Collator]] = {}
        for name, field in schema.items():
            layout = self.layouts.get(name)
            if (tensor := layouts.as_tensor(field, layout)) is None:
                nest, alone = Nest(device, columns[name], edges), {name: columns[name]}
                unmeasured[nest] = partial(collators.Objects, name, nest, block.holding(alone))
                continue
            if name in plain:
                alike.setdefault((id(block.index.get(name)), field), {})[name] = plain[name]
                continue
            column = columns[name]
            if not is_object(field.type):
                column = without_nulls(device, name, column)
                remedy = "enable 64 bits in JAX, rescale the column with map, or leave it out"
                column = cast(device, name, column, self.retype(field.type), remedy)
            if isinstance(column, Values) and layout is None:
                parts.append(collators.Plain({name: column}, in_order(), edges))
            else:
                nest = Nest(
                    device, trim(device, column) if len(levels(column)[0]) > 2 else column, edges
                )
                if is_object(field.type):
                    nest.values = replace(nest.values, type=pa.uint8())
                unmeasured[nest] = _for_lists(name, nest, tensor, layout, bounds)
        for group in alike.values():
            index = block.index.get(next(iter(group)))
            parts.append(collators.Plain(group, in_order() if index is None else index, edges))
        measure(device, unmeasured)
        tally.add("truncated", count_longer(device, [c for nest in unmeasured for c in nest.cut]))
        parts += [make() for make in unmeasured.values()]
        if self._packed(schema):
            ids = block.select([self.positions or ""]), block.select([SEGMENTS])
            parts.append(collators.Segments(*ids, edges))
        return parts

    def _is_plain(self, column: object, name: str) -> TypeGuard[Values]:
        """Whether the stored values can be gathered into the batch as they are."""
        if not isinstance(column, Values) or column.valid is not None or name in self.layouts:
            return False
        return self.retype(column.type) == column.type


def _for_lists(
    name: str, nest: Nest, field: Field, layout: Layout | None, bounds: Host
) -> Callable[[], Collator]:
    """Arrange the nest's axes for its layout. Call the result once the nest is measured."""
    if isinstance(layout, Sparse):
        nest.open_axes(len(field.shape))
        return partial(collators.Coordinates, name, nest)
    varying = [axis for axis, size in enumerate(field.shape) if size is None]
    nest.open_axes(varying[-1] + 1 if varying else 0)
    if isinstance(layout, Ragged):
        nest.fold_axes(varying[-1] + 1)
        return partial(collators.Offsets, name, nest)
    padded = None if isinstance(layout, Dense) else layout or Padded()
    if varying and padded and padded.truncate and padded.width:
        nest.truncate(varying[0], padded.width)
    return partial(collators.Padding, name, nest, field.shape, padded, bounds)
