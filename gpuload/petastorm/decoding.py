"""Stored values to what a reader yields: a row's, through the codecs, or a row group's."""

import pickle
import warnings
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.block import Block
from ..columns.rows import Row, to_rows
from ..errors import DataError
from ..schema import Schema, is_number, numpy_dtype
from .codecs import ScalarCodec
from .transform import TransformSpec, transformed
from .unischema import Unischema, UnischemaField


def packed_row(stored: Unischema, spec: TransformSpec, result: Unischema, row: Row) -> Row:
    """Decode and transform a row. It travels as one pickle, since it may hold any objects."""
    decoded = {name: _decoded(field, row[name]) for name, field in stored.fields.items()}
    return {"row": pickle.dumps(transformed(decoded, spec, result), pickle.HIGHEST_PROTOCOL)}


def unpacked_rows(block: Block) -> list[Row]:
    return [pickle.loads(packed["row"]) for packed in to_rows(block)]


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


def columns(spec: TransformSpec, result: Unischema, block: Block) -> list[Row]:
    """A row group as arrays, unless the transform leaves no rows of it."""
    frame = block.to_arrow().to_pandas(date_as_object=False, use_threads=False)
    series = transformed(frame, spec, result)
    if not all(map(len, series.values())):
        return []
    return [{name: _array(result.fields[name], values) for name, values in series.items()}]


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
    arrays = list(map(_unnested, values))
    if type(None) in kinds or len({array.shape for array in arrays}) > 1:
        raise DataError(
            f"the lists of {field.name!r} are null or differ in length, so they cannot be stacked; "
            "pad them in a TransformSpec, or use gpuload.read_parquet, which pads each batch"
        )
    stacked = np.stack(arrays)
    folds = len(field.shape) > 1 and None not in field.shape and stacked.ndim == 2
    return stacked.reshape(len(stacked), *field.shape) if folds else stacked


def _unnested(value: Any) -> Any:
    """pandas holds a tensor as an array of arrays."""
    array = np.asarray(value)
    nested = array.dtype == object and array.size and isinstance(array.flat[0], np.ndarray)
    return np.stack(list(map(_unnested, array))) if nested else array
