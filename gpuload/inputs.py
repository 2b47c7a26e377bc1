"""The functions that make a ``Dataset``."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from .dataset import Dataset
from .errors import whole
from .formats.estimates import BLOCK_BYTES
from .ops.frame import Frame, Generate
from .ops.mix import Mix
from .ops.op import Node
from .ops.scan import Scan
from .schema import Selector
from .sources import memory, parquet

Path = str | os.PathLike[str]


def read_parquet(
    paths: Path | Iterable[Path],
    columns: Selector | Iterable[Selector] | None = None,
    *,
    filters: Sequence[Any] | None = None,
    block_bytes: int = BLOCK_BYTES,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    missing_columns: Literal["error", "null"] = "error",
) -> Dataset:
    """Open Parquet files. Only their footers are read now.

    Args:
        paths: A file, folder, glob or fsspec URL, or a list of them, which keeps its order.
        columns: Names and patterns. Structs become ``"a.b"`` columns, and hive keys are columns.
        filters: pyarrow's list of ``(column, op, value)``, or a list of such lists. They
            compare by value, whatever the type of the literal.
        block_bytes: How much is decoded at once. It bounds the memory, and is the reach of
            ``shuffle``, ``bucket`` and ``pack``.
        filesystem: An fsspec or pyarrow file system to find the paths in.
        storage_options: Arguments for the file system that a URL names.
        missing_columns: What a column that only some files have gives: a ``DataError``, or
            with ``"null"``, nulls in the rows of the other files.

    >>> import gpuload as gl, pyarrow as pa, pyarrow.parquet as pq, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pq.write_table(pa.table({"x": [1, 2, 3]}), f"{folder}/part-0.parquet")
    ...     [int(row["x"]) for row in gl.read_parquet(folder, filters=[("x", ">", 1)])]
    [2, 3]
    """
    query = parquet.read_parquet(
        paths, columns, filters, block_bytes, filesystem, storage_options, missing_columns
    )
    return Dataset(Scan.of(query))


def from_frame(data: Any, *, block_bytes: int = BLOCK_BYTES) -> Dataset:
    """Use a cuDF, pandas or Polars frame, a pyarrow table, or a dict of equally long arrays.

    The data is not copied where it need not be, so leave it unchanged while it is in use.

    >>> import gpuload as gl, numpy as np
    >>> gl.from_frame({"image": np.zeros((10, 8, 8), "uint8"), "label": np.arange(10)}).schema
    {'image': uint8[8, 8], 'label': int64}
    """
    frame = Frame("from_frame", memory.from_frame(data), whole("block_bytes", block_bytes))
    return Dataset(Node.of(frame))


def from_rows(rows: Iterable[Any] | Callable[[], Iterable[Any]]) -> Dataset:
    """Use dicts or dataclasses, or a function that returns a fresh iterator of them.

    NumPy arrays of one shape are tensors, and lists are lists.

    >>> import gpuload as gl, numpy as np
    >>> gl.from_rows([{"point": np.zeros(3), "tags": [1, 2]}]).schema
    {'point': float64[3], 'tags': int64[?]}
    """
    if callable(rows):
        return Dataset(Node.of(Generate(rows)))
    return Dataset(Node.of(Frame("from_rows", memory.from_rows(rows), BLOCK_BYTES)))


def mix(datasets: Iterable[Dataset], weights: Iterable[float], *, seed: int = 0) -> Dataset:
    """Take rows from each dataset in proportion to the weights, until one of them runs out.

    >>> import gpuload as gl
    >>> a, b = (gl.from_frame({"source": [name]}).repeat() for name in "ab")
    >>> sorted(row["source"] for row in gl.mix([a, b], [3, 1]).take(4))
    ['a', 'a', 'a', 'b']
    """
    datasets = list(datasets)
    if not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise TypeError("mix needs Datasets; mix the rows first, and batch the result")
    nodes = [dataset._node for dataset in datasets]
    return Dataset(Mix.of(nodes, list(weights), whole("seed", seed, least=None)))
