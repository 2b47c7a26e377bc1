"""The logs of Delta, Iceberg and Hudi tables, whose files must not be read as plain Parquet."""

import importlib.util
import posixpath
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .. import threads
from ..errors import DataError
from .storage import FetchError, RefusedError, Storage

FOLDERS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_ENTRY = re.compile(r"/(_delta_log|\.hoodie)/|/metadata/[^/]*\.metadata\.json(\.gz)?$")
_NUMBER = re.compile("[0-9]+")
_MOST_ENTRIES_TO_COPY = 1000


class TableError(DataError):
    """A path is that of a table, or of a part of one."""

    delta_table: str | None = None  # The path or URL to give ``read_delta``.


def above_keys(folder: str) -> str:
    """The folder of which this one is a hive partition, or else itself."""
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def refuse_among(storage: Storage, files: Iterable[str], folder: str) -> None:
    """Raise if one of a folder's files belongs to a log."""
    if entries := [entry for path in files if (entry := _ENTRY.search(path, len(folder)))]:
        # Iceberg numbers its metadata files, and the last is usually the current one.
        entry = max(entries, key=lambda entry: [*map(int, _NUMBER.findall(entry[0])[:1])])
        table = entry.string[: entry.start()]
        if entry[1]:
            raise _refusal(storage, table, FOLDERS[entry[1]])
        raise _refusal(storage, table, "Iceberg", entry.string)


def refuse_around(storage: Storage, folders: Iterable[str]) -> None:
    """Raise if one of these folders is a table, or a partition of one."""

    def look(place: tuple[str, str]) -> None:
        table, log = place
        with suppress(RefusedError):  # Credentials are often limited to the given prefix.
            if log in FOLDERS and storage.kind(f"{table}/{log}"):
                raise _refusal(storage, table, FOLDERS[log])
            if log == "metadata" and storage.kind(f"{table}/{log}") == "directory":
                refuse_among(storage, storage.walk(f"{table}/{log}", lambda _: False), table)

    tables = sorted(set(map(above_keys, folders)))
    places = [(table, log) for table in tables for log in FOLDERS]
    places += [(table.removesuffix("/data"), "metadata") for table in tables]
    threads.parallel(look, places, storage.lookups_at_once)


def _refusal(storage: Storage, table: str, format: str, metadata: str = "") -> DataError:
    remedies = {
        "Delta Lake": f"Read it with `gl.read_delta({storage.url(table)!r})`",
        "Iceberg": f"Read it with `gl.read_iceberg({storage.url(metadata)!r})`, or pass that "
        "function the table from its catalog, which knows the current metadata file",
        "Hudi": "Read it with that format's library, and pass the result to from_frame or write "
        "plain Parquet",
    }
    error = TableError(
        f"{table} holds a table of {format}, whose files still hold deleted and replaced rows. "
        + remedies[format]
    )
    error.delta_table = storage.url(table) if format == "Delta Lake" else None
    return error


@contextmanager
def calling_deltalake() -> Iterator[None]:
    """Its Rust code panics in a forked process, with an exception that is no ``Exception``."""
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException" or "Forked process" not in str(error):
            raise
        raise DataError(
            "deltalake does not work in a process that was forked after its first use; call "
            "multiprocessing.set_start_method('spawn') when the program starts"
        ) from None


def warn_of_dead_files(storage: Storage, files: Sequence[str]) -> None:
    """Files that are named one by one are read as they are, but a Delta log may know better."""
    if not storage.has_folders or importlib.util.find_spec("deltalake") is None:
        return
    by_table: dict[str, list[str]] = {}
    for path in files:
        folder = above_keys(posixpath.dirname(path))
        by_table.setdefault(folder, []).append(path)
        if len(posixpath.basename(folder)) == 2:  # Column mapping makes up such folders.
            by_table.setdefault(posixpath.dirname(folder), []).append(path)

    def has_log(table: str) -> bool:
        with suppress(FetchError):
            return storage.kind(f"{table}/_delta_log") == "directory"
        return False

    found = threads.parallel(has_log, list(by_table), storage.lookups_at_once)
    for (table, paths), is_table in zip(by_table.items(), found, strict=True):
        if is_table and (dead := _dead(storage, table, paths)):
            warnings.warn(
                f"{len(dead)} of the listed files, such as {dead[0]}, hold rows that are not in "
                f"the latest version of the Delta table {table}; they are read all the same. "
                f"Use `gl.read_delta({storage.url(table)!r})` instead",
                stacklevel=2,
            )


def _dead(storage: Storage, table: str, paths: list[str]) -> list[str]:
    """The files that were removed or have deleted rows, or none if the log cannot be read."""
    with suppress(Exception), calling_deltalake(), _local_log(storage, table) as folder:
        import deltalake
        import pyarrow as pa

        actions: Any = pa.table(deltalake.DeltaTable(folder).get_add_actions())
        if "deletion_vector" in actions.column_names:
            actions = actions.filter(actions["deletion_vector"].is_null())
        whole = {f"{table}/{unquote(path)}" for path in actions["path"].to_pylist()}
        return [path for path in paths if path not in whole]
    return []


@contextmanager
def _local_log(storage: Storage, table: str) -> Iterator[str]:
    """A remote log is copied, since deltalake could not use the file system's credentials."""
    if not storage.remote:
        yield table
        return
    entries = list(storage.walk(f"{table}/_delta_log", lambda name: name.endswith(".crc")))
    if len(entries) > _MOST_ENTRIES_TO_COPY:
        raise OverflowError
    with tempfile.TemporaryDirectory() as folder:

        def copy(entry: str) -> None:
            target = Path(folder, posixpath.relpath(entry, table)).resolve()
            if target.is_relative_to(Path(folder).resolve()):  # An object's key may hold "..".
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(storage.read(entry, 0, storage.stamp(entry)[0]))

        threads.parallel(copy, entries, storage.lookups_at_once)
        yield folder
