"""Which files a user's paths mean, in which order, and with which hive keys."""

import glob
import posixpath
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from .. import threads
from . import logs
from .logs import above_keys
from .storage import RefusedError, Storage, missing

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
_DIGITS = re.compile(r"([0-9]+)")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


class Found(NamedTuple):
    path: str
    name: str  # Relative to the dataset, so that it survives a move.
    keys: dict[str, str | None]
    former_name: str = ""  # Format 1 kept a URL's query in the name. Never show or store this.

    def __repr__(self) -> str:
        return f"Found({self.path!r})"


def discover(storage: Storage, paths: Sequence[str]) -> list[Found]:
    """A single path gives the hive keys below it; several paths, and globs, also those above."""
    distinct = list(dict.fromkeys(paths))
    meanings = threads.parallel(lambda p: _meaning(storage, p), distinct, storage.lookups_at_once)
    meant = dict(zip(distinct, meanings, strict=True))
    _warn_of_overlaps({path: files for path, (_, files) in meant.items()})
    logs.warn_of_dead_files(storage, [path for path in distinct if meant[path][1] == [path]])

    files, roots, given_roots = [], [], []
    for path in paths:
        root, members = meant[path]
        given_root = posixpath.dirname(storage.given(path)) if members == [path] else root
        if len(paths) > 1:
            root, given_root = above_keys(root), above_keys(given_root)
        files += sorted(members, key=lambda file: natural(file[len(root) :]))
        roots += [root] * len(members)
        given_roots += [given_root] * len(members)
    names = _relative(files, roots)
    former_names = _relative(list(map(storage.given, files)), given_roots)
    return [
        Found(file, name, _keys(file[len(root) :]), former)
        for file, root, name, former in zip(files, roots, names, former_names, strict=True)
    ]


def _meaning(storage: Storage, path: str) -> tuple[str, list[str]]:
    """The folder in which a path's hive keys begin, and its files."""
    kind = _kind(storage, path)
    if kind == "file":
        if path.endswith(".metadata.json"):
            logs.refuse_among(storage, [path], "")
        return posixpath.dirname(path), [path]
    if kind == "directory":
        logs.refuse_around(storage, [path])
        root, files = path, _in_folder(storage, path)
    elif _MAGIC.search(path):
        root = _literal_folder(storage, path)
        root, files = above_keys(root), _matching(storage, root, path[len(root) :])
    else:
        raise missing(path)
    if not files:
        raise FileNotFoundError(f"there are no Parquet files at {path}; check the path")
    return root, files


def _kind(storage: Storage, path: str) -> str | None:
    """Storage may refuse to say that a pattern does not exist, and yet list what it matches."""
    try:
        return storage.kind(path)
    except RefusedError:
        if _MAGIC.search(path):
            return None
        raise


def _relative(files: list[str], roots: list[str]) -> list[str]:
    common = posixpath.commonprefix([f"{root}/" for root in roots]).rfind("/")
    return [file[max(common, 0) :].lstrip("/") for file in files]


def _warn_of_overlaps(members: dict[str, list[str]]) -> None:
    """The same path twice is a way to oversample. Two that share files are likely a mistake."""
    first_with: dict[str, str] = {}
    for path, files in members.items():
        for file in files:
            if (earlier := first_with.setdefault(file, path)) != path:
                warnings.warn(
                    f"{earlier} and {path} overlap, so the rows of {file} come more than once; "
                    "list each file once, or write the very same path again to repeat it",
                    stacklevel=2,
                )
                return


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _in_folder(storage: Storage, folder: str) -> list[str]:
    files = list(storage.walk(folder, lambda name: _hidden(name) and name not in logs.FOLDERS))
    logs.refuse_among(storage, files, folder)
    return list(filter(_may_be_parquet, files))


def _may_be_parquet(path: str) -> bool:
    return path.endswith(".parquet") or not _OTHER_FORMATS.search(path, path.rfind("/"))


def _literal_folder(storage: Storage, pattern: str) -> str:
    """The folder in which a glob begins. One that exists is no pattern, whatever its name."""
    folder = posixpath.dirname(pattern)
    while _MAGIC.search(folder) and _kind(storage, folder) is None:
        folder = posixpath.dirname(folder)
    return folder


def _matching(storage: Storage, root: str, pattern: str) -> list[str]:
    matches = {
        path: is_folder
        for path, is_folder in storage.glob(glob.escape(root) + pattern).items()
        if not any(map(_hidden, path[len(root) :].strip("/").split("/")))
    }
    folders = [path for path, is_folder in matches.items() if is_folder]
    files = [path for path, is_folder in matches.items() if not is_folder and _may_be_parquet(path)]
    logs.refuse_around(storage, [root, *folders, *map(posixpath.dirname, files)])
    for inside in threads.parallel(
        lambda folder: _in_folder(storage, folder), folders, storage.lookups_at_once
    ):
        files += inside
    return list(dict.fromkeys(files))


def natural(path: str) -> tuple[list[str | int], str]:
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
