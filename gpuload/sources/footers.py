"""A Parquet file as its footer describes it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .. import threads
from ..errors import DataError, Error
from ..formats.identity import digest
from . import chunks
from .discovery import Found
from .layout import ARROW_TYPES, Layout
from .storage import Stamp, Storage

_FOOTERS_AT_ONCE = 32
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True, eq=False)
class File:
    storage: Storage
    found: Found
    stamp: Stamp
    footer_digest: str
    metadata: Any
    layout: Layout
    _sound: set[int] = field(default_factory=set)  # Leaves whose chunks Arrow has accepted.

    @property
    def path(self) -> str:
        return self.found.path

    def row_counts(self) -> list[int]:
        """Per row group. Some writers leave the footer's total at 0."""
        metadata = self.metadata
        counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        if min(counts, default=0) < 0 or metadata.num_rows not in (0, sum(counts)):
            raise _damaged(self.path, "the row counts in its footer do not add up")
        return counts

    def chunks(self, group: int, names: Iterable[str]) -> list[Any]:
        """The footer's entries for these columns of a row group. Get them in no other way."""
        numbers = [self.layout.leaves[name].number for name in names]
        if not self._sound.issuperset(numbers):
            with blaming(self.path):
                chunks.check(self.metadata, self.stamp[0], numbers)
            self._sound.update(numbers)
        return list(map(self.metadata.row_group(group).column, numbers))

    def check_unchanged(self) -> None:
        try:
            same = self.storage.stamp(self.path, fresh=True) == self.stamp
        except FileNotFoundError:
            raise DataError(f"{self.path} was deleted after the dataset was opened") from None
        if not same:
            raise DataError(
                f"{self.path} was changed after the dataset was opened; call read_parquet again"
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame this file for what goes wrong, and make sure that it was still the same file."""
        with blaming(self.path):
            try:
                yield
            except Exception:
                self.check_unchanged()
                raise
            self.check_unchanged()


@contextmanager
def blaming(path: str, *innocent: type[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Every decoder and storage library has its own.
        if isinstance(error, (Error, MemoryError, *innocent)):
            raise
        if "decrypt" in str(error).replace(path, "").lower():
            raise _encrypted(path) from error
        raise _damaged(path, str(error).strip()) from error


def _damaged(path: str, reason: str) -> DataError:
    return DataError(
        f"{path} cannot be read: {reason}. If it is damaged, replace it or leave it out"
    )


def _encrypted(path: str) -> DataError:
    return DataError(f"{path} is encrypted; write a decrypted copy with pyarrow, and read that")


def open_files(storage: Storage, found: Sequence[Found]) -> list[File]:
    """Read the footers. Files of no bytes and no extension, which Hive leaves, are passed over."""
    recent: list[Layout] = []

    def open_file(each: Found) -> File | None:
        with blaming(each.path):
            stamp = storage.stamp(each.path)
            if not stamp[0] and "." not in each.path.rpartition("/")[2]:
                return None
            footer = _footer(storage, each.path, stamp[0])
            metadata = _parse(footer)
            layout = next((known for known in recent[:4] if known.describes(metadata)), None)
            if layout is None:
                recent.insert(0, layout := Layout(metadata))
            return File(storage, each, stamp, digest(footer), metadata, layout)

    files = threads.parallel(open_file, found, _FOOTERS_AT_ONCE if storage.remote else 1)
    return [file for file in files if file is not None]


def _parse(footer: bytes) -> Any:
    reader = pq.ParquetReader()
    try:
        reader.open(pa.BufferReader(footer))
    except pa.ArrowNotImplementedError:
        # One type that Arrow lacks, such as Polars' Int128, must not cost the other columns.
        reader.open(pa.BufferReader(footer.replace(ARROW_TYPES, ARROW_TYPES.lower())))
    return reader.metadata


def _footer(storage: Storage, path: str, size: int) -> bytes:
    # A request costs more than bytes do on a disk; remotely, the bytes might be unwanted columns.
    tail = storage.read(path, max(size - (8 if storage.remote else 8192), 0), size) if size else b""
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if tail.endswith(b"PAR1") and length + 4 <= size:
        return tail[-length:] if length <= len(tail) else storage.read(path, size - length, size)
    if tail.endswith(b"PARE"):
        raise _encrypted(path)
    head = storage.read(path, 0, min(size, len(_LFS_POINTER))) if size else b""
    if head == _LFS_POINTER:
        raise DataError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull`")
    if b"PAR1".startswith(head[:4]):
        raise DataError(f"{path} is truncated, or is still being written; copy or write it again")
    raise DataError(f"{path} is not a Parquet file; convert it, or leave it out with a glob")
