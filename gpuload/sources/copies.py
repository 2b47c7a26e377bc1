"""fsspec's caching file systems, which read remote files from local copies."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fsspec.implementations.cached import WholeFileCacheFileSystem

from ..errors import DataError
from ..formats.files import locked
from .remote import Remote, Version


class Cached(Remote):
    """``filecache::`` and its kin. What they wrap is asked about the files, and they are read."""

    def __init__(self, filesystem: Any, origin: Remote) -> None:
        super().__init__(filesystem)
        self._origin = origin
        self.has_folders = self._origin.has_folders
        self.lookups_at_once = self._origin.lookups_at_once
        self._copy_times: dict[str, int] = {}

    def name(self, path: str) -> str:
        return self._origin.name(path)

    def given(self, path: str) -> str:
        return self._origin.given(path)

    def address(self, path: str) -> None:
        return None

    def kind(self, path: str) -> str | None:
        return self._origin.kind(path)

    def glob(self, pattern: str) -> dict[str, bool]:
        return self._origin.glob(pattern)

    def walk(self, folder: str, hidden: Callable[[str], bool]) -> Iterator[str]:
        return self._origin.walk(folder, hidden)

    def _version(self, path: str) -> Version:
        return self._origin._version(path)

    def _info(self, path: str) -> Mapping[str, Any]:
        return self._origin._info(path)

    def url(self, path: str) -> str:
        return self._origin.url(path)

    def _fetch(self, path: str, start: int, stop: int) -> bytes:
        filesystem, given = self.filesystem, self.given(path)
        with ExitStack() as stack:
            # fsspec lets other threads and processes see a copy before it is whole.
            lock = locked(Path(filesystem.storage[-1], "gpuload.lock"), wait=True)
            stack.callback(lock.release)
            if not filesystem._check_file(given):
                filesystem.load_cache()  # Another process may have fetched it.
            file = stack.enter_context(filesystem.open(given, "rb"))
            if isinstance(filesystem, WholeFileCacheFileSystem):
                lock.release()
                self._check_copy(path, os.fstat(file.fileno()))
            else:
                self._unverified.add(path)
            file.seek(start)
            return file.read(stop - start)

    def _check_copy(self, path: str, status: os.stat_result) -> None:
        if self._copy_times.setdefault(path, status.st_mtime_ns) != status.st_mtime_ns:
            self._unverified.add(path)
        elif status.st_size != self.stamp(path)[0]:
            raise DataError(
                f"the cache in {self.filesystem.storage[-1]} holds another version of {path}, or "
                "a part of it; empty that folder"
            )
