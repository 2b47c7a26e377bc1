"""Stored values to what a reader yields: a row's, through the codecs, or a row group's."""

import pickle
import warnings
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.block import Block
from ..columns.rows import Row, to_rows
from ..context import Context
from ..errors import DataError
from ..ops.map_rows import MapRows
from ..schema import Schema, is_number, numpy_dtype
from .codecs import ScalarCodec
from .transform import TransformSpec, transformed
from .unischema import Unischema, UnischemaField

_ENCODED_BYTES_AT_ONCE = 4 << 20  # Decoded images and arrays can be many times as large.


def rows(decoder: MapRows, context: Context, block: Block) -> Iterator[list[Row]]:
    """A row group's rows, some at a time, through an op that applies ``packed_row``."""
    size = max(block.rows * _ENCODED_BYTES_AT_ONCE // max(block.nbytes, 1), 2 * decoder.workers, 1)
    for start in range(0, block.rows, size):
        packed = decoder.apply(block.slice(start, min(start + size, block.rows)), context)
        yield [pickle.loads(row["pickle"]) for row in to_rows(packed)]


def packed_row(stored: Unischema, spec: TransformSpec, result: Unischema, row: Row) -> Row:
    """Decode and transform a row. It travels as one pickle, since it may hold any objects."""
    decoded = {name: _decoded(field, row[name]) for name, field in stored.fields.items()}
    return {"pickle": pickle.dumps(transformed(decoded, spec, result), pickle.HIGHEST_PROTOCOL)}


def _decoded(field: UnischemaField, value: Any) -> Any:
    codec = field.codec or ScalarCodec()
    try:
        return None if value is None else codec.decode(field, value)
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise DataError(
            f"{type(codec).__name__} cannot decode a value of {field.name!r}: {error}. "
            "Leave the field out of schema_fields, or write it again"
        ) from error


def inferred_schema(columns: Schema) -> Unischema:
    fields = [UnischemaField(n, _dtype(f.type), f.shape, None, True) for n, f in columns.items()]
    return Unischema("inferred_schema", fields)


def _dtype(type: pa.DataType) -> Any:
    if is_number(type):
        return numpy_dtype(type).type
    if pa.types.is_timestamp(type) or pa.types.is_date(type):
        return np.datetime64
    if pa.types.is_duration(type):
        return np.timedelta64
    if pa.types.is_decimal(type):
        return Decimal
    return {pa.string(): np.str_, pa.binary(): np.bytes_}.get(type, np.object_)


def without_nested(schema: Unischema) -> Unischema:
    """Drop structs, maps and lists of lists, as petastorm does."""
    nested = [n for n, field in schema.fields.items() if "." in n or field.shape.count(None) > 1]
    if nested:
        warnings.warn(
            f"the nested columns {nested} are left out; gpuload.read_parquet reads them",
            stacklevel=3,
        )
    return Unischema(schema._name, (f for f in schema.fields.values() if f.name not in nested))


def columns(
    spec: TransformSpec, result: Unischema, context: Context, block: Block
) -> Iterator[list[Row]]:
    """A row group as arrays, unless the transform leaves no rows of it."""
    frame = block.to_arrow().to_pandas(date_as_object=False, use_threads=False)
    series = transformed(frame, spec, result)
    if all(map(len, series.values())):
        yield [{name: _array(result.fields[name], values) for name, values in series.items()}]


def _array(field: UnischemaField, series: Any) -> Any:
    if series.dtype.kind == "M":
        return series.to_numpy(f"datetime64[{series.dt.unit}]", copy=True)  # In UTC, if zoned.
    if series.dtype.kind != "O":
        return series.to_numpy(copy=True)
    values = series.to_numpy(object, copy=True, na_value=None)
    kinds = set(map(type, values))
    if kinds == {str}:
        return values.astype(np.str_)
    if not (field.shape or kinds & {np.ndarray, list}):
        return values
    try:
        stacked = _stacked(values)
    except ValueError as error:
        raise DataError(
            f"the lists of {field.name!r} are null or differ in length, so they cannot be stacked; "
            "pad them in a TransformSpec, or use gpuload.read_parquet, which pads each batch"
        ) from error
    folds = len(field.shape) > 1 and None not in field.shape and stacked.ndim == 2
    return stacked.reshape(len(stacked), *field.shape) if folds else stacked


def _stacked(values: Any) -> Any:
    """One array of an array of arrays, to any depth: pandas holds lists and tensors so."""
    if values.flat[0] is None:
        raise ValueError("a list is null")
    items = np.array(values.ravel().tolist())
    array = items.reshape(values.shape + items.shape[1:])
    return _stacked(array) if array.size and isinstance(array.flat[0], np.ndarray) else array
