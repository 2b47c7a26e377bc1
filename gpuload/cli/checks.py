"""The file that ``doctor`` loads, its pipelines, and what plain loops say they must give."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..batches import Batches
from ..batching.layouts import Ragged
from ..dataset import Dataset
from ..inputs import read_parquet

_ROWS = 600
_SCALARS = "id", "small", "flag", "x", "station"

_Batch = dict[str, Any]
_Items = Iterator[tuple[Any, ...]]


@cache
def _sample() -> pa.Table:
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *random.integers(0, 40, _ROWS)], dtype=np.int32)
    tokens = random.integers(1, 50_000, offsets[-1], np.int32)
    columns = {
        "id": np.arange(_ROWS) + 2**53,
        "small": random.integers(-128, 128, _ROWS, np.int8),
        "flag": random.random(_ROWS) < 0.5,
        "x": random.random(_ROWS, np.float32),
        "station": [f"station {row // 70}" for row in range(_ROWS)],
        "holes": pa.array(np.arange(_ROWS), mask=random.random(_ROWS) < 0.2),
        "tokens": pa.ListArray.from_arrays(offsets, tokens),
    }
    return pa.table(columns)


def write_sample(folder: Path) -> Path:
    path = folder / "sample.parquet"
    codecs = {"tokens.list.element": "zstd", "id": "snappy", "x": "gzip"}
    pq.write_table(_sample(), path, row_group_size=50, compression=codecs)
    return path


class Check(NamedTuple):
    name: str
    pipeline: Callable[[Dataset], Batches]
    delivered: Callable[[_Batch], _Items]
    expected: Callable[[list[_Batch]], _Items]  # From the file's rows, in any order.

    def batches(self, path: Path) -> Batches:
        return self.pipeline(read_parquet(path, block_bytes=48 << 10))

    def fault(self, batches: Iterable[_Batch]) -> str | None:
        found = Counter(item for batch in batches for item in self.delivered(batch))
        same = found == Counter(self.expected(_sample().to_pylist()))
        return None if same else "the batches do not hold the file's values"


def _scalars(batch: _Batch) -> _Items:
    return zip(*(np.asarray(batch[name]).tolist() for name in (*_SCALARS, "holes")), strict=True)


def _scalars_of(rows: list[_Batch]) -> _Items:
    for row in rows:
        yield *(row[name] for name in _SCALARS), -1 if row["holes"] is None else row["holes"]


def _padded(batch: _Batch) -> _Items:
    for id, row, length in zip(batch["id"], batch["tokens"], batch["tokens_length"], strict=True):
        yield int(id), *row[:length].tolist(), *row[length:].nonzero()[0]


def _ragged(batch: _Batch) -> _Items:
    for id, (start, stop) in zip(batch["id"], pairwise(batch["tokens_offsets"]), strict=True):
        yield int(id), *batch["tokens"][start:stop].tolist()


def _lists_of(rows: list[_Batch]) -> _Items:
    return ((row["id"], *row["tokens"]) for row in rows)


def _windows(batch: _Batch) -> _Items:
    return ((key, *x.tolist()) for key, x in zip(batch["station"], batch["x"], strict=True))


def _windows_of(rows: list[_Batch]) -> _Items:
    for first in range(len(rows) - 7):
        if rows[first]["station"] == rows[first + 7]["station"]:
            yield rows[first]["station"], *(row["x"] for row in rows[first : first + 8])


def _segments(batch: _Batch) -> _Items:
    tokens, segments = batch["tokens"].ravel(), batch["segment_ids"].ravel()
    spans = pairwise(batch["cu_seqlens"])
    return (tuple(tokens[start:stop].tolist()) for start, stop in spans if segments[start])


CHECKS = (
    Check(
        "decode",
        lambda rows: rows.select(*_SCALARS, "holes").fill_null(holes=-1).batch(64),
        _scalars,
        _scalars_of,
    ),
    Check(
        "shuffle, bucket",
        lambda rows: rows.select("id", "tokens").shuffle().bucket("tokens", max_tokens=512),
        _padded,
        _lists_of,
    ),
    Check(
        "ragged",
        lambda rows: rows.select("id", "tokens").batch(64, layouts={"tokens": Ragged()}),
        _ragged,
        _lists_of,
    ),
    Check(
        "window",
        lambda rows: (
            rows.select("station", "x").window(8, 1, by="station", drop_remainder=True).batch(64)
        ),
        _windows,
        _windows_of,
    ),
    Check(
        "pack",
        lambda rows: rows.select("tokens").pack("tokens", 128).batch(8),
        _segments,
        lambda rows: (tuple(row["tokens"]) for row in rows if row["tokens"]),
    ),
)
