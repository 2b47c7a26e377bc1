"""From a block and its cuts to slabs."""

import math
from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import compress, pairwise
from typing import TypeGuard

import numpy as np
import pyarrow as pa

from .. import tally
from ..columns.block import Block
from ..columns.cast import cast, lengths_of, without_nulls
from ..columns.column import Values, levels
from ..columns.gather import trim
from ..columns.spans import count_longer, offsets_of
from ..devices import CPU, Host
from ..errors import DataError
from ..schema import Field, Schema, is_object
from . import collators, layouts
from .batchers import Cuts
from .collators import Collator
from .defaults import LABELS, NO_LOSS, Defaults
from .layouts import PLAIN, SEGMENTS, Dense, Layout, Padded, Ragged, Sparse, widens
from .shapes import Nest, measure
from .slab import Blank, SlabWriter

MAX_BATCH_BYTES = 8 << 30
_UPKEEP = 512  # The bytes that a tensor takes besides its own: alignment, copy jobs and shapes.


def _unchanged(type: pa.DataType) -> pa.DataType:
    return type


@dataclass(frozen=True)
class Collation:
    """How any rows of a pipeline are laid out. What it knows of the rows is from ``Traits``."""

    layouts: Mapping[str, Layout]
    positions: str | None  # The column of position ids, if the rows were packed.
    companions: Mapping[str, tuple[str, ...]]
    padding: Mapping[str, Padded]
    preferences: tuple[tuple[str, str], ...] = ()
    retype: Callable[[pa.DataType], pa.DataType] = _unchanged  # As the framework needs.

    @property
    def _defaults(self) -> Defaults:
        return Defaults(self.layouts, self.positions, self.companions, self.padding)

    def keys(self, schema: Schema) -> list[str]:
        return self._for(schema).keys

    def layout_of(self, name: str, names: Collection[str]) -> Layout:
        """The layout of a column of tokens or labels, in a batch that has these keys."""
        lists = dict.fromkeys(names, Field(pa.int64(), (None,)))
        return self._defaults.layouts(Schema(lists)).get(name, PLAIN)

    def _for(self, schema: Schema, apart: Collection[str] = ()) -> "_Settled":
        ids, found = schema.get(self.positions or ""), self._defaults.layouts(schema, apart)
        packed = ids is not None and len(ids.shape) == 1 and ids.shape != (None,)
        signed = {
            name: replace(each, type=pa.int32() if each.type.bit_width < 32 else pa.int64())
            for name, layout in found.items()
            if name.endswith(LABELS) and isinstance(layout, Padded) and layout.value == NO_LOSS
            if pa.types.is_unsigned_integer((each := schema.field(name)).type)
        }
        positions = self.positions if packed else None
        answers = {
            pair: (*pair, *(name for ids in pair for name in self.companions.get(ids, ())))
            for pair in self.preferences
            if all(name in schema and schema[name].shape == (None,) for name in pair)
        }
        return _Settled(Schema(schema | signed), found, positions, answers, self.retype)

    def blanks(self, block: Block, cuts: Cuts) -> Generator[list[Blank], None, None]:
        """Plan the slabs for the batches in the order of ``cuts``, with bounded scratch memory."""
        schema = block.schema
        runs = [
            self._for(schema, apart).blanks(block, cuts.at(batches))
            for batches, apart in self._runs(block, schema, cuts)
        ]
        del block
        for run in runs:
            yield from run

    def _runs(self, block: Block, schema: Schema, cuts: Cuts) -> list[tuple[slice, list[str]]]:
        """Runs of batches, with the labels in them that are not as long as their ids.

        That matters only where the ids' layout has a width. Each batch decides by its own rows.
        """
        labelled = self._defaults.labelled(schema) if self.layouts else {}
        names = [name for name, ids in labelled.items() if widens(self.layouts.get(ids))]
        if not names:
            return [(slice(None), [])]
        device, differing = block.device, []
        for name in names:
            with device.working("shapes"):
                labels, ids = (
                    lengths_of(device, n, block.column(n)) for n in (name, labelled[name])
                )
                before = offsets_of(CPU, device.download(labels != ids))
            differing.append(before[cuts.stops] > before[cuts.starts])
        apart = np.transpose(differing)
        edges = [0, *(np.flatnonzero((apart[1:] != apart[:-1]).any(1)) + 1).tolist(), len(cuts)]
        return [(slice(a, b), list(compress(names, apart[a]))) for a, b in pairwise(edges)]


@dataclass(frozen=True)
class _Settled:
    """A ``Collation`` for rows whose columns are known."""

    schema: Schema  # With the types that the batch has, but for ``retype``.
    layouts: Mapping[str, Layout]
    positions: str | None  # None unless the rows are still packed.
    answers: Mapping[tuple[str, str], tuple[str, ...]]  # Their ids, and all that has their width.
    retype: Callable[[pa.DataType], pa.DataType]

    @property
    def keys(self) -> list[str]:
        return layouts.batch_keys(self.schema, self.layouts, self.positions is not None)

    def blanks(self, block: Block, cuts: Cuts) -> Generator[list[Blank], None, None]:
        device, rows, keys = block.device, cuts.stops - cuts.starts, self.keys
        with device.working("shapes"):
            parts = self._collators(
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
        upkeep = np.full(len(rows), _UPKEEP * sum(part.columns for part in parts))
        sizes = upkeep + sum(part.nbytes * part.columns for part in parts)
        edges = _edges(sizes, slab_bytes := device.slab_size(sizes.sum()))
        scratch = np.add.reduceat(upkeep + sum(part.scratch for part in parts), edges[:-1])
        for a, b in pairwise(_edges(scratch, slab_bytes)):
            first, stop = edges[a], edges[b]
            writer = SlabWriter(device, keys, rows[first:stop], self.retype)
            with device.working("collate"):
                for part in parts:
                    part.write(writer, first, stop)
            yield writer.blanks([edge - first for edge in edges[a : b + 1]])

    def _collators(self, block: Block, edges: Host, bounds: Host) -> list[Collator]:
        device, schema = block.device, self.schema
        plain = {name: c for name, c in block.stored.items() if self._is_plain(c, name)}
        columns = block.without(plain).columns()
        in_order = cache(partial(device.xp.arange, block.rows, dtype=np.int64))
        parts: list[Collator] = []
        alike: dict[tuple[int, Field], dict[str, Values]] = {}
        unmeasured: dict[Nest, Callable[[], Collator]] = {}
        shared = self._shared_bounds(block, edges, bounds)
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
                unmeasured[nest] = _for_lists(name, nest, tensor, layout, shared.get(name, bounds))
        for group in alike.values():
            index = block.index.get(next(iter(group)))
            parts.append(collators.Plain(group, in_order() if index is None else index, edges))
        measure(device, unmeasured)
        tally.add("truncated", count_longer(device, [c for nest in unmeasured for c in nest.cut]))
        parts += [make() for make in unmeasured.values()]
        if self.positions is not None:
            ids = block.select([self.positions]), block.select([SEGMENTS])
            parts.append(collators.Segments(*ids, edges))
        return parts

    def _shared_bounds(self, block: Block, edges: Host, bounds: Host) -> dict[str, Host]:
        """Both answers of a preference are as wide as the longer, so that they can be stacked."""
        device, shared = block.device, dict[str, Host]()
        for pair, names in self.answers.items():
            lengths = device.xp.maximum(*(lengths_of(device, n, block.column(n)) for n in pair))
            longest = np.maximum.reduceat(np.append(device.download(lengths), 0), edges[:-1])
            shared |= dict.fromkeys(names, np.where(bounds < 0, longest, bounds))
        return shared

    def _is_plain(self, column: object, name: str) -> TypeGuard[Values]:
        """Whether the stored values can be gathered into the batch as they are."""
        if not isinstance(column, Values) or column.valid is not None or name in self.layouts:
            return False
        return self.retype(column.type) == column.type


def _edges(sizes: Host, limit: float) -> list[int]:
    """Divide things of these sizes into about equal runs, of up to about ``limit``."""
    ends = np.cumsum(sizes)
    run_of = (ends - sizes) * math.ceil(ends[-1] / limit) // max(ends[-1], 1)
    return [*np.flatnonzero(np.diff(run_of, prepend=-1)).tolist(), len(sizes)]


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
    padded = None if isinstance(layout, Dense) else layout or PLAIN
    if varying and padded and padded.truncate and padded.width:
        nest.truncate(varying[0], padded.width)
    return partial(collators.Padding, name, nest, field.shape, padded, bounds)
