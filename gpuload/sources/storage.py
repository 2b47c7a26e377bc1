"""Where files live: on a local disk, or behind fsspec."""

import glob
import io
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from .. import threads
from ..errors import DataError

Range = tuple[int, int]
Stamp = tuple[int, str]  # A file's size, and something that changes when it is rewritten.

_REQUESTS_AT_ONCE = 8
_REQUEST_BYTES = 16 << 20  # One connection is slow, so larger ranges are shared among several.
_VERSION_KEYS = "ETag", "etag", "generation", "blob_id", "mtime", "last_modified", "created"


class Storage(ABC):
    """Paths are absolute, with forward slashes and no protocol."""

    remote: bool

    @abstractmethod
    def kind(self, path: str) -> str | None:
        """``"file"``, ``"directory"``, or None if there is nothing."""

    @abstractmethod
    def glob(self, pattern: str) -> dict[str, bool]:
        """Each match, and whether it is a folder."""

    @abstractmethod
    def walk(self, folder: str, hidden: Callable[[str], bool]) -> Iterator[str]:
        """The files beneath a folder, leaving out what has a hidden name."""

    @abstractmethod
    def stamp(self, path: str, *, fresh: bool = False) -> Stamp: ...

    @abstractmethod
    def read(self, path: str, start: int, stop: int) -> bytes: ...

    @abstractmethod
    def open(self, path: str, size: int, ahead: Callable[[], Sequence[Range]]) -> Any:
        """Open a file for Arrow. ``ahead`` gives the ranges that are worth fetching at once."""


class Local(Storage):
    remote = False

    def kind(self, path: str) -> str | None:
        return "directory" if os.path.isdir(path) else "file" if os.path.lexists(path) else None

    def glob(self, pattern: str) -> dict[str, bool]:
        return {p.rstrip("/"): os.path.isdir(p) for p in glob.iglob(pattern, recursive=True)}

    def walk(self, folder: str, hidden: Callable[[str], bool]) -> Iterator[str]:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not hidden(entry.name)]
        for entry in entries:
            yield from self.walk(entry.path, hidden) if entry.is_dir() else [entry.path]

    def stamp(self, path: str, *, fresh: bool = False) -> Stamp:
        status = os.stat(path)
        return status.st_size, str(status.st_mtime_ns)

    def read(self, path: str, start: int, stop: int) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.pread(descriptor, stop - start, start)
        finally:
            os.close(descriptor)

    def open(self, path: str, size: int, ahead: Callable[[], Sequence[Range]]) -> Any:
        return pa.OSFile(os.fsencode(path))  # A mapped file that shrinks would kill the process.


class Remote(Storage):
    """Retries are left to the file system's own library."""

    remote = True

    def __init__(self, filesystem: Any) -> None:
        self.filesystem = filesystem

    @contextmanager
    def _asking(self, path: str) -> Iterator[Any]:
        """Tell a failure of the storage from damage to a file."""
        try:
            yield self.filesystem
        except (FileNotFoundError, MemoryError):
            raise
        except Exception as error:  # Every storage library has its own.
            raise DataError(
                f"{self.filesystem.unstrip_protocol(path)} cannot be fetched: {error!r}; "
                "check the connection and the credentials"
            ) from error

    def kind(self, path: str) -> str | None:
        with suppress(FileNotFoundError), self._asking(path) as filesystem:
            filesystem.invalidate_cache()
            return "directory" if filesystem.info(path)["type"] == "directory" else "file"
        return None

    def glob(self, pattern: str) -> dict[str, bool]:
        with self._asking(pattern) as filesystem:
            matches = filesystem.glob(pattern, detail=True)
        return {path.rstrip("/"): info["type"] == "directory" for path, info in matches.items()}

    def walk(self, folder: str, hidden: Callable[[str], bool]) -> Iterator[str]:
        with self._asking(folder) as filesystem:
            paths = filesystem.find(folder)
        for path in paths:
            names = posixpath.relpath(path, folder).split("/")
            if not path.endswith("/") and not any(map(hidden, names)):
                yield path

    def stamp(self, path: str, *, fresh: bool = False) -> Stamp:
        with self._asking(path) as filesystem:
            if fresh:
                filesystem.invalidate_cache(path)
            info = filesystem.info(path)
        return info["size"], next((str(info[key]) for key in _VERSION_KEYS if key in info), "")

    def read(self, path: str, start: int, stop: int) -> bytes:
        with self._asking(path) as filesystem:
            data = filesystem.cat_file(path, start=start, end=stop)
            if len(data) != stop - start:
                raise OSError(f"asked for {stop - start} bytes and got {len(data)}")
        return data

    def open(self, path: str, size: int, ahead: Callable[[], Sequence[Range]]) -> Any:
        fetched = _Fetched(self, path, size, self.read_all(path, _joined(ahead(), size)))
        return pa.PythonFile(fetched, "r")

    def read_all(self, path: str, ranges: Sequence[Range]) -> dict[Range, memoryview]:
        """Fetch ranges concurrently."""
        parts = {(start, stop): memoryview(bytearray(stop - start)) for start, stop in ranges}

        def fetch(request: tuple[Range, int]) -> None:
            (start, stop), first = request
            last = min(first + _REQUEST_BYTES, stop)
            parts[start, stop][first - start : last - start] = self.read(path, first, last)

        requests = [(part, first) for part in parts for first in range(*part, _REQUEST_BYTES)]
        threads.parallel(fetch, requests, _REQUESTS_AT_ONCE)
        return parts


def _joined(ranges: Sequence[Range], size: int) -> list[Range]:
    """Join the ranges that touch, and leave out what a damaged footer puts outside the file."""
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        if 0 <= start < stop <= size:
            if joined and start <= joined[-1][1]:
                start, stop = joined[-1][0], max(stop, joined.pop()[1])
            joined.append((start, stop))
    return joined


class _Fetched(io.RawIOBase):
    """A remote file, of which some ranges are at hand and the rest is fetched on demand."""

    def __init__(
        self, storage: Remote, path: str, size: int, parts: dict[Range, memoryview]
    ) -> None:
        self._storage, self._path, self._size, self._parts = storage, path, size, parts
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> Any:
        start = self._position
        stop = self._position = self._size if size < 0 else min(start + size, self._size)
        for (first, last), data in self._parts.items():
            if first <= start and stop <= last:
                return data[start - first : stop - first]
        return (
            self._storage.read_all(self._path, [(start, stop)])[start, stop]
            if start < stop
            else b""
        )


def locate(paths: Sequence[str], filesystem: Any, options: Any) -> tuple[Storage, list[str]]:
    """Find the one storage that holds these paths or URLs, and their names in it."""
    if filesystem is None and not any("://" in path for path in paths):
        return Local(), [os.path.abspath(os.path.expanduser(path)) for path in paths]
    import fsspec
    from fsspec.implementations.arrow import ArrowFSWrapper
    from fsspec.implementations.local import LocalFileSystem

    if filesystem is None:
        found = [fsspec.url_to_fs(path, **options or {}) for path in paths]
        if any(each != found[0][0] for each, _ in found):
            raise ValueError("all paths must be on one file system; read each and mix them")
        filesystem, names = found[0][0], [name for _, name in found]
    elif options:
        raise ValueError("pass filesystem or storage_options, not both")
    else:
        if not isinstance(filesystem, fsspec.AbstractFileSystem):
            filesystem = ArrowFSWrapper(filesystem)
        names = [filesystem._strip_protocol(path) for path in paths]
    storage = Local() if type(filesystem) is LocalFileSystem else Remote(filesystem)
    return storage, [name.rstrip("/") or "/" for name in names]
