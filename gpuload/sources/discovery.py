"""Which files a user's paths mean, in which order, and with which hive keys."""

import glob
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from ..errors import DataError
from .storage import Storage

# Hive's files have no extension, so it is the other formats that are listed.
_EXTENSIONS = """
    arrow avro bak bin bmp bz2 cfg crc csv db duckdb dvc feather flac gif h5 hdf5 htm html ini ipc
    ipynb jpeg jpg js json jsonl lock log md md5 mp3 mp4 ndjson npy npz ogg onnx orc pdf pickle pkl
    png pt pth py pyc rst safetensors sh sha1 sha256 sql sqlite svg tar tfrecord tgz tif tiff tmp
    toml tsv txt wav webp xls xlsx xml yaml yml zip
"""
_OTHER_FORMATS = re.compile(
    rf"(\.({'|'.join(_EXTENSIONS.split())})(\.(gz|xz|zst))?|/(LICEN[CS]E|README|NOTICE|Makefile)"
    r"|_\$folder\$)$",
    re.IGNORECASE,
)
_MAGIC = re.compile(r"[*?[]")
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_LOG_ENTRY = re.compile(r"/(_delta_log|\.hoodie)/|/metadata/[^/]*\.metadata\.json(\.gz)?$")
_DIGITS = re.compile(r"([0-9]+)")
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
        elif _MAGIC.search(path):
            root = _literal_folder(storage, path)
            files = _matching(storage, root, path[len(root) :])
        else:
            raise FileNotFoundError(f"there is no file or folder {path}; check the path")
        if not files:
            raise FileNotFoundError(f"there are no Parquet files at {path}; check the path")
        if kind is None or len(paths) > 1:
            root = _above_keys(root)
        found += [
            (file, root) for file in sorted(files, key=lambda file: _natural(file[len(root) :]))
        ]
    common = posixpath.commonprefix([f"{root}/" for _, root in found]).rfind("/")
    return [Found(p, p[max(common, 0) :].lstrip("/"), _keys(p[len(root) :])) for p, root in found]


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _in_folder(storage: Storage, folder: str) -> list[str]:
    _refuse_tables(storage, folder)
    files = list(storage.walk(folder, lambda name: _hidden(name) and name not in _TABLE_LOGS))
    for path in files:
        if entry := _LOG_ENTRY.search(path, len(folder)):
            raise _table_error(path[: entry.start()], _TABLE_LOGS.get(entry[1], "Iceberg"))
    return list(filter(_may_be_parquet, files))


def _may_be_parquet(path: str) -> bool:
    return path.endswith(".parquet") or not _OTHER_FORMATS.search(path, path.rfind("/"))


def _literal_folder(storage: Storage, pattern: str) -> str:
    """The folder in which a glob begins. One that exists is no pattern, whatever its name."""
    folder = posixpath.dirname(pattern)
    while _MAGIC.search(folder) and storage.kind(folder) is None:
        folder = posixpath.dirname(folder)
    return folder


def _matching(storage: Storage, root: str, pattern: str) -> list[str]:
    files, folders = [], {_above_keys(root)}
    for path, is_folder in storage.glob(glob.escape(root) + pattern).items():
        if any(map(_hidden, path[len(root) :].strip("/").split("/"))):
            continue
        if is_folder:
            files += _in_folder(storage, path)
        elif _may_be_parquet(path):
            files.append(path)
            folders.add(_above_keys(posixpath.dirname(path)))
    for folder in sorted(folders):
        _refuse_tables(storage, folder)
    return list(dict.fromkeys(files))


def _refuse_tables(storage: Storage, folder: str) -> None:
    """Look for a table's log in this folder, or in the one whose partition it is."""
    table = _above_keys(folder)
    for log, format in _TABLE_LOGS.items():
        if storage.kind(f"{table}/{log}"):
            raise _table_error(table, format)
    table = table.removesuffix("/data")
    metadata = f"{table}/metadata"
    logs = storage.walk(metadata, _hidden) if storage.kind(metadata) == "directory" else ()
    if any(map(_LOG_ENTRY.search, logs)):
        raise _table_error(table, "Iceberg")


def _table_error(path: str, format: str) -> DataError:
    return DataError(
        f"{path} holds a table of {format}, whose files still hold deleted and replaced rows. "
        "Read it with that format's library, and pass the result to from_frame or "
        "write plain Parquet"
    )


def _above_keys(folder: str) -> str:
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def _natural(path: str) -> tuple[list[str | int], str]:
    parts = _DIGITS.split(path.replace("/", "\0"))
    parts[1::2] = map(int, parts[1::2])
    return parts, path


def _keys(relative: str) -> dict[str, str | None]:
    if "=" not in relative:
        return {}
    pairs = (name.partition("=") for name in relative.split("/")[:-1])
    return {
        unquote(key): None if value == _NULL_KEY else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }
