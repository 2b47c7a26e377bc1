"""Numbers and lists of numbers, copied from Arrow's buffers straight into a block's arrays.

The footers give their size, so what concerns a column is worked out once for the block. A decoded
piece costs one call of a kernel, which leaves the GIL to the training loop.
"""

import math
import mmap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from ... import threads
from ...columns import arrow
from ...columns.block import Block
from ...columns.column import Column, Lists, Values
from ...devices import CPU, Device, Host
from ...kernels import unpack
from ...kernels.unpack import Run
from ...schema import storage
from ..parquet.footers import File
from ..parquet.layout import Layout
from ..parquet.row_groups import Rows
from . import by_column, decoding

_OFFSETS = {pa.ListType: 4, pa.LargeListType: 8}  # The bytes in one.
_FEW_ROWS = 4096
_DAMAGE = {
    unpack.UNEVEN: "its columns differ in length",
    unpack.OVERFULL: "a row group has more values than its footer says",
    unpack.OUTSIDE: "its list offsets point outside its values",
}

Leaves = str | list[str]  # A column's one leaf, or those that are stacked as its last axis.

_types = WeakKeyDictionary[Layout, dict[str, pa.DataType]]()


def number_types(layout: Layout) -> dict[str, pa.DataType]:
    """The leaves that ``read_numbers`` takes, with the types that Arrow gives them."""
    if layout not in _types:
        _types[layout] = {
            name: kind
            for name, kind in zip(layout.types.names, layout.types.types, strict=True)
            if _is_number(kind.value_type if type(kind) in _OFFSETS else kind)
            and not (layout.leaves[name].int96 or name in layout.durations)
        }
    return _types[layout]


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)


def is_readable(part: Rows) -> bool:
    """A row group, or the few first rows that a window needs. A remote file is fetched once."""
    is_local, stop = not part.file.storage.remote, part.stop
    return is_local and not part.start and (0 < stop <= _FEW_ROWS or stop == part.group_rows)


def read_numbers(host: Device, parts: Sequence[Rows], columns: Mapping[str, Leaves]) -> Block:
    """Each part ``is_readable``, and each leaf has one type in all files."""
    file, edges = parts[0].file, list(accumulate((part.stop for part in parts), initial=0))
    types, nulls, rows = number_types(file.layout), _Nulls(), edges[-1]
    width = -(-threads.width() // len(parts))
    arrays, runs = dict[str, _Numbers | _Lists](), _Runs()
    for name, leaves in columns.items():
        if isinstance(leaves, list):
            arrays[name] = _Numbers(host, types[leaves[0]], (rows, len(leaves)), nulls)
        elif type(types[leaves]) in _OFFSETS:
            counts = [_most_items(part, leaves) for part in parts]
            arrays[name] = _Lists(host, types[leaves], rows, counts, nulls)
        else:
            arrays[name] = _Numbers(host, types[leaves], (rows,), nulls)
        runs.add(arrays[name], leaves if isinstance(leaves, list) else [leaves], width)
    flags, shares = nulls.allocate(), runs.shares(parts, width)

    def decode(task: tuple[File, list[_Read]]) -> None:
        """One reader serves several reads, since each call into Arrow must win the GIL back."""
        file, reads = task
        exported = np.empty(unpack.ARRAY_WORDS, np.int64)
        address = CPU.address(exported)
        with file.reading(), decoding.local_reader(file) as reader:
            for part, group, rows, step, table, numbers, places in reads:
                row = edges[part]
                for batch in decoding.record_batches(reader, group, numbers, rows, step):
                    threads.raise_if_cancelled()
                    batch._export_to_c(address)
                    del batch
                    if damage := unpack.unpack(address, table, places, part, row, flags):
                        raise ValueError(_DAMAGE[damage])
                    row += step

    tasks = [
        (parts[run[0]].file, [share.read(n, parts[n]) for n in run for share in shares[at::width]])
        for run in _neighbours(parts)
        for at in range(min(width, len(shares)))
    ]
    threads.parallel(decode, tasks)
    for file in dict.fromkeys(part.file for part in parts):
        file.check_unchanged()
    return Block(CPU, {name: each.column() for name, each in arrays.items()}, rows)


def _neighbours(parts: Sequence[Rows]) -> Iterator[list[int]]:
    """The parts' numbers, in runs that lie in one file, and that leave each thread a few."""
    most, by_file = max(len(parts) // (2 * threads.width()), 1), dict[File, list[int]]()
    for number, part in enumerate(parts):
        by_file.setdefault(part.file, []).append(number)
    for numbers in by_file.values():
        yield from (numbers[first : first + most] for first in range(0, len(numbers), most))


def _most_items(part: Rows, leaf: str) -> int:
    """A footer counts the items, and the empty and null lists."""
    return max(int(part.file.chunks(part.group, [leaf])[0].num_values), 0)


class _Read(NamedTuple):
    """A share of a row group's first rows, in pieces of ``step`` rows."""

    part: int
    group: int
    rows: int
    step: int
    table: Host
    numbers: list[int]
    places: Host


class _Share(NamedTuple):
    """Runs that are decoded together."""

    table: Host
    # The numbers of the leaves to read, and where each column of the runs is among those.
    leaves: dict[Layout, tuple[list[int], Host]]
    row_bytes: float

    def read(self, number: int, part: Rows) -> _Read:
        file, group, _, rows, _ = part
        numbers, places = self.leaves[file.layout]
        pieces = by_column.count_pieces(file, round(self.row_bytes * rows), len(numbers))
        step = rows // pieces + 1 if pieces > 1 and rows == part.group_rows else rows
        return _Read(number, group, rows, step, self.table, numbers, places)


class _Runs:
    """The runs of all arrays, in flat lists: objects for each would start Python's collector."""

    def __init__(self) -> None:
        self._table, self._leaves, self._firsts = list[int](), list[str](), list[str]()
        self._sizes: dict[str, int] = {}  # By the first leaf of some runs.

    def add(self, array: "_Numbers | _Lists", leaves: list[str], width: int) -> None:
        """Divide an array's leaves among up to ``width`` threads."""
        count, step = len(leaves), -(-len(leaves) // width)
        for place in range(0, count, step):
            first, columns = leaves[place], min(step, count - place)
            self._table += array.run(count, place, columns)
            self._firsts.append(first)
            self._sizes[first] = self._sizes.get(first, 0) + array.decoding_bytes * columns // count
        self._leaves += leaves

    def shares(self, parts: Sequence[Rows], width: int) -> list[_Share]:
        sizes = {first: size // len(parts) for first, size in self._sizes.items()}
        divided = by_column.shares(parts[0].file, sizes, width, in_pieces=True)
        share_of = {first: number for number, firsts in enumerate(divided) for first in firsts}
        table = np.array(self._table).reshape(len(self._firsts), -1)
        of_runs = np.array([share_of[first] for first in self._firsts])
        of_leaves = of_runs.repeat(table[:, Run._fields.index("columns")])
        numbers = {
            layout: np.array([layout.leaves[leaf].number for leaf in self._leaves])
            for layout in {part.file.layout for part in parts}
        }
        rows = sum(part.stop for part in parts)
        return [
            _Share(
                table[of_runs == share],
                {layout: _places(own[of_leaves == share]) for layout, own in numbers.items()},
                sum(map(self._sizes.__getitem__, firsts)) / rows,
            )
            for share, firsts in enumerate(divided)
        ]


def _places(numbers: Host) -> tuple[list[int], Host]:
    distinct = sorted(set(numbers.tolist()))
    return distinct, np.searchsorted(distinct, numbers)


class _Nulls:
    """The flags of all arrays, in fresh pages, which cost nothing until a null is flagged."""

    def __init__(self) -> None:
        self._size = 1

    def reserve(self, count: int) -> int:
        self._size += 1 + count
        return self._size - count

    def allocate(self) -> int:
        """Call this once all are reserved. Returns their address."""
        self._flags = np.frombuffer(mmap.mmap(-1, self._size, mmap.MAP_PRIVATE), np.bool_)
        return CPU.address(self._flags)

    def valid(self, first: int, shape: tuple[int, ...]) -> Host | None:
        if not (self._flags[0] and self._flags[first - 1]):  # Reading a fresh page is slow.
            return None
        return ~self._flags[first : first + math.prod(shape)].reshape(shape)


class _Numbers:
    """An array in which each thread fills places of its own."""

    def __init__(
        self, host: Device, kind: pa.DataType, shape: tuple[int, ...], nulls: _Nulls
    ) -> None:
        self.data = data = host.empty(shape, storage(kind))
        self._type, self._nulls, self._flags = kind, nulls, nulls.reserve(data.size)
        self.decoding_bytes = data.nbytes

    def run(self, *which: int) -> Run:
        return Run(CPU.address(self.data), self.data.itemsize, self._flags, *which)

    def column(self) -> Column:
        return Values(self.data, self._type, self._nulls.valid(self._flags, self.data.shape))


class _Lists:
    """Spans for all rows, and for each part the room for so many items as ``counts`` says."""

    def __init__(
        self, host: Device, kind: pa.DataType, rows: int, counts: list[int], nulls: _Nulls
    ) -> None:
        self._type, self._nulls, self._flags = kind, nulls, nulls.reserve(rows)
        self._starts, self._lengths = host.empty(rows), host.empty(rows)
        self._items = _Numbers(host, kind.value_type, (sum(counts),), nulls)
        self._rooms = np.array(list(pairwise(accumulate(counts, initial=0))), np.int64)
        self.decoding_bytes = self._items.decoding_bytes + by_column.LEVEL_BYTES * sum(counts)

    def run(self, *which: int) -> Run:
        starts, lengths, rooms = map(CPU.address, (self._starts, self._lengths, self._rooms))
        run = self._items.run(*which)._replace(starts=starts, lengths=lengths, rooms=rooms)
        return run._replace(offset_unit=_OFFSETS[type(self._type)], list_flags=self._flags)

    def column(self) -> Column:
        for free, stop in self._rooms.tolist():
            self._items.data[free:stop] = 0
        if (valid := self._nulls.valid(self._flags, self._lengths.shape)) is not None:
            self._lengths *= valid
        (like,) = arrow.leaves(pa.nulls(0, self._type))
        assert isinstance(like, Lists)
        items = self._items.column()
        return replace(like, starts=self._starts, lengths=self._lengths, items=items, valid=valid)
