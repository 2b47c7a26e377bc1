"""The same jobs without gpuload, each a function from a workload and its folder to batches."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from .workloads import BATCH_ROWS, CHANNELS, SHIFT, WINDOW, Batch

_POOL = 6400  # Rows that are sorted by length together.


def files(folder: Path) -> list[str]:
    return sorted(map(str, folder.iterdir()))


def _open(path: str) -> Any:
    return pq.ParquetFile(path, memory_map=True, pre_buffer=False)


def bare_decode(name: str, folder: Path) -> Iterator[Any]:
    """pyarrow decodes a row group on each core, and nothing is done with it."""

    def decode(group: tuple[str, int]) -> Any:
        return _open(group[0]).read_row_group(group[1], use_threads=False)

    groups = [(path, g) for path in files(folder) for g in range(_open(path).num_row_groups)]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        yield from pool.map(decode, groups)


def plain_copy(nbytes: int) -> Callable[[], Iterator[Any]]:
    """Copy so many bytes on every core, between buffers that are warm and larger than the cache."""
    cores = pa.cpu_count()
    buffers = np.ones((cores, 2, min(nbytes, 256 << 20) // cores), np.uint8)

    def copy(pair: Any) -> None:
        source, target = pair
        for left in range(nbytes // cores, 0, -len(source)):
            np.copyto(target[:left], source[:left])

    def epoch() -> Iterator[Any]:
        with ThreadPoolExecutor(cores) as pool:
            yield from pool.map(copy, buffers)

    return epoch


def _plan(name: str, table: Any) -> list[Any]:
    """For each batch, its rows, or the first rows of its windows."""
    random, size, rows = np.random.default_rng(0), BATCH_ROWS[name], np.arange(len(table))
    if name == "series":
        series, time = (table[key].to_numpy() for key in ("series_id", "time"))
        whole = series[: 1 - WINDOW] == series[WINDOW - 1 :]
        rows = np.flatnonzero(whole & (time[: 1 - WINDOW] % SHIFT == 0))
    rows = random.permutation(rows)
    if name == "text":
        lengths = pc.list_value_length(table["tokens"]).to_numpy()
        for start in range(0, len(rows), _POOL):
            pool = rows[start : start + _POOL]
            pool[:] = pool[np.argsort(lengths[pool])]
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    return [batches[i] for i in random.permutation(len(batches))]


def _padded(rows: Any) -> dict[str, Any]:
    lists = rows["tokens"].combine_chunks()
    lengths = np.diff(lists.offsets.to_numpy())
    tokens = np.zeros((len(lengths), lengths.max()), np.int32)
    tokens[lengths[:, None] > np.arange(tokens.shape[1], dtype=np.int32)] = lists.flatten()
    scalars = {key: rows[key].to_numpy() for key in ("id", "label")}
    return scalars | {"tokens": tokens, "lengths": lengths}


def _arrays(table: Any) -> dict[str, Any]:
    arrays = {key: table[key].to_numpy() for key in table.column_names}
    if CHANNELS[0] in arrays:
        arrays["values"] = np.column_stack([arrays.pop(key) for key in CHANNELS])
    return arrays


def _to_torch(arrays: Batch) -> Batch:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def numpy_batches(name: str, table: Any) -> Iterator[Batch]:
    """A vectorised loop over a table in memory."""
    if name == "text":
        table = table.combine_chunks()
        yield from (_to_torch(_padded(table.take(rows))) for rows in _plan(name, table))
    elif name == "tabular":
        order, keys = np.random.default_rng(0).permutation(len(table)), table.column_names
        columns = (torch.from_numpy(table[key].to_numpy().take(order)) for key in keys)
        for parts in zip(*[column.split(BATCH_ROWS[name]) for column in columns], strict=True):
            yield dict(zip(keys, parts, strict=True))
    else:
        arrays = _arrays(table)
        windows = np.lib.stride_tricks.sliding_window_view(arrays["values"], WINDOW, axis=0)
        arrays["values"] = windows.swapaxes(1, 2)
        for rows in _plan(name, table):
            yield _to_torch({key: array[rows] for key, array in arrays.items()})


def numpy_stream(name: str, folder: Path) -> Iterator[Batch]:
    """That loop over one file after another, while a thread reads the next."""
    paths = np.random.default_rng(0).permutation(files(folder)).tolist()
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(_open(paths.pop()).read)
        while coming:
            table, coming = coming.result(), paths and pool.submit(_open(paths.pop()).read)
            yield from numpy_batches(name, table)


class _Indexed:
    def __init__(self, get: Callable[[Any], Any]) -> None:
        self.get = get

    def __getitem__(self, index: Any) -> Any:
        return self.get(index)


def torch_data_loader(name: str, folder: Path) -> Iterator[Batch]:
    """All rows in memory and no workers, which would cost more than they save here."""
    table = pq.read_table(files(folder))
    plan, arrays = _plan(name, table), _arrays(table)

    def row(i: Any) -> Batch:
        return {k: a[i : i + WINDOW] if k == "values" else a[i] for k, a in arrays.items()}

    def pad(rows: list[Any]) -> Batch:
        tokens = [torch.from_numpy(each.pop("tokens")) for each in rows]
        padded = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True)
        lengths = torch.tensor(list(map(len, tokens)))
        return torch.utils.data.default_collate(rows) | {"tokens": padded, "lengths": lengths}

    options = {"batch_sampler": plan, "collate_fn": pad if name == "text" else None}
    if name == "tabular":  # A whole batch an index; a row at a time would take minutes.
        options = {"sampler": plan, "batch_size": None}
    yield from torch.utils.data.DataLoader(_Indexed(row), **options)


def hugging_face(name: str, folder: Path) -> Iterator[Batch]:
    """From an empty cache, in the Arrow format, which is the library's fastest."""
    import datasets

    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as cache:
        rows = datasets.Dataset.from_parquet(files(folder), cache_dir=cache).with_format("arrow")
        if name == "text":
            yield from (_to_torch(_padded(rows[batch])) for batch in _plan(name, rows[:]))
        elif name == "tabular":
            yield from map(_to_torch, map(_arrays, rows.shuffle(seed=0).iter(BATCH_ROWS[name])))
        else:
            yield from numpy_batches(name, rows[:])  # The library has no windows.
