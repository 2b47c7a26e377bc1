"""A block: equally long columns on one device, seen through row indices."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from .. import threads
from ..devices import CPU, Array, Device, Host
from ..errors import DataError
from ..schema import Field, Schema, promote
from . import arrow, gather
from .cast import conform
from .column import Column, map_arrays, map_rows, nbytes, once_each
from .meanings import label_conflict
from .spans import ranges


@dataclass(frozen=True, eq=False)
class Block:
    """Row ``r`` of a column is its stored row ``index[name][r]``, so reordering moves no value.

    A column without an index is stored in order. Columns that share an index share its work.
    A block without rows may also lack its columns, since no user function is run on it.
    """

    device: Device
    stored: dict[str, Column]
    rows: int
    index: Mapping[str, Array] = field(default_factory=dict)

    @staticmethod
    def from_arrow(table: pa.Table, where: str) -> "Block":
        columns: dict[str, Column] = {}
        for parent, chunks in zip(table.column_names, table.columns, strict=True):
            for name, column in named_leaves(parent, chunks, where):
                if columns.setdefault(name, column) is not column:
                    raise DataError(f"{where} has two columns named {name!r}; rename one")
        return Block(CPU, columns, table.num_rows)

    def to_arrow(self) -> pa.Table:
        """Copy to the host, in Arrow's ordinary layouts."""
        columns = self.compacted().to(CPU).stored
        return pa.table({name: arrow.to_arrow(column) for name, column in columns.items()})

    @property
    def schema(self) -> Schema:
        return Schema({name: column.field for name, column in self.stored.items()})

    @property
    def nbytes(self) -> int:
        return sum(map(nbytes, self.stored.values()))

    def columns(self) -> dict[str, Column]:
        """The columns with their indices applied."""
        columns = dict(self.stored)
        for index, names in self.by_index() if self.index else ():
            if index is not None:
                taken = gather.take(self.device, [columns[name] for name in names], index)
                columns.update(zip(names, taken, strict=True))
        return columns

    def by_index(self) -> Iterable[tuple[Array | None, list[str]]]:
        groups: dict[int, tuple[Array | None, list[str]]] = {}
        for name in self.stored:
            index = self.index.get(name)
            groups.setdefault(id(index), (index, []))[1].append(name)
        return groups.values()

    def column(self, name: str) -> Column:
        return self.select([name]).columns()[name]

    def holding(self, columns: dict[str, Column]) -> "Block":
        """The same rows with other columns, stored in order."""
        return Block(self.device, columns, self.rows)

    def merged(self, other: "Block") -> "Block":
        """Add the columns of an equally long block; one of the same name is replaced in place."""
        index = {name: index for name, index in self.index.items() if name not in other.stored}
        return Block(self.device, self.stored | other.stored, self.rows, {**index, **other.index})

    def renamed(self, old_to_new: Mapping[str, str]) -> "Block":
        """Keep these columns, in this order, under new names."""
        stored = {new: self.stored[old] for old, new in old_to_new.items() if old in self.stored}
        index = {new: self.index[old] for old, new in old_to_new.items() if old in self.index}
        return Block(self.device, stored, self.rows, index)

    def select(self, names: Iterable[str] | None) -> "Block":
        return self if names is None else self.renamed({name: name for name in names})

    def without(self, names: Collection[str]) -> "Block":
        return self.select(name for name in self.stored if name not in names)

    def take(self, rows: Array) -> "Block":
        composed: dict[str, Array] = {}
        for index, names in self.by_index():
            composed |= dict.fromkeys(names, rows if index is None else index.take(rows))
        return Block(self.device, self.stored, len(rows), composed)

    def slice(self, start: int, stop: int) -> "Block":
        if (start, stop) == (0, self.rows):
            return self
        assert 0 <= start <= stop <= self.rows
        cut = once_each(lambda array: array[start:stop])
        stored = {n: c if n in self.index else map_rows(c, cut) for n, c in self.stored.items()}
        return Block(self.device, stored, stop - start, {n: cut(i) for n, i in self.index.items()})

    def slices(self, starts: Host | Sequence[int], stops: Host | Sequence[int]) -> "Block":
        starts, stops = np.asarray(starts, np.int64), np.asarray(stops, np.int64)
        if np.array_equal(starts[1:], stops[:-1]):
            return self.slice(int(starts[0]), int(stops[-1]))
        assert starts.min() >= 0 and stops.max() <= self.rows
        return self.take(ranges(self.device, starts, stops))

    def compacted(self) -> "Block":
        return self.holding({n: gather.compact(self.device, c) for n, c in self.columns().items()})

    def trimmed(self) -> "Block":
        return self.holding({n: gather.trim(self.device, c) for n, c in self.columns().items()})

    def conformed(self, schema: dict[str, Field]) -> "Block":
        columns = self.columns()
        return self.holding({n: conform(self.device, n, columns[n], f) for n, f in schema.items()})

    def to(self, device: Device) -> "Block":
        if device is self.device:
            return self
        with self.device.working("gather"):
            columns = self.trimmed().stored
        with device.working("transfer"):
            fetch = once_each(lambda array: device.fetch(array, self.device))
            return Block(device, {n: map_arrays(c, fetch) for n, c in columns.items()}, self.rows)


def named_leaves(
    parent: str, chunks: pa.ChunkedArray | pa.Array, where: str
) -> Iterable[tuple[str, Column]]:
    """The columns that one of Arrow's dissolves into."""
    described = list(arrow.fields(parent, chunks.type))
    for name, leaf in described:
        arrow.check(name, leaf, where)
    try:
        converted = chunk_leaves(chunks)
    except DataError as error:
        raise DataError(f"column {parent!r} of {where}: {error}") from None
    return zip((name for name, _ in described), converted, strict=True)


def chunk_leaves(chunks: pa.ChunkedArray | pa.Array) -> list[Column]:
    if isinstance(chunks, pa.Array):
        return arrow.leaves(chunks)
    parts = [arrow.leaves(chunk) for chunk in chunks.chunks or [pa.nulls(0, chunks.type)]]
    if len(parts) == 1:
        return parts[0]
    return [gather.concat(CPU, columns) for columns in zip(*parts, strict=True)]


def empty(device: Device) -> Block:
    return Block(device, {}, 0)


def concat(device: Device, blocks: Sequence[Block]) -> Block:
    blocks = [block for block in blocks if block.rows]
    if len(blocks) < 2:
        return blocks[0] if blocks else empty(device)
    schemas = [block.schema for block in blocks]
    schema = common_schema(schemas)
    parts = [
        block.columns() if own == schema else block.conformed(schema).stored
        for block, own in zip(blocks, schemas, strict=True)
    ]

    def join(name: str) -> Column:
        with device.working("concatenate"):
            return gather.concat(device, [part[name] for part in parts])

    small = sum(block.nbytes for block in blocks) < max(1 << 22, len(schema) << 18)
    joined = threads.parallel(join, list(schema), threads=1 if small else None)
    return Block(device, dict(zip(schema, joined, strict=True)), sum(b.rows for b in blocks))


def common_schema(schemas: Sequence[Schema]) -> Schema:
    """Reconcile the rows that a user's code made at different times."""
    common = Schema(schemas[0])
    for schema in schemas[1:]:
        if schema == common:
            continue
        if schema.keys() != common.keys():
            raise _other_columns(common, schema)
        for name in schema:
            promoted = promote(common[name], schema[name], mixed_numbers=True)
            found = (common[name].meaning, "some rows"), (schema[name].meaning, "others")
            if promoted is None and (conflict := label_conflict(name, found)):
                raise DataError(f"{conflict}; renumber them with map")
            if promoted is None:
                raise DataError(
                    f"column {name!r} is {common[name]} in some rows and {schema[name]} in others; "
                    "give it one type"
                )
            common[name] = promoted
    return common


def _other_columns(some: Schema, others: Schema) -> DataError:
    """Leaving a loss mask out would be the wrong remedy, since the prompts would be learnt."""
    remedy = "select the same columns for all"
    if all(name.endswith(("_mask", "_masks")) for name in some.keys() ^ others.keys()):
        remedy = (
            "for mix or concat to add a loss mask, first select each dataset's own columns by "
            f"name. Otherwise, {remedy}"
        )
    return DataError(f"some rows have the columns {list(some)} and others {list(others)}; {remedy}")
