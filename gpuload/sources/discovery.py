"""Which files a user's paths mean, in which order, and with which hive keys."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from ..errors import DataError
from .storage import Storage

# Hive's files have no extension, so it is the other formats that are listed.
_OTHER_FORMATS = re.compile(
    r"\.(arrow|avro|bak|bin|bz2|cfg|crc|csv|db|duckdb|feather|h5|html?|ini|ipc|ipynb|jpe?g|jsonl?"
    r"|lock|log|md|md5|ndjson|np[yz]|orc|pdf|pickle|pkl|png|pt|py|rst|safetensors|sha256|sql"
    r"|sqlite|tar|tgz|tmp|toml|tsv|txt|xlsx?|xml|ya?ml|zip)(\.(gz|xz|zst))?$"
    r"|^(LICEN[CS]E|README|NOTICE)$|_\$folder\$$",
    re.IGNORECASE,
)
_MAGIC = re.compile(r"[*?[]")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_TABLE_MARKERS = {f"/{log}/": format for log, format in _TABLE_LOGS.items()}
_TABLE_MARKERS[".metadata.json"] = "Iceberg"
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


class Found(NamedTuple):
    path: str
    name: str  # Relative to the dataset, so that it survives a move.
    keys: dict[str, str | None]


def discover(storage: Storage, paths: Sequence[str]) -> list[Found]:
    """A single path gives the hive keys below it; several paths, and globs, also those above."""
    found: list[tuple[str, str]] = []
    for path in paths:
        kind = storage.kind(path)
        if kind == "file":
            root, files = posixpath.dirname(path), [path]
        elif kind == "directory":
            root, files = path, _in_folder(storage, path)
        elif magic := _MAGIC.search(path):
            root = posixpath.dirname(path[: magic.start()])
            files = _matching(storage, path, root)
        else:
            raise FileNotFoundError(f"there is no file or folder {path}; check the path")
        if not files:
            raise FileNotFoundError(f"there are no Parquet files at {path}; check the path")
        if kind is None or len(paths) > 1:
            root = _above_keys(root)
        found += [(file, root) for file in sorted(files, key=_natural)]
    common = posixpath.commonpath(list({root for _, root in found}))
    return [Found(p, p[len(common) :].lstrip("/"), _keys(p[len(root) :])) for p, root in found]


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _in_folder(storage: Storage, folder: str) -> list[str]:
    _refuse_tables(storage, folder)
    files = list(storage.walk(folder, lambda name: _hidden(name) and name not in _TABLE_LOGS))
    for path in files:
        for marker, format in _TABLE_MARKERS.items():
            if marker in path[len(folder) :]:
                raise _table_error(path, format)
    return [path for path in files if not _OTHER_FORMATS.search(posixpath.basename(path))]


def _matching(storage: Storage, pattern: str, root: str) -> list[str]:
    _refuse_tables(storage, root)
    files = []
    for path, is_folder in storage.glob(pattern).items():
        if any(map(_hidden, path[len(root) :].strip("/").split("/"))):
            continue
        if is_folder:
            files += _in_folder(storage, path)
        elif not _OTHER_FORMATS.search(posixpath.basename(path)):
            files.append(path)
    return list(dict.fromkeys(files))


def _refuse_tables(storage: Storage, folder: str) -> None:
    """Look for a table's log in this folder, or in the one whose partition it is."""
    table = _above_keys(folder)
    for log, format in _TABLE_LOGS.items():
        if storage.kind(f"{table}/{log}"):
            raise _table_error(table, format)
    metadata = f"{table.removesuffix('/data')}/metadata"
    logs = storage.walk(metadata, _hidden) if storage.kind(metadata) == "directory" else ()
    if any(path.endswith(".metadata.json") for path in logs):
        raise _table_error(table, "Iceberg")


def _table_error(path: str, format: str) -> DataError:
    return DataError(
        f"{path} belongs to a {format} table, whose files still hold deleted and replaced rows. "
        "Read it with that format's library, and pass the result to from_frame or "
        "write plain Parquet"
    )


def _above_keys(folder: str) -> str:
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def _natural(path: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.replace("/", "\0"))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path


def _keys(relative: str) -> dict[str, str | None]:
    if "=" not in relative:
        return {}
    pairs = (name.partition("=") for name in relative.split("/")[:-1])
    return {
        unquote(key): None if value == _NULL_KEY else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
