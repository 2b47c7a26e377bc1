"""Decoding Parquet on the GPU, with libcudf, on gpuload's stream and in pooled memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from weakref import WeakKeyDictionary

import pyarrow as pa
import pylibcudf as plc

from ..columns.block import Block
from ..columns.cast import conform
from ..columns.column import Column, Lists, leaf_of, levels, validity, with_leaf
from ..columns.cudf import leaves, pooled_memory, relabelled
from ..devices import Cuda, driver
from ..errors import DataError
from ..schema import Field
from . import row_groups
from .footers import File, blaming
from .readers import Selection, selections
from .row_groups import Rows

# libcudf's own parse of each footer, for as long as its dataset lives.
_footers: WeakKeyDictionary[File, plc.io.parquet_metadata.FileMetaData] = WeakKeyDictionary()


def read(device: Cuda, parts: Sequence[Rows], names: Sequence[str]) -> list[Block]:
    """Decode leaves that all the parts have, in order, in as few calls as libcudf allows."""
    return [_read(device, together, names) for together in _calls(parts)]


def read_whole(device: Cuda, paths: list[str]) -> plc.io.TableWithMetadata:
    """cuDF's bare read, which an epoch's time is compared with."""
    return _decode(
        device, plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo(paths)).build()
    )


def _calls(parts: Sequence[Rows]) -> Iterator[list[Rows]]:
    """One call takes whole row groups of one schema, or else a single range of rows."""
    together: list[Rows] = []
    elements = 0
    for rows in parts:
        fits = elements + rows.elements <= row_groups.MAX_ELEMENTS
        alike = together and _are_alike(together[0].file, rows.file)
        if together and not (fits and alike and _is_whole(rows) and _is_whole(together[0])):
            yield together
            together, elements = [], 0
        together.append(rows)
        elements += rows.elements
    yield together


def _are_alike(one: File, other: File) -> bool:
    """libcudf also compares the legacy annotations, which Arrow ignores and writers differ in."""
    return one.layout is other.layout and one.metadata.created_by == other.metadata.created_by


def _is_whole(rows: Rows) -> bool:
    return rows.stop - rows.start == rows.group_rows


def _read(device: Cuda, parts: list[Rows], names: Sequence[str]) -> Block:
    layout, rows = parts[0].file.layout, sum(part.stop - part.start for part in parts)
    if not rows:
        return Block(device, {}, rows)
    # In the file's order, so that the leaves come in that order too.
    wanted = set(names)
    chosen = dict(
        each
        for n, each in selections(layout).items()
        if n in wanted and isinstance(each, Selection)
    )
    files = list(dict.fromkeys(part.file for part in parts))
    where = " or ".join(file.path for file in files)
    with blaming(where), driver.reporting(f"{device.name} while decoding {where}"):
        try:
            footers = [_footer(file) for file, _ in groupby(part.file for part in parts)]
            table = device.reclaiming(
                partial(_decode, device, _options(parts, list(chosen)), footers)
            )
        except OverflowError as error:
            raise DataError(
                f"a block of {where} holds more than cuDF's limit of 2**31 - 1 elements in one "
                "column; lower block_bytes=, or pass reader='arrow'"
            ) from error
        finally:
            for file in files:
                file.check_unchanged()
        decoded = _leaves(device, table, chosen)
        columns = {n: _as_declared(device, n, decoded[n], layout.leaves[n].field) for n in names}
        if any(len(column) != rows for column in columns.values()):
            raise ValueError(f"cuDF did not find the {rows} rows that the footers count")
    return Block(device, columns, rows)


def _leaves(
    device: Cuda, table: plc.io.TableWithMetadata, chosen: dict[str, list[str]]
) -> dict[str, Column]:
    """Name the decoded leaves. ``chosen`` has those that each selected path stands for."""
    names: dict[str, list[str]] = defaultdict(list)
    for path, below in chosen.items():
        names[path.partition(".")[0]] += below
    found: dict[str, Column] = {}
    for top, column in zip(table.column_names(include_children=False), table.columns, strict=True):
        try:
            found |= zip(names[top], leaves(device, column), strict=True)
        except DataError as error:
            raise ValueError(f"column {top!r}: {error}") from None  # The caller names the files.
    return found


def _as_declared(device: Cuda, name: str, decoded: Column, field: Field) -> Column:
    """Give back the zone, unit, precision and sizes that cuDF drops. Other changes are faults."""
    column = relabelled(decoded, field.type)
    values = levels(column)[1]
    if pa.types.is_decimal(field.type) and values.type == pa.decimal128(38, field.type.scale):
        spans = leaf_of(column)
        assert isinstance(spans, Lists)
        column = with_leaf(column, replace(spans, items=replace(values, type=field.type)))
    found = column.field
    if (found.type, len(found.shape)) != (field.type, len(field.shape)):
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
        .use_arrow_schema(False)
        .ignore_missing_columns(False)
        .allow_mismatched_pq_schemas(True)  # Or even the name of the schema's root must agree.
        .build()
    )
    if _is_whole(parts[0]):
        options.set_row_groups([groups for _, groups in sources])
    else:
        file, group, start, stop, _ = parts[0]
        options.set_skip_rows(sum(file.row_counts()[:group]) + start)
        options.set_num_rows(stop - start)
    return options


def _footer(file: File) -> plc.io.parquet_metadata.FileMetaData:
    if file not in _footers:
        (footer,) = plc.io.parquet_metadata.read_parquet_footers(plc.io.SourceInfo([file.path]))
        file.check_unchanged()
        _footers[file] = footer
    return _footers[file]


def _decode(
    device: Cuda,
    options: plc.io.parquet.ParquetReaderOptions,
    footers: list[plc.io.parquet_metadata.FileMetaData] | None = None,
) -> plc.io.TableWithMetadata:
    return plc.io.parquet.read_parquet(
        options, stream=device.stream, mr=pooled_memory(device), parquet_metadatas=footers
    )
