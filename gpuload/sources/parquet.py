"""``read_parquet``."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..columns import arrow
from ..columns.block import Block, concat
from ..columns.spans import enumerate_spans
from ..context import Context
from ..devices import CPU, Cuda, Device
from ..errors import DataError, whole
from ..formats.identity import digest
from ..schema import Field, Schema, select
from . import hive, row_groups
from .arrow_reader import ArrowReader
from .catalog import Catalog
from .discovery import Found, discover
from .footers import File, blaming, open_files
from .readers import why_not_cudf
from .row_groups import Extent, Rows
from .storage import Storage, locate

if TYPE_CHECKING:
    from .filters import Filters, Predicate


class Parquet:
    """Row groups, and the columns to read from them."""

    def __init__(self, groups: list[tuple[File, int]], schema: Schema, block_bytes: int) -> None:
        self.groups, self.schema, self.block_bytes = groups, schema, block_bytes

    def extents(self) -> Iterator[Extent]:
        return row_groups.extents(self.groups, self.schema, self.block_bytes)

    @property
    def files(self) -> list[File]:
        return list(dict.fromkeys(file for file, _ in self.groups))

    def data_digest(self) -> str:
        return digest(*(f"{f.found.name} {f.stamp[0]} {f.footer_digest}" for f in self.files))

    def index_key(self) -> str:
        """Lengths are kept a row at a time, so they serve every choice of columns and blocks."""
        files = (f"{f.path} {f.stamp} {f.footer_digest}" for f in self.files)
        return digest(*files, [group for _, group in self.groups])

    def read(self, context: Context, parts: list[Rows], wanted: frozenset[str] | None) -> Block:
        """Decode these rows. ``wanted`` names the columns, and None is all."""
        device = context.device
        fields = {name: f for name, f in self.schema.items() if wanted is None or name in wanted}
        files = {part.file.layout: part.file for part in parts}.values()
        stored = [name for name in fields if any(name in file.layout.leaves for file in files)]
        on_gpu = self._for_cudf(context, parts, stored, files)
        on_host = [name for name in stored if name not in on_gpu]

        block = self._keys(device, parts, [name for name in fields if name not in stored])
        if on_gpu:
            from . import cudf_reader

            assert isinstance(device, Cuda)
            decoded = cudf_reader.read(device, parts, on_gpu)
            block = block.merged(concat(device, [self._conformed(b, on_gpu) for b in decoded]))
        if on_host:
            read = context.held(self, ArrowReader).read(parts, {n: fields[n] for n in on_host})
            each = zip(parts, read, strict=True)
            completed = [self._completed(p, b, on_host) for p, blocks in each for b in blocks]
            block = block.merged(concat(CPU, completed).to(device))
        return block.select(fields)

    def _for_cudf(
        self, context: Context, parts: list[Rows], names: list[str], files: Any
    ) -> list[str]:
        if not context.uses_cudf:
            return []
        chosen = []
        for name in names:
            reason = why_not_cudf(name, (part[:2] for part in parts))
            if not all(name in file.layout.leaves for file in files):
                reason = "only some files store this hive key"
            if reason is None:
                chosen.append(name)
            elif context.reader == "cudf":
                raise DataError(
                    f"reader='cudf' cannot decode column {name!r} of {parts[0].file.path} "
                    f"({reason}); pass reader='auto'"
                )
        return chosen

    def _conformed(self, block: Block, names: list[str]) -> Block:
        return block.conformed({name: self.schema[name] for name in names}) if block.rows else block

    def _completed(self, part: Rows, block: Block, names: list[str]) -> Block:
        """Add the hive keys that only other files store, and promote the types."""
        missing = [name for name in names if name not in part.file.layout.leaves]
        if missing:
            block = block.merged(
                self._keys(CPU, [part._replace(start=0, stop=block.rows)], missing)
            )
        try:
            return self._conformed(block, names)
        except DataError as error:
            raise DataError(f"in {part.file.path}, {error}") from None

    def _keys(self, device: Device, parts: list[Rows], names: list[str]) -> Block:
        """Hive keys: one stored row a part, which all the part's rows point at."""
        edges = np.cumsum([0, *(part.stop - part.start for part in parts)])
        if not names:
            return Block(device, {}, int(edges[-1]))
        found = [part.file.found for part in parts]
        values = {n: arrow.leaves(hive.key_values(found, n, self.schema[n].type))[0] for n in names}
        owners, _ = enumerate_spans(device, device.upload(edges), int(edges[-1]))
        return Block(CPU, values, len(parts)).to(device).take(owners)


class Query(NamedTuple):
    """What is read, the test that its rows must then pass, and the columns that are kept."""

    source: Parquet
    filters: "Filters | None"
    columns: list[str]


def read_parquet(
    paths: Any, columns: Any, filters: Any, block_bytes: int, filesystem: Any, options: Any
) -> Query:
    block_bytes = whole("block_bytes", block_bytes)
    given = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
    if not given:
        raise ValueError("read_parquet needs at least one path")
    storage, names = locate(list(map(os.fsdecode, given)), filesystem, options)
    with blaming(names[0], FileNotFoundError):
        found = discover(storage, names)
    keys = hive.key_types(found)
    clauses = None
    if filters is not None and not (isinstance(filters, list | tuple) and not filters):
        from .filters import Filters, parse, tested
        from .pruning import may_pass

        clauses = parse(filters)
    kept = found if clauses is None else _in_passing_folders(storage, found, keys, clauses)
    if not (files := open_files(storage, kept or found[:1])):
        raise DataError(f"{names[0]} holds only files of no bytes; write the data again")

    catalog = Catalog(files, keys)
    selectors = [columns] if isinstance(columns, str | re.Pattern) else columns
    chosen = catalog.defaults if columns is None else select(catalog.names, selectors)
    groups = [(f, g) for f in files if kept for g, rows in enumerate(f.row_counts()) if rows]
    if clauses is None:
        return Query(Parquet(groups, catalog.schema(chosen), block_bytes), None, chosen)

    schema = catalog.schema(dict.fromkeys([*chosen, *select(catalog.names, tested(clauses))]))
    fields = Schema({name: schema.field(name) for name in tested(clauses)})
    tests = Filters(clauses, fields, _only_in_folders(found, keys, fields, files))
    groups = list(compress(groups, may_pass(tests, groups, schema)))
    return Query(Parquet(groups, schema, block_bytes), tests, chosen)


def _in_passing_folders(
    storage: Storage,
    found: list[Found],
    keys: dict[str, pa.DataType],
    clauses: "list[list[Predicate]]",
) -> list[Found]:
    """Prune before the footers are read. A key that the files also store is left to its values."""
    from .filters import Filters, tested

    if not keys.keys() & set(tested(clauses)):
        return found
    values = _only_in_folders(found, keys, tested(clauses), open_files(storage, found[:1]))
    try:
        tests = Filters(clauses, Schema({key: Field(keys[key]) for key in values}), values)
    except ValueError:
        return found  # Another file may store the column with a type that suits the test.
    return list(compress(found, tests.passing(values, len(found))))


def _only_in_folders(
    found: list[Found], keys: dict[str, pa.DataType], names: Iterable[str], files: list[File]
) -> dict[str, pa.Array]:
    """Each path's value of those columns that are hive keys, and in none of the files."""
    stored = {name for layout in {file.layout for file in files} for name in layout.leaves}
    return {n: hive.key_values(found, n, keys[n]) for n in names if n in keys and n not in stored}
