"""Arrow arrays to host columns, and back.

Structs and maps dissolve: each leaf of a type becomes one column, in the order in which Parquet
stores the leaves.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..devices import CPU, Host
from ..errors import DataError
from ..kernels.spans import take_spans
from ..schema import BFLOAT16, MAX_DEPTH, Field, decimal_type, field_of, is_object, storage
from .column import (
    Column,
    Lists,
    Values,
    as_lists,
    folded,
    in_struct,
    map_rows,
    noting_empty,
    validity,
    with_nulls,
)

_VIEWS = pa.ListViewType, pa.LargeListViewType
_LISTS = pa.ListType, pa.LargeListType, pa.MapType, *_VIEWS
_OFFSETS = {  # By Arrow's id of the type.
    **dict.fromkeys([pa.string().id, pa.binary().id], np.int32),
    **dict.fromkeys([pa.large_string().id, pa.large_binary().id], np.int64),
}
_STRUCTS = b"gpuload.structs"  # Keeps ``Lists.structs`` through a frame or a cache.


def fields(name: str, type: pa.DataType) -> Iterator[tuple[str, Field]]:
    """Name and describe the leaves of a type, including those that ``check`` would refuse."""
    if isinstance(type, pa.FixedShapeTensorType):
        shape = [type.shape[axis] for axis in type.permutation or range(len(type.shape))]
        yield name, Field(_element(type.value_type), tuple(shape))
    elif isinstance(type, pa.BaseExtensionType) and _element(type) == type.storage_type:
        yield from fields(name, type.storage_type)
    elif pa.types.is_dictionary(type) or pa.types.is_run_end_encoded(type):
        yield from fields(name, type.value_type)
    elif pa.types.is_struct(type):
        for child in type:
            yield from fields(f"{name}.{child.name}", child.type)
    elif pa.types.is_map(type):
        entry = pa.struct({"key": type.key_type, "value": type.item_type})
        yield from fields(name, pa.list_(entry))
    elif isinstance(type, (*_LISTS, pa.FixedSizeListType)):
        for leaf, field in fields(name, type.value_type):
            yield leaf, field.nested(getattr(type, "list_size", None))
    else:
        yield name, field_of(_element(type), ())


def _element(type: pa.DataType) -> pa.DataType:
    """One type for each kind of element, however Arrow lays it out."""
    types = pa.types
    if isinstance(type, pa.BaseExtensionType) and type != BFLOAT16:
        return pa.bool_() if isinstance(type, pa.Bool8Type) else type.storage_type
    if types.is_large_string(type) or types.is_string_view(type):
        return pa.string()
    if types.is_large_binary(type) or types.is_binary_view(type):
        return pa.binary()
    if types.is_decimal(type):
        return decimal_type(type.precision, type.scale)
    return pa.binary() if types.is_fixed_size_binary(type) else type


def check(name: str, field: Field, where: str) -> None:
    if len(field.shape) > MAX_DEPTH:
        raise DataError(
            f"column {name!r} of {where} nests {len(field.shape)} lists deep, and the limit is "
            f"{MAX_DEPTH}; leave it out"
        )
    if pa.types.is_union(field.type) or pa.types.is_interval(field.type):
        raise DataError(f"column {name!r} of {where} is a {field.type}; convert it or leave it out")


def leaves(array: pa.Array, in_list: bool = False) -> list[Column]:
    """Convert an array to the columns that ``fields`` describes, sharing its values' memory."""
    type = array.type
    if not is_object(type):
        data = _bits(array, 1) if pa.types.is_boolean(type) else _buffer(array, 1, storage(type))
        return [Values(data, type, _validity(array))]
    if type.id in _OFFSETS:
        return [_byte_strings(array)]
    if isinstance(type, pa.FixedShapeTensorType):
        return [_tensors(array)]
    if isinstance(type, pa.BaseExtensionType):
        return leaves(array.storage.cast(_element(type)))
    if pa.types.is_dictionary(type):
        return _looked_up(array)
    if pa.types.is_run_end_encoded(type):
        from pyarrow.compute import run_end_decode

        return leaves(run_end_decode(array))
    if pa.types.is_struct(type):
        found = [in_struct(leaf) for child in array.flatten() for leaf in leaves(child, in_list)]
        return noting_empty(found, _validity(array)) if in_list else found
    if pa.types.is_fixed_size_list(type):
        return _fixed_lists(array)
    if isinstance(type, _LISTS):
        starts, lengths, first, last = _spans(array)
        items = leaves(array.values.slice(first, last - first), in_list=True)
        valid, structs = _validity(array), int((type.field(0).metadata or {}).get(_STRUCTS, 0))
        notes: dict[str, Any] = {"structs": structs, "item_type": type.field(0).type}
        return [Lists(starts, lengths, leaf, valid, **notes).checked() for leaf in items]
    return [_byte_strings(array)]


def _buffer(array: pa.Array, index: int, dtype: Any, extra: int = 0) -> Host:
    if not len(array):
        return np.zeros(extra, dtype)
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[index], dtype, len(array) + extra, start)


def _bits(array: pa.Array, index: int) -> Host:
    first, stop = array.offset, array.offset + len(array)
    packed = np.frombuffer(array.buffers()[index] or b"", np.uint8)[first // 8 : -(-stop // 8)]
    return np.unpackbits(packed, bitorder="little")[first % 8 :][: len(array)].view(np.bool_)


def _validity(array: pa.Array) -> Host | None:
    return _bits(array, 0) if array.null_count else None


def _spans(array: pa.Array) -> tuple[Host, Host, int, int]:
    """Return starts, lengths, and the range of items that the starts count from."""
    wide = isinstance(array.type, pa.LargeListType | pa.LargeListViewType)
    dtype = np.int64 if wide else np.int32
    if isinstance(array.type, _VIEWS):
        starts, lengths = (_buffer(array, index, dtype).astype(np.int64) for index in (1, 2))
    else:
        offsets = _buffer(array, 1, dtype, extra=1).astype(np.int64)
        starts, lengths = offsets[:-1], np.diff(offsets)
    if array.null_count:
        lengths = lengths * _bits(array, 0)
    if not len(array):
        return starts, lengths, 0, 0
    first = max(int(starts.min()), 0)
    return starts - first, lengths, first, max(int((starts + lengths).max()), first)


def _looked_up(array: pa.DictionaryArray) -> list[Column]:
    """Rows point into the dictionary, so a string that repeats is held once."""
    if is_coded(array):
        entries, codes = entries_and_codes(array)
        spans = CPU.empty(len(codes)), CPU.empty(len(codes))
        take_spans(*spans, codes, entries.starts, entries.lengths)
        valid = None if entries.valid is None else entries.valid[codes]
        return [Lists(*spans, entries.items, valid)]
    if not len(array.dictionary):
        return leaves(pa.nulls(len(array), array.type.value_type))
    return leaves(array.dictionary.take(array.indices))


def is_coded(array: pa.Array) -> bool:
    """Whether it is a dictionary that has some strings or binary values."""
    if not pa.types.is_dictionary(array.type) or not len(array.dictionary):
        return False
    return _element(array.type.value_type) in (pa.string(), pa.binary())


def entries_and_codes(array: pa.DictionaryArray) -> tuple[Lists, Host]:
    """A dictionary's strings, and the index of each row among them. Null is one more entry."""
    entries, valid = _byte_strings(array.dictionary), _validity(array.indices)
    codes = _buffer(array.indices, 1, storage(array.type.index_type))
    given = codes if valid is None else codes * valid
    if given.min(initial=0) < 0 or given.max(initial=0) >= len(entries):
        raise DataError("its codes point outside its dictionary; the data is damaged")
    if valid is None:
        return entries, codes
    starts, lengths = np.append(entries.starts, 0), np.append(entries.lengths, 0)
    with_null = Lists(starts, lengths, entries.items, np.append(validity(CPU, entries), False))
    return with_null, np.where(valid, codes.astype(np.int64), len(entries))


def _byte_strings(array: pa.Array) -> Lists:
    type, rows = _element(array.type), len(array)
    if pa.types.is_null(type):
        nothing = Values(np.zeros(0, np.uint8), type)
        return Lists(
            np.zeros(rows, np.int64), np.zeros(rows, np.int64), nothing, np.zeros(rows, bool)
        )
    if pa.types.is_decimal(type):
        array = array.cast(type).view(pa.binary(type.byte_width))
    if array.type.id not in _OFFSETS:
        array = array.cast(pa.large_binary())
    offsets, valid = _buffer(array, 1, _OFFSETS[array.type.id], extra=1), _validity(array)
    data, first = np.frombuffer(array.buffers()[2] or b"", np.uint8), int(offsets[0])
    starts = np.subtract(offsets[:-1], first, dtype=np.int64)
    lengths = np.subtract(offsets[1:], offsets[:-1], dtype=np.int64)
    if first < 0 or offsets[-1] > len(data) or (offsets[1:] < offsets[:-1]).any():
        raise DataError("its string offsets point outside its bytes; the data is damaged")
    if valid is not None:
        lengths *= valid
    size = int(starts[-1] + lengths[-1]) if rows else 0
    return Lists(starts, lengths, Values(data[first : first + size], type), valid)


def _fixed_lists(array: pa.FixedSizeListArray) -> list[Column]:
    rows, size, valid = len(array), array.type.list_size, _validity(array)
    items = leaves(array.values.slice(array.offset * size, rows * size))
    columns = [folded(CPU, leaf, rows, size) for leaf in items]
    return columns if valid is None else [_null_slots(column, valid) for column in columns]


def _null_slots(column: Column, valid: Host) -> Column:
    """A null list of a fixed size is a list of nulls, whatever Arrow has left in its slots."""
    if isinstance(column, Lists) and column.size is not None:
        return replace(column, items=_null_slots(column.items, valid.repeat(column.size)))
    return with_nulls(CPU, column, valid)


def _tensors(array: pa.ExtensionArray) -> Column:
    type = array.type
    axes = 0, *(axis + 1 for axis in type.permutation or range(len(type.shape)))

    def shape(flat: Host) -> Host:
        return np.ascontiguousarray(flat.reshape(len(flat), *type.shape).transpose(axes))

    return map_rows(_fixed_lists(array.storage)[0], shape)


def from_times(times: Host) -> pa.Array:
    """Convert NumPy's times. Arrow has dates in days, and otherwise no unit above the second."""
    days, kind = np.dtype("datetime64[D]"), times.dtype.kind
    is_date = kind == "M" and np.can_cast(times.dtype, days)
    unit = days if is_date else np.promote_types(times.dtype, f"{kind}8[s]")
    return pa.array(times.astype(unit, copy=False))


def to_arrow(column: Column) -> pa.Array:
    """Convert a host column. Lists must have a step of 1, and byte strings be compact."""
    rows = len(column)
    if isinstance(column, Values) and column.data.ndim > 1:
        items = to_arrow(as_lists(CPU, column).items)
        kind = pa.list_(items.type, column.data.shape[1])
        return pa.Array.from_buffers(kind, rows, [None], children=[items])
    mask = None if column.valid is None else _packed(column.valid)
    if isinstance(column, Values):
        data = _packed(column.data) if column.data.dtype == bool else pa.py_buffer(column.data)
        return pa.Array.from_buffers(column.type, rows, [mask, data])

    offsets = np.concatenate([[0], np.cumsum(column.lengths)])
    if column.is_bytes:
        return _objects(column, mask, offsets)
    items = to_arrow(column.items)
    item = pa.field(
        "item", items.type, metadata={_STRUCTS: str(column.structs)} if column.structs else None
    )
    if np.array_equal(column.starts, offsets[:-1]):
        kind, buffers = pa.large_list(item), [offsets]
    else:
        kind, buffers = pa.large_list_view(item), [column.starts, column.lengths]
    return pa.Array.from_buffers(kind, rows, [mask, *map(pa.py_buffer, buffers)], children=[items])


def _packed(flags: Host) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _objects(column: Lists, mask: pa.Buffer | None, offsets: Host) -> pa.Array:
    assert isinstance(column.items, Values)
    type, rows = column.items.type, len(column)
    if pa.types.is_null(type):
        return pa.nulls(rows)
    kind = pa.large_string() if pa.types.is_string(type) else pa.large_binary()
    buffers = [mask, pa.py_buffer(offsets), pa.py_buffer(column.items.data)]
    array = pa.Array.from_buffers(kind, rows, buffers)
    return array.cast(pa.binary(type.byte_width)).view(type) if pa.types.is_decimal(type) else array
