"""Blocks to pandas frames, and back."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..devices import CPU
from ..errors import DataError
from ..schema import Field, is_float
from .block import Block
from .column import Column
from .rows import from_values


def to_frame(block: Block) -> Any:
    table = block.to_arrow()
    columns = zip(table.column_names, table.columns, strict=True)
    return pd.DataFrame({name: _to_series(chunks.chunk(0)) for name, chunks in columns}, copy=False)


def _to_series(array: pa.Array) -> Any:
    type, types = array.type, pa.types
    if types.is_timestamp(type) or types.is_duration(type):
        return array.to_pandas().copy()
    if not (types.is_integer(type) or types.is_floating(type) or types.is_boolean(type)):
        return pd.arrays.ArrowExtensionArray(array)
    if not array.null_count or type == pa.float16():
        return array.to_numpy(zero_copy_only=False, writable=True)
    values = array.fill_null(pa.scalar(0).cast(type)).to_numpy(zero_copy_only=False, writable=True)
    nullable = pd.arrays.FloatingArray if is_float(type) else pd.arrays.IntegerArray
    nullable = pd.arrays.BooleanArray if types.is_boolean(type) else nullable
    return nullable(values, array.is_null().to_numpy(zero_copy_only=False))


def from_frame(frame: Any, where: str) -> Block:
    columns: dict[str, Column] = {}
    for label, series in frame.items():
        for name, column in _from_series(str(label), series, where).items():
            if columns.setdefault(name, column) is not column:
                raise DataError(f"{where} has two columns named {name!r}; rename one")
    return Block(CPU, columns, len(frame))


def _from_series(name: str, series: Any, where: str) -> dict[str, Column]:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype == object:
        values = series.to_numpy(na_value=None, copy=True).tolist()
        sample = next((value for value in values if value is not None), None)
        axes = getattr(sample, "ndim", 0)
        is_vector = isinstance(sample, np.ndarray) and axes == 1
        if not (is_vector or isinstance(sample, list | tuple | dict)):  # Arrow does those faster.
            return from_values(name, values, Field(pa.null(), (None,)) if axes == 1 else None)
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"column {name!r} of {where} must hold values of one kind: {error}"
        ) from error
    return Block.from_arrow(pa.table({name: array}), where).stored
