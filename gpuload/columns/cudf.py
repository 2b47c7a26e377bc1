"""cuDF's columns and frames to blocks, and back, sharing their values' memory.

Only pylibcudf is imported up front: importing cudf takes seconds and replaces CuPy's allocator.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pylibcudf as plc

from ..devices import Array, Device
from ..errors import DataError
from ..schema import storage
from .block import Block
from .column import Column, Lists, Values, as_lists, leaf_of, regular, with_leaf, with_nulls
from .spans import offsets_of

_DECIMALS = {plc.TypeId.DECIMAL32: "i4", plc.TypeId.DECIMAL64: "i8", plc.TypeId.DECIMAL128: "i8"}
_MAX_ELEMENTS = 2**31 - 1


def leaves(device: Device, column: plc.Column, first: int = 0, rows: int = -1) -> list[Column]:
    """Convert ``rows`` rows from ``first`` on. Like Arrow's, a struct gives one column a leaf."""
    kind = column.type().id()
    first, rows = first + column.offset(), column.size() if rows < 0 else rows
    if kind == plc.TypeId.STRUCT:
        found = [leaf for child in column.children() for leaf in leaves(device, child, first, rows)]
    elif kind in (plc.TypeId.LIST, plc.TypeId.STRING):
        found = _lists(device, column, first, rows)
    elif kind in _DECIMALS:
        found = [_decimals(device, column, first, rows)]
    else:
        type = column.type().to_arrow()
        found = [Values(_view(device, column.data(), storage(type), first, rows), type)]
    if not column.null_count():
        return found
    mask = _view(device, column.null_mask(), np.uint8, 0, -(-(first + rows) // 8))
    valid = device.xp.unpackbits(mask, bitorder="little")[first : first + rows].view(np.bool_)
    return [with_nulls(device, leaf, valid) for leaf in found]


def _view(device: Device, buffer: Any, dtype: Any, first: int, count: int) -> Array:
    """View a buffer, which the view keeps alive."""
    size, xp = np.dtype(dtype).itemsize, device.xp
    if not count:
        return xp.empty(0, dtype)
    if buffer is None or (first + count) * size > buffer.size:
        raise DataError("a cuDF column is shorter than it claims; the data is damaged")
    memory = xp.cuda.UnownedMemory(buffer.ptr, buffer.size, buffer)
    return xp.ndarray((count,), dtype, xp.cuda.MemoryPointer(memory, first * size))


def _lists(device: Device, column: plc.Column, first: int, rows: int) -> list[Column]:
    offsets = device.xp.zeros(1, np.int64)
    if rows:  # An empty column may have no offsets.
        narrow = leaves(device, column.child(0), first, rows + 1)[0]
        assert isinstance(narrow, Values)
        offsets = narrow.data.astype(np.int64)
    if column.type().id() == plc.TypeId.LIST:
        children = leaves(device, column.child(1))
    else:
        text = column.data()
        data = _view(device, text, np.uint8, 0, 0 if text is None else text.size)
        children = [Values(data, pa.string())]
    return [Lists(offsets[:-1], offsets[1:] - offsets[:-1], child).checked() for child in children]


def _decimals(device: Device, column: plc.Column, first: int, rows: int) -> Column:
    kind = column.type().id()
    if kind == plc.TypeId.DECIMAL128:
        words = _view(device, column.data(), np.int64, 2 * first, 2 * rows)
    else:
        low = _view(device, column.data(), _DECIMALS[kind], first, rows).astype(np.int64)
        words = device.xp.stack([low, low >> 63], axis=1).ravel()
    type = pa.decimal128(38, -column.type().scale())
    return replace(regular(device, Values(words.view(np.uint8), type), rows, 16), size=None)


def from_frame(device: Device, frame: Any) -> Block:
    for label, dtype in frame.dtypes.items():
        if hasattr(dtype, "categories"):
            frame = frame.copy(deep=False)
            frame[label] = frame[label].astype(dtype.categories.dtype)
    device.xp.cuda.runtime.deviceSynchronize()  # cuDF's frames are made on another stream.
    columns = {}
    sources = frame.to_pylibcudf()[0].columns()
    for (label, dtype), source in zip(frame.dtypes.items(), sources, strict=True):
        converted = zip(_names(str(label), dtype), leaves(device, source), strict=True)
        for (name, zone), column in converted:
            leaf = leaf_of(column)
            if zone is not None and isinstance(leaf, Values):
                column = with_leaf(column, replace(leaf, type=pa.timestamp(leaf.type.unit, zone)))
            columns[name] = column
    return Block(device, columns, len(frame))


def _names(name: str, dtype: Any) -> Iterator[tuple[str, str | None]]:
    """Name the leaves of a cuDF dtype, each with its time zone."""
    if hasattr(dtype, "element_type"):
        yield from _names(name, dtype.element_type)
    elif getattr(dtype, "fields", None):
        for child, inner in dtype.fields.items():
            yield from _names(f"{name}.{child}", inner)
    else:
        yield name, str(dtype.tz) if hasattr(dtype, "tz") else None


def to_frame(block: Block) -> Any:
    """Copy a block to a frame that a user's function may change."""
    import cudf

    device, columns = block.device, block.compacted().stored
    table = plc.Table([_to_column(device, name, column) for name, column in columns.items()])
    device.synchronize()
    frame = cudf.DataFrame.from_pylibcudf(table, {"columns": list(columns)})
    for name, field in block.schema.items():
        if getattr(field.type, "tz", None) and not field.shape:
            frame[name] = frame[name].dt.tz_localize("UTC").dt.tz_convert(field.type.tz)
    return frame


def _to_column(device: Device, name: str, column: Column) -> plc.Column:
    if isinstance(column, Values) and column.data.ndim > 1:
        column = as_lists(device, column)
    rows, mask, nulls = len(column), None, 0
    if column.valid is not None:
        bits = device.xp.zeros(-(-rows // 512) * 512, np.uint8)  # Masks are padded to 64 bytes.
        bits[:rows] = column.valid
        mask = plc.gpumemoryview(device.xp.packbits(bits, bitorder="little"))
        nulls = rows - int(column.valid.sum())

    def made(type: plc.DataType, data: Array | None, *children: plc.Column) -> plc.Column:
        buffer = None if data is None else plc.gpumemoryview(data.copy())
        return plc.Column(type, rows, buffer, mask, nulls, 0, list(children))

    if isinstance(column, Values):
        return made(plc.DataType.from_arrow(column.type), column.data)
    if len(column.items) > _MAX_ELEMENTS:
        raise DataError(f"column {name!r} has too many elements for cuDF; lower block_bytes=")
    narrow = Values(offsets_of(device, column.lengths).astype(np.int32), pa.int32())
    offsets = _to_column(device, name, narrow)
    if isinstance(column.items, Values) and column.is_bytes:
        return made(plc.DataType(plc.TypeId.STRING), column.items.data, offsets)
    return made(
        plc.DataType(plc.TypeId.LIST), None, offsets, _to_column(device, name, column.items)
    )
