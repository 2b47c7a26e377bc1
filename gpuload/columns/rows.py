"""Blocks to rows of Python and NumPy values, and back."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..devices import CPU
from ..errors import DataError
from ..schema import Field, is_float, is_number, number_type, numpy_dtype, storage
from . import arrow
from .block import Block
from .cast import without_nulls
from .column import Column, Lists, Values, folded, map_rows, with_nulls
from .spans import offsets_of

Row = dict[str, Any]

_ROWS_AT_ONCE = 1024  # Overlapping windows take their full size here.


def to_rows(block: Block) -> Iterator[Row]:
    for start in range(0, block.rows, _ROWS_AT_ONCE):
        with block.device.working("rows"):
            part = block.slice(start, min(start + _ROWS_AT_ONCE, block.rows)).compacted().to(CPU)
        columns = {name: _to_values(name, column) for name, column in part.stored.items()}
        for row in range(part.rows):
            yield {name: values[row] for name, values in columns.items()}


def to_objects(name: str, column: Column) -> list[Any]:
    """Convert a compact host column to plain Python values."""
    try:
        return arrow.to_arrow(column).to_pylist()
    except UnicodeDecodeError as error:
        raise DataError(f"column {name!r} holds text that is not UTF-8: {error}") from error


def _to_values(name: str, column: Column, nested: bool = False) -> Any:
    """A sequence of rows, with numbers in NumPy's types wherever those can hold them."""
    if isinstance(column, Lists):
        if column.is_bytes:
            return to_objects(name, column)
        items, ends = _to_values(name, column.items, nested=True), column.starts + column.lengths
        rows = [items[a:b] for a, b in zip(column.starts.tolist(), ends.tolist(), strict=True)]
        if isinstance(column.items, Values):
            rows = [_array_if_whole(row, column.items.type) for row in rows]
        return _blanked(rows, column.valid)
    nested = nested or column.data.ndim > 1
    if not (nested or is_number(column.type)):
        return to_objects(name, column)
    if nested and is_float(column.type):
        column = without_nulls(CPU, name, column)
        assert isinstance(column, Values)
    data = column.data.view(_shown_as(column.type, column.data.dtype)).copy()
    if pa.types.is_date32(column.type):
        data = data.astype("datetime64[D]")
    if column.valid is None or column.valid.all():
        return data
    if data.ndim == 1:
        return _blanked(list(data), column.valid)
    with_none = to_objects(name, column)
    return [data[i] if column.valid[i].all() else with_none[i] for i in range(len(data))]


def _shown_as(type: pa.DataType, stored: np.dtype[Any]) -> Any:
    if pa.types.is_timestamp(type):
        return f"datetime64[{type.unit}]"
    if pa.types.is_duration(type):
        return f"timedelta64[{type.unit}]"
    return numpy_dtype(type) if is_number(type) else stored


def _array_if_whole(row: Any, type: pa.DataType) -> Any:
    """A row is an array unless it holds a null itself, whatever its neighbours hold."""
    if isinstance(row, np.ndarray) or any(item is None or isinstance(item, list) for item in row):
        return row
    return np.array(row, None if row else _shown_as(type, storage(type)))


def _blanked(rows: list[Any], valid: Any) -> list[Any]:
    if valid is None:
        return rows
    return [row if held else None for row, held in zip(rows, valid.tolist(), strict=True)]


def from_rows(rows: Sequence[Any], hints: Mapping[str, Field]) -> Block:
    """Infer columns from dicts or dataclasses. ``hints`` are the fields that they came from."""
    columns: dict[str, Column] = {}
    for name, values in _transposed(rows, "").items():
        columns |= from_values(name, values, hints.get(name))
    return Block(CPU, columns, len(rows))


def _is_record(value: Any) -> bool:
    return isinstance(value, Mapping) or dataclasses.is_dataclass(value)


def _transposed(rows: Sequence[Any], prefix: str) -> dict[str, list[Any]]:
    def as_mapping(row: Any) -> Any:
        if isinstance(row, Mapping) or (row is None and prefix):
            return row
        if not dataclasses.is_dataclass(row):
            raise TypeError(f"a row must be a dict or a dataclass, not {type(row).__name__}")
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}

    records = list(map(as_mapping, rows))
    keys = next((record.keys() for record in records if record is not None), ())
    for record in records:
        if record is not None and record.keys() != keys:
            raise DataError(
                f"one row has the keys {list(keys)} and another {list(record)}; "
                "give every row the same keys, with None for a missing value"
            )
    return {f"{prefix}{key}": [None if r is None else r[key] for r in records] for key in keys}


def from_values(name: str, values: Sequence[Any], hint: Field | None) -> dict[str, Column]:
    sample = next((value for value in values if value is not None), None)
    if _is_record(sample):
        fields = _transposed(values, f"{name}.").items()
        return {n: c for key, v in fields for n, c in from_values(key, v, None).items()}
    try:
        if isinstance(sample, list | tuple) or getattr(sample, "ndim", False):
            return _from_sequences(name, values, hint)
        if hasattr(sample, "dtype") and not isinstance(sample, np.generic):  # A 0-d tensor.
            values = [None if value is None else np.asarray(value)[()] for value in values]
        return {name: _from_scalars(values, hint)}
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"column {name!r} must hold values of one kind: {error}") from error


def _from_scalars(values: Sequence[Any], hint: Field | None) -> Column:
    if len(set(map(type, values))) == 1 and isinstance(values[0], np.generic):
        return from_array(np.array(values))
    array = pa.array(values)
    same_kind = hint is not None and array.type.id in (hint.type.id, pa.null().id)
    if hint is not None and same_kind and pa.types.is_temporal(hint.type):
        array = pa.array(values, hint.type)  # Python's times do not tell their unit.
    return Block.from_arrow(pa.table({"": array}), "the rows").stored[""]


def from_array(array: np.ndarray[Any, Any]) -> Column:
    if array.dtype.kind in "biuf" or array.dtype.name == "bfloat16":
        type = number_type(array.dtype.name)
        return Values(np.ascontiguousarray(array, array.dtype.name).view(storage(type)), type)
    flat = array.ravel()
    column = arrow.leaves(pa.array(flat.tolist() if flat.dtype.kind in "SU" else flat))[0]
    for axis in range(array.ndim - 1, 0, -1):
        column = folded(CPU, column, int(np.prod(array.shape[:axis])), array.shape[axis])
    return column


def _from_sequences(name: str, values: Sequence[Any], hint: Field | None) -> dict[str, Column]:
    valid = np.array([value is not None for value in values])
    present = [value for value in values if value is not None]
    if any(isinstance(value, str | bytes) for value in present):
        raise TypeError("it has both lists and strings")
    varies = hint is not None and hint.shape[:1] == (None,)
    if not any(isinstance(value, list | tuple) for value in present):
        present = list(map(np.asarray, present))
        if len({array.shape for array in present}) == 1 and not varies:
            column = from_array(np.stack(present))
            if valid.all():
                return {name: column}
            spread = np.maximum(np.cumsum(valid) - 1, 0)
            return {name: with_nulls(CPU, map_rows(column, lambda array: array[spread]), valid)}

    if all(isinstance(v, np.ndarray) and v.shape[1:] == present[0].shape[1:] for v in present):
        items = {name: from_array(np.concatenate([v for v in present if len(v)] or present))}
    else:
        inner = None if hint is None else Field(hint.type, hint.shape[1:])
        items = from_values(name, [item for value in present for item in value], inner)
    lengths = np.array([0 if value is None else len(value) for value in values], np.int64)
    starts, held = offsets_of(CPU, lengths)[:-1], None if valid.all() else valid
    return {key: Lists(starts, lengths, column, held) for key, column in items.items()}
