"""The index on disk: row counts, lengths and series, which spare a pass over the data."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..devices import Host
from ..progress import bar
from .files import locked, publish
from .identity import call, digest

T = TypeVar("T")

VERSION = 1


def folder() -> Path:
    if not (root := os.environ.get("GPULOAD_CACHE_DIR")):
        import platformdirs

        root = platformdirs.user_cache_dir("gpuload")
    return Path(root) / f"index-v{VERSION}"


def series_name(columns: Sequence[str], keys: int, gap: object) -> str:
    """Series that were filed as ``series(...)`` may be wrong, and are never looked up."""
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
    try:
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
    except (OSError, ValueError, EOFError):
        return None


def _store(paths: list[Path], arrays: list[Host]) -> None:
    for path, array in zip(paths, arrays, strict=True):
        try:
            publish(path, lambda file, array=array: np.save(file, array))  # type: ignore[misc]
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
