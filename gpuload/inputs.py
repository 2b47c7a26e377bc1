"""The functions that make a ``Dataset``."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from .dataset import Dataset
from .errors import whole
from .formats.estimates import BLOCK_BYTES
from .ops.concat import Concat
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


def read_delta(
    table: Any,
    columns: Selector | Iterable[Selector] | None = None,
    *,
    version: int | None = None,
    filters: Sequence[Any] | None = None,
    block_bytes: int = BLOCK_BYTES,
    storage_options: Mapping[str, str] | None = None,
) -> Dataset:
    """Open one version of a Delta Lake table. It needs ``pip install 'gpuload[delta]'``.

    The log, the deletion vectors and the files' footers are read now. The rows then load as those
    of ``read_parquet`` do, whatever is written to the table meanwhile.

    Args:
        table: A path, a URL or a ``deltalake.DeltaTable``.
        columns: Names and patterns, as for ``read_parquet``.
        version: The version to read. The default is the latest, or that of the ``DeltaTable``.
        filters: As for ``read_parquet``. Files that the log rules out are not opened.
        block_bytes: How much is decoded at once.
        storage_options: deltalake's own options, such as ``AWS_REGION``.

    Returns:
        The table's rows, with its files in the natural order of their paths.

    Raises:
        DataError: If the log cannot be read, or the table uses a feature that is not supported.

    >>> import deltalake, gpuload as gl, pyarrow as pa, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for x in 1, 2:
    ...         deltalake.write_deltalake(folder, pa.table({"x": [x]}), mode="overwrite")
    ...     [int(row["x"]) for row in gl.read_delta(folder, version=0)]
    [1]
    """
    from .sources import delta, tables

    snapshot = delta.snapshot(table, version, storage_options)
    return Dataset(Scan.of(tables.read_table(snapshot, columns, filters, block_bytes)))


def read_iceberg(
    table: Any,
    columns: Selector | Iterable[Selector] | None = None,
    *,
    snapshot_id: int | None = None,
    filters: Sequence[Any] | None = None,
    block_bytes: int = BLOCK_BYTES,
) -> Dataset:
    """Open one snapshot of an Iceberg table. It needs ``pip install 'gpuload[iceberg]'``.

    The manifests, the delete files and the data files' footers are read now. The rows then load as
    those of ``read_parquet`` do, whatever is written to the table meanwhile.

    Args:
        table: A pyiceberg table, or the path of its metadata file.
        columns: Names and patterns, as for ``read_parquet``.
        snapshot_id: The snapshot to read, with the columns of its time. The default is the current.
        filters: As for ``read_parquet``. Files that the manifests rule out are not opened.
        block_bytes: How much is decoded at once.

    Returns:
        The table's rows, with its files in the natural order of their paths.

    Raises:
        DataError: If the metadata cannot be read, or the table uses a feature that is not
            supported, such as equality deletes.

    >>> import gpuload as gl, pyarrow as pa, tempfile
    >>> from pyiceberg.catalog import load_in_memory
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     catalog = load_in_memory("example", {"warehouse": folder})
    ...     catalog.create_namespace("shop")
    ...     table = catalog.create_table("shop.sales", pa.schema({"x": pa.int64()}))
    ...     table.append(pa.table({"x": [1, 2]}))
    ...     [int(row["x"]) for row in gl.read_iceberg(table)]
    [1, 2]
    """
    from .sources import iceberg, tables

    snapshot = iceberg.snapshot(table, snapshot_id)
    return Dataset(Scan.of(tables.read_table(snapshot, columns, filters, block_bytes)))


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
    return Dataset(Mix.of(_nodes("mix", datasets), list(weights), whole("seed", seed, least=None)))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Give the rows of each dataset in turn. A later ``shuffle`` mixes all of them.

    Args:
        datasets: Their columns are matched by name, and may differ in order and in width.

    Raises:
        ValueError: The columns differ, or a dataset other than the last is endless.

    >>> import gpuload as gl
    >>> both = gl.concat([gl.from_frame({"x": [1, 2]}), gl.from_frame({"x": [3]})])
    >>> [int(row["x"]) for row in both]
    [1, 2, 3]
    """
    nodes = _nodes("concat", datasets)
    return Dataset(Node.of(Concat(len(nodes)), *nodes))


def _nodes(name: str, datasets: Iterable[Dataset]) -> list[Node]:
    if isinstance(datasets, Dataset):
        raise TypeError(f"{name} needs a list of Datasets, as in {name}([first, second], ...)")
    datasets = list(datasets)
    if not all(isinstance(dataset, Dataset) for dataset in datasets):
        raise TypeError(f"{name} needs Datasets; {name} the rows first, and batch the result")
    return [dataset._node for dataset in datasets]
