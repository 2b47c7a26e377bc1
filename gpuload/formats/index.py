"""The index on disk: row counts, lengths and series, which spare a pass over the data."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..devices import Host
from ..progress import bar
from .checksums import checksums
from .files import locked, publish
from .identity import call, digest

T = TypeVar("T")

VERSION = 2
_SEAL_BYTES = 32


def folder() -> Path:
    if not (root := os.environ.get("GPULOAD_CACHE_DIR")):
        import platformdirs

        root = platformdirs.user_cache_dir("gpuload")
    return Path(root) / f"index-v{VERSION}"


def series_name(columns: Sequence[str], keys: int, gap: object) -> str:
    """The name of an entry. The 2 hides those of the first release, which could join series."""
    return call("series 2", columns, keys, gap)


def fetch(key: str | None, names: Sequence[str], build: Callable[[], list[Host]]) -> list[Host]:
    """Load an array for each name, or else build and store them. One process builds; others wait.

    Without a key, nothing is stored.
    """
    if key is None:
        return build()
    paths = [folder() / f"{digest(key, name)}.npy" for name in names]
    if (arrays := _load(paths)) is not None:
        return arrays
    try:
        folder().mkdir(parents=True, exist_ok=True)
        lock = locked(folder() / f"{key}.lock", wait=True)
    except OSError as error:
        _warn(error)
        return build()
    try:
        if (arrays := _load(paths)) is None:
            arrays = build()
            _store(paths, arrays)
        return arrays
    finally:
        lock.release()


def _load(paths: list[Path]) -> list[Host] | None:
    """The arrays, if all are there and sound. Format 1 has the same names, and no seals."""
    arrays = []
    for path in paths:
        with suppress(Exception):  # NumPy parses a damaged header of format 1 as Python.
            if not path.exists():
                path = folder().with_name("index-v1") / path.name
            elif not _is_sound(path):
                return None
            arrays.append(np.asarray(np.load(path, mmap_mode="r")))
    return arrays if len(arrays) == len(paths) else None


def _is_sound(path: Path) -> bool:
    stored = np.memmap(path, mode="r")
    return stored[-_SEAL_BYTES:].tobytes() == _seal(path, stored[:-_SEAL_BYTES])


def _seal(path: Path, stored: Any) -> bytes:
    return digest(path.name, *checksums(stored)).encode()


def _store(paths: list[Path], arrays: list[Host]) -> None:
    def write(path: Path, array: Host, file: Any) -> None:
        np.save(file, array)
        file.flush()
        file.write(_seal(path, np.memmap(file.name, mode="r")))

    for path, array in zip(paths, arrays, strict=True):
        try:
            publish(path, partial(write, path, array))
        except OSError as error:
            _warn(error)
            return


def _warn(error: OSError) -> None:
    warnings.warn(
        f"the index cannot be kept in {folder()} ({error}), so every run builds it anew; "
        "set GPULOAD_CACHE_DIR to a writable folder",
        stacklevel=2,
    )


def with_progress(items: Iterable[T]) -> Iterator[T]:
    """Show a bar for a build that takes long enough to be noticed."""
    return bar(items, desc="gpuload: indexing", unit="block", delay=1, leave=False)
