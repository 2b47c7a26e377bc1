"""Decoding Parquet on the host, with Arrow."""

from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from .. import threads
from ..columns.block import Block, chunk_leaves
from ..columns.column import Column, levels
from ..devices import CPU
from ..errors import DataError
from ..schema import Field
from .footers import File
from .row_groups import Rows
from .shelf import Shelf
from .storage import Range

_STREAM_BUFFER = {False: 1 << 20, True: 4 << 20}  # Per column, on a disk and on remote storage.
_BATCHES_PER_PART = 8
_GROUPS_FETCHED_AT_ONCE = 16
_MAX_MILLISECONDS = (2**63 - 1) // 10**6  # That fit an int64 as nanoseconds.


class ArrowReader:
    """Keeps its place in a large row group from one read to the next."""

    def __init__(self) -> None:
        self._cursors: deque[_Cursor] = deque(maxlen=1)

    def close(self) -> None:
        self._cursors.clear()

    def read(self, parts: Sequence[Rows], fields: Mapping[str, Field]) -> list[list[Block]]:
        """Decode each part to one or more blocks, a row group to a thread."""
        shelf, numbers = Shelf(parts, fields), range(len(parts))
        tasks = [list(same) for _, same in groupby(numbers, lambda number: parts[number][:2])]
        remote = parts[0].file.storage.remote
        width = max(threads.width(), _GROUPS_FETCHED_AT_ONCE) if remote else threads.width()
        by_column = len(tasks) < width and not remote

        def decode(task: list[int]) -> list[list[Block]]:
            return [shelf.put(n, self._read(parts[n], tuple(fields), by_column)) for n in task]

        decoded = [blocks for task in threads.parallel(decode, tasks, width) for blocks in task]
        files = list(dict.fromkeys(part.file for part in parts))
        threads.parallel(File.check_unchanged, files, width if remote else 1)
        return decoded

    def _read(self, rows: Rows, names: tuple[str, ...], by_column: bool) -> list[Block]:
        file, group, start, stop, _ = rows
        names = tuple(name for name in names if name in file.layout.leaves)
        if not names or start == stop:
            return [Block(CPU, {}, stop - start)]
        with file.reading():
            if stop - start == rows.group_rows:
                with closing(_decode(file, group, names, None, by_column)) as blocks:
                    return _Cursor((file, group, names), blocks).read(start, stop)
            cursor = self._resume((file, group, names), start)
            if cursor is None:
                size = max(stop - start, rows.group_rows // 64) // _BATCHES_PER_PART + 1
                cursor = _Cursor((file, group, names), _decode(file, group, names, size, by_column))
            decoded = cursor.read(start, stop)
            if stop < rows.group_rows:
                self._cursors.append(cursor)
            return decoded

    def _resume(self, key: Any, start: int) -> "_Cursor | None":
        try:
            cursor = self._cursors.pop()
        except IndexError:
            return None
        if cursor.key == key and cursor.first <= start:
            return cursor
        self._cursors.append(cursor)
        return None


class _Cursor:
    """A stream of a row group's batches. It holds those of the latest read, as windows overlap."""

    def __init__(self, key: Any, batches: Generator[Block, None, None]) -> None:
        self.key, self._batches = key, batches
        self.first = self._end = 0
        self._held: deque[Block] = deque()

    def read(self, start: int, stop: int) -> list[Block]:
        while True:
            while self._held and self.first + self._held[0].rows <= start:
                self.first += self._held.popleft().rows
            if self._end >= stop:
                break
            threads.checkpoint()
            if (batch := next(self._batches, None)) is None:
                raise ValueError("a row group has fewer rows than its footer says")
            self._held.append(batch)
            self._end += batch.rows
        found, first = [], self.first
        for batch in self._held:
            if first < stop:
                found.append(batch.slice(max(start - first, 0), min(stop - first, batch.rows)))
            first += batch.rows
        return found


def _decode(
    file: File, group: int, names: Sequence[str], batch_rows: int | None, by_column: bool
) -> Generator[Block, None, None]:
    leaves = file.layout.leaves
    names = sorted(names, key=lambda name: leaves[name].number)
    int96 = [name for name in names if leaves[name].int96]

    def ahead() -> list[Range]:
        return [] if batch_rows else list(map(_byte_range, file.chunks(group, names)))

    def tables(source: Any, names: Sequence[str], unit: str) -> Any:
        reader, numbers = pq.ParquetReader(), [leaves[name].number for name in names]
        reader.open(
            source,
            metadata=file.metadata,
            buffer_size=_STREAM_BUFFER[file.storage.remote] if batch_rows else 0,
            pre_buffer=False,
            coerce_int96_timestamp_unit=unit,
            page_checksum_verification=True,
        )
        if batch_rows:
            yield from reader.iter_batches(batch_rows, [group], numbers, use_threads=by_column)
        else:
            yield reader.read_row_group(group, numbers, use_threads=by_column)

    with file.storage.open(file.path, file.stamp[0], ahead) as source:
        coarse = tables(source, int96, "ms")
        for table in tables(source, names, "ns"):
            if int96:  # Arrow wraps the nanoseconds that do not fit, without a word.
                for name, column in _columns(file, int96, next(coarse)).items():
                    _check_int96(file, name, column)
            yield Block(CPU, _columns(file, names, table), table.num_rows)


def _columns(file: File, names: Sequence[str], table: Any) -> dict[str, Column]:
    try:
        leaves = [leaf for array in table.columns for leaf in chunk_leaves(array)]
    except DataError as error:
        raise DataError(f"{file.path} cannot be read: {error}") from None
    if any(len(leaf) != table.num_rows for leaf in leaves):
        raise ValueError("its columns differ in length")
    return dict(zip(names, leaves, strict=True))


def _check_int96(file: File, name: str, column: Column) -> None:
    values = levels(column)[1]
    milliseconds = values.data if values.valid is None else values.data[values.valid]
    outside = milliseconds[
        (milliseconds >= _MAX_MILLISECONDS) | (milliseconds < -_MAX_MILLISECONDS)
    ]
    if len(outside):
        time = np.datetime64(int(outside[0]), "ms")
        raise DataError(
            f"column {name!r} of {file.path} holds the INT96 time {time}, "
            "outside the years 1677 to 2262 that nanoseconds cover; leave the column out, or "
            "write it as microseconds"
        )


def _byte_range(chunk: Any) -> Range:
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    return start, start + chunk.total_compressed_size
