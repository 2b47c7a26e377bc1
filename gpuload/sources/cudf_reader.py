"""Decoding Parquet on the GPU, with libcudf, on gpuload's stream and in pooled memory."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import pylibcudf as plc
import rmm

from ..columns.block import Block
from ..columns.cast import conform
from ..columns.column import Column, Values, leaf_of, levels, validity, with_leaf
from ..columns.cudf import leaves
from ..devices import Cuda
from ..schema import Field
from . import row_groups
from .footers import blaming
from .row_groups import Rows

_POOL_KEEPS = 2 << 30  # Bytes that the driver's pool holds on to between reads.


@functools.cache
def _memory(ordinal: int) -> rmm.mr.DeviceMemoryResource:
    """libcudf's scratch space comes from the device's resource, so that must be pooled too.

    A resource that the program has chosen is left in place.
    """
    if type(rmm.mr.get_per_device_resource(ordinal)) is rmm.mr.CudaMemoryResource:
        pool = rmm.mr.CudaAsyncMemoryResource(initial_pool_size=0, release_threshold=_POOL_KEEPS)
        rmm.mr.set_per_device_resource(ordinal, pool)
    return rmm.mr.get_per_device_resource(ordinal)


def read(device: Cuda, parts: Sequence[Rows], names: Sequence[str]) -> list[Block]:
    """Decode the parts, in order, in as few calls as libcudf allows."""
    return [_read(device, together, names) for together in _calls(parts)]


def _calls(parts: Sequence[Rows]) -> Iterator[list[Rows]]:
    """One call takes whole row groups of one schema, or else a single range of rows."""
    together: list[Rows] = []
    elements = 0
    for rows in parts:
        fits = elements + rows.elements <= row_groups.MAX_ELEMENTS
        alike = together and together[0].file.layout is rows.file.layout
        if together and not (fits and alike and _is_whole(rows) and _is_whole(together[0])):
            yield together
            together, elements = [], 0
        together.append(rows)
        elements += rows.elements
    yield together


def _is_whole(rows: Rows) -> bool:
    return rows.stop - rows.start == rows.group_rows


def _read(device: Cuda, parts: list[Rows], names: Sequence[str]) -> Block:
    stored, rows = parts[0].file.layout.leaves, sum(part.stop - part.start for part in parts)
    names = [name for name in names if name in stored]
    if not names or not rows:
        return Block(device, {}, rows)
    files = list(dict.fromkeys(part.file for part in parts))
    with blaming(" or ".join(file.path for file in files)):
        try:
            table = _decode(device, _options(parts, names))
        finally:
            for file in files:
                file.check_unchanged()
        decoded = dict(zip(table.column_names(include_children=False), table.columns, strict=True))
        columns = {
            name: _as_declared(device, name, leaves(device, decoded[name])[0], stored[name].field)
            for name in names
        }
        if any(len(column) != rows for column in columns.values()):
            raise ValueError(f"cuDF did not find the {rows} rows that the footers count")
    return Block(device, columns, rows)


def _as_declared(device: Cuda, name: str, column: Column, field: Field) -> Column:
    """Give back the time zone and the fixed sizes that cuDF drops; any other change is a fault."""
    found, leaf = column.field, leaf_of(column)
    zoned = hasattr(found.type, "tz") and found.type.unit == getattr(field.type, "unit", None)
    if zoned and isinstance(leaf, Values):
        column = with_leaf(column, replace(leaf, type=field.type))
    if (column.field.type, len(found.shape)) != (field.type, len(field.shape)):
        raise ValueError(f"cuDF made {found} of {name!r}, which is {field}; pass reader='arrow'")
    lists = levels(column)[0]
    for level, size in zip(lists, field.shape, strict=False):
        if size is not None and (validity(device, level) & (level.lengths != size)).any():
            raise ValueError(f"the lists of {name!r} do not all have their fixed size of {size}")
    return conform(device, name, column, field)


def _options(parts: list[Rows], names: Sequence[str]) -> plc.io.parquet.ParquetReaderOptions:
    sources = [(file, [p.group for p in same]) for file, same in groupby(parts, lambda p: p.file)]
    options = (
        plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([f.path for f, _ in sources]))
        .column_names(list(names))
        .use_pandas_metadata(False)
        .ignore_missing_columns(False)
        .build()
    )
    if _is_whole(parts[0]):
        options.set_row_groups([groups for _, groups in sources])
    else:
        file, group, start, stop, _ = parts[0]
        options.set_skip_rows(sum(file.row_counts()[:group]) + start)
        options.set_num_rows(stop - start)
    return options


def _decode(device: Cuda, options: plc.io.parquet.ParquetReaderOptions) -> plc.io.TableWithMetadata:
    return plc.io.parquet.read_parquet(options, stream=device.stream, mr=_memory(device.ordinal))
