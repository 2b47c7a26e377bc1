"""Delta Lake tables. ``deltalake`` reads the log."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from ..devices import Host
from ..errors import DataError, Error, whole
from ..schema import Schema
from .failures import redacted
from .filters import Filters
from .logs import calling_deltalake
from .mapping import Route, field_id, named_routes, routes, table_schema
from .remote import Remote
from .storage import Local, Storage
from .tables import DataFile, Snapshot, require, simple_tests, unsupported

# A table may declare "variantType" and have no such column, so ``snapshot`` checks the columns.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def snapshot(given: Any, version: int | None, options: Mapping[str, str] | None) -> Snapshot:
    table = _open(given, None if version is None else whole("version", version, 0), options)
    where = redacted(table.table_uri, {})
    if unknown := sorted({*(table.protocol().reader_features or ())} - _READER_FEATURES):
        raise unsupported(where, f"the feature {', '.join(unknown)}")
    if '"type":"variant"' in table.schema().to_json():
        raise unsupported(where, "a column of type variant")
    schema = pa.schema(table.schema().to_arrow())
    metadata = table.metadata()
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    match = partial(_match, schema, metadata.partition_columns, mode)
    list_files = partial(_list_files, table, table_schema(schema))
    version = table.version()
    in_duckdb = (
        f"import deltalake, duckdb\ntable = deltalake.DeltaTable({where!r}, {version})\n"
        "rows = deltalake.QueryBuilder().register('t', table).execute('select * from t')\n"
        "duckdb.from_arrow(rows)"
    )
    argument = f"version={version}"
    return Snapshot("read_delta", version, argument, in_duckdb, schema, match, list_files)


def _open(given: Any, version: int | None, options: Mapping[str, str] | None) -> Any:
    deltalake = require("deltalake", "delta")
    if isinstance(given, deltalake.DeltaTable):
        if options:
            raise ValueError("a DeltaTable has its own storage_options; pass them to it instead")
        if version in (None, given.version()):
            return given
        given, options = given.table_uri, given._storage_options
    elif not isinstance(given, str | os.PathLike):
        raise TypeError(f"table must be a path, a URL or a DeltaTable, not {type(given).__name__}")
    path = os.fsdecode(given)
    if "://" not in path:
        path = os.path.abspath(os.path.expanduser(path))
        if not os.path.exists(path):
            raise FileNotFoundError(f"there is no folder {path}; check the path")
    with _reading_log(path, options):
        return deltalake.DeltaTable(path, version, dict(options) if options else None)


@contextmanager
def _reading_log(path: str, options: Mapping[str, str] | None) -> Iterator[None]:
    try:
        with calling_deltalake():
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        said = f"the Delta table {path} cannot be read: {type(error).__name__}: {error}"
        raise DataError(
            f"{redacted(said, options or {})}; check the path, the version and the storage "
            "options. For plain files, use read_parquet"
        ) from None


def _match(
    table: pa.Schema, partitions: list[str], mode: str, stored: pa.Schema
) -> tuple[dict[str, Route], list[Route]]:
    by_id = mode == "id" and all(map(field_id, stored))
    note = b"delta.columnMapping.id" if by_id else b"delta.columnMapping.physicalName"

    def key(field: pa.Field) -> str:
        return field.name if mode == "none" else field.metadata[note].decode()

    wanted = named_routes(table, key)
    wanted |= dict.fromkeys(partitions, ("",))  # The log's value counts, not a stored one.
    return wanted, routes(stored, field_id if by_id else lambda field: field.name)


def _list_files(
    table: Any, fields: Schema, filters: Filters | None
) -> tuple[Storage, list[DataFile]]:
    root, options = table.table_uri.rstrip("/"), table._storage_options
    with _reading_log(root, options):
        actions = pa.table(table.get_add_actions())
        names = [unquote(path) for path in actions["path"].to_pylist()]
        folder = unquote(root)
        urls = [name if ":/" in name else f"{folder}/{name}" for name in names]
        partitions = table.metadata().partition_columns if names else ()
        values = {name: _partition(table, actions, name, fields, urls) for name in partitions}
        passing = _may_pass(table, filters, values, urls)
        deleted = _deleted(table, urls)

    storage: Storage
    if root.startswith("file:"):
        storage, paths = Local(), list(map(_local, urls))
    else:
        if not all(url.startswith(f"{folder}/") for url in urls):
            raise unsupported(root, "files outside its folder, as a shallow clone does")
        sizes, times = (actions[name].to_pylist() for name in ("size_bytes", "modification_time"))
        known = {url[len(folder) + 1 :]: size for url, size in zip(urls, sizes, strict=True)}
        storage, paths = Remote(_Store(root, known, options=options)), urls
        for path, size, time in zip(paths, sizes, times, strict=True):
            storage.declare(path, size, str(time))
    files = [
        DataFile(paths[n], names[n], {name: each.slice(n, 1) for name, each in values.items()})
        for n in np.flatnonzero(passing).tolist()
    ]
    return storage, [file._replace(deleted=deleted.get(file.path, file.deleted)) for file in files]


def _local(url: str) -> str:
    """A path for a ``file:`` URL, with one slash or three. Any other URL stays as it is."""
    return "/" + url.removeprefix("file:").lstrip("/") if url.startswith("file:") else url


def _among(table: Any, predicate: Any, urls: list[str]) -> Host:
    """Whether deltalake lists each file for a predicate. It escapes only a URL's folder."""
    root, uris = table.table_uri, table.file_uris(file_pruning_predicate=predicate)
    listed = {_local(uri.replace(root, unquote(root), 1)) for uri in uris}
    return np.array([_local(url) in listed for url in urls], np.bool_)


def _partition(
    table: Any, actions: pa.Table, name: str, fields: Schema, urls: list[str]
) -> pa.Array:
    """Each file's value of a partition column."""
    values = actions["partition"].combine_chunks().field(name).cast(fields[name].type)
    if values.null_count and values.type == pa.string():
        # The actions have a null for an empty string, which deltalake's queries tell apart.
        quoted = name.replace('"', '""')
        return pc.if_else(_among(table, f"\"{quoted}\" = ''", urls), "", values)
    return values


def _may_pass(
    table: Any, filters: Filters | None, partitions: dict[str, pa.Array], urls: list[str]
) -> Host:
    """Partition values are tested exactly. deltalake rules out files by their statistics.

    Writers cut short the statistics of strings and times, so those are left to the footers.
    """
    if filters is None:
        return np.ones(len(urls), np.bool_)
    passing = filters.combine(
        len(urls),
        lambda test, bound: test.column not in partitions or bound.passing(partitions[test.column]),
    )
    clauses = [
        [
            (name, op, values.to_pylist() if op == "in" else values[0].as_py())
            for name, op, values in clause
            if name not in partitions and name.isidentifier()
            if pa.types.is_integer(values.type) or pa.types.is_date32(values.type)
        ]
        for clause in simple_tests(filters)
    ]
    if clauses and all(clauses):
        passing &= _among(table, clauses, urls) | ~_among(table, None, urls)
    return passing


def _deleted(table: Any, urls: list[str]) -> dict[str, Host]:
    """The positions that each file's deletion vector holds, by the file's path."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    deleted = {}
    for batch in map(pa.record_batch, table.deletion_vectors()):
        for url, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            mask = kept.values.to_numpy(zero_copy_only=False)
            deleted[_local(unquote(url))] = np.flatnonzero(~mask)
    if not deleted.keys() <= set(map(_local, urls)):
        raise unsupported(table.table_uri, "deletion vectors for files that it does not list")
    return deleted


class _Store(AbstractFileSystem):
    """A table's files through deltalake's own client, which knows its options."""

    cachable = False

    def __init__(self, root: str, sizes: dict[str, int], options: Mapping[str, str] | None) -> None:
        from deltalake.fs import DeltaStorageHandler

        super().__init__()
        self._prefix = f"{unquote(root)}/"
        self._handler = DeltaStorageHandler(root, options, sizes)

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        name = path.removeprefix(self._prefix)
        with calling_deltalake(), self._handler.open_input_file(name) as file:
            return file.read_at(end - start, start)
