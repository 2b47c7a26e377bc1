"""A footer's entries for column chunks.

pyarrow's accessors end the process on an entry that is encrypted or damaged, where its reader
raises an error. So the reader is shown the entries first.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


class _Accepted(Exception):
    """The reader has planned all its reads, and begins the first."""


class _Hollow(io.RawIOBase):
    """A file with a size and no bytes."""

    def __init__(self, size: int) -> None:
        self._size = size

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._size

    def read(self, size: int = -1) -> bytes:
        raise _Accepted


def check(metadata: Any, size: int, leaves: Sequence[int]) -> None:
    """Raise Arrow's error, if it has one, about these leaves' entries in any row group."""
    groups = [g for g in range(metadata.num_row_groups) if metadata.row_group(g).num_rows]
    reader = pq.ParquetReader()
    reader.open(pa.PythonFile(_Hollow(size), "r"), metadata=metadata, pre_buffer=True)
    with suppress(_Accepted):
        reader.read_row_groups(groups, leaves, use_threads=False)


def statistics(chunk: Any, physical_type: str) -> Any:
    """A chunk's statistics, if they have bounds. The schema gives the type."""
    found = chunk.statistics if chunk.physical_type == physical_type else None
    return found if found is not None and found.has_min_max else None
