"""What a pyarrow table should become, worked out one scalar at a time."""

import datetime
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

types = pa.types


class Expected(NamedTuple):
    type: pa.DataType
    shape: tuple
    rows: list


def columns_of(table):
    """Times are integers, and a null list of a fixed size is a list of nulls."""
    found = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        for leaf, type, shape, extract in _leaves(name, chunks.type):
            found[leaf] = Expected(type, shape, [extract(scalar) for scalar in chunks])
    return found


def _held(scalar):
    return scalar is not None and scalar.is_valid


def _leaves(name, type):
    def through(name, inner, step):
        for *described, extract in _leaves(name, inner):
            yield *described, lambda s, extract=extract: extract(step(s) if _held(s) else None)

    if isinstance(type, pa.FixedShapeTensorType):
        ((*_, flat),) = through(name, type.storage_type, lambda s: s.value)
        axes = type.permutation or range(len(type.shape))

        def tensor(scalar):
            return np.array(flat(scalar), object).reshape(type.shape).transpose(axes).tolist()

        yield name, type.value_type, tuple(type.shape[axis] for axis in axes), tensor
    elif isinstance(type, pa.Bool8Type):
        yield name, pa.bool_(), (), lambda s: s.as_py() if _held(s) else None
    elif isinstance(type, pa.BaseExtensionType):
        yield from through(name, type.storage_type, lambda s: s.value)
    elif types.is_dictionary(type) or types.is_run_end_encoded(type):
        yield from through(name, type.value_type, lambda s: s.value)
    elif types.is_struct(type):
        for i, child in enumerate(type):
            yield from through(f"{name}.{child.name}", child.type, lambda s, i=i: s[i])
    elif types.is_nested(type):
        size = getattr(type, "list_size", None)
        if types.is_map(type):
            inner = pa.struct({"key": type.key_type, "value": type.item_type})
        else:
            inner = type.value_type
        for leaf, element, shape, extract in _leaves(name, inner):

            def items(scalar, extract=extract):
                if _held(scalar):
                    return [extract(item) for item in scalar.values]
                return None if size is None else [extract(None)] * size

            yield leaf, element, (size, *shape), items
    elif types.is_temporal(type):
        yield name, type, (), lambda s: s.value if _held(s) else None
    else:
        yield name, type, (), lambda s: s.as_py() if _held(s) else None


def is_number(type):
    return types.is_integer(type) or types.is_floating(type) or types.is_boolean(type)


def in_tensor(type):
    return is_number(type) or types.is_temporal(type)


def comparable(value, type):
    """Lists and Python scalars, with times as integers, and None for NaN."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.astype(np.int64))
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return pa.scalar(value, type).value
    if isinstance(value, list | np.ndarray):
        return [comparable(item, type) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def check(dataset, table, batch_size=7):
    """The dataset gives this table, both as rows and as batches."""
    expected = columns_of(table)
    assert {n: f.shape for n, f in dataset.schema.items()} == {
        name: column.shape for name, column in expected.items()
    }
    check_rows(dataset, expected)
    check_batches(dataset, expected, batch_size)


def check_rows(dataset, expected):
    rows = list(dataset)
    for name, (type, _, values) in expected.items():
        assert comparable([row[name] for row in rows], type) == comparable(values, type), name


def check_batches(dataset, expected, size):
    needs_filling = [
        name for name, c in expected.items() if in_tensor(c.type) and not types.is_floating(c.type)
    ]
    filled = [name for name in needs_filling if _has_null(expected[name])]
    batches = list(dataset.fill_null(**dict.fromkeys(filled, 1)).batch(size))
    for name, (type, shape, values) in expected.items():
        assert len(batches) == -(-len(values) // size)
        for start, batch in zip(range(0, len(values), size), batches, strict=True):
            rows = values[start : start + size]
            if not in_tensor(type):
                assert batch[name] == rows, name
                continue
            wanted = _padded(rows, shape, _dtype(type), 1 if name in filled else math.nan)
            np.testing.assert_array_equal(batch[name], wanted, name, strict=True)
            if shape[:1] == (None,):
                assert batch[f"{name}_length"].tolist() == [len(row or ()) for row in rows], name


def _has_null(column):
    items = column.rows
    for _ in column.shape:
        items = [item for row in items for item in row or ()]
    return None in items


def _dtype(type):
    return np.dtype(type.to_pandas_dtype() if is_number(type) else f"int{type.bit_width}")


def _padded(rows, shape, dtype, null):
    widths, cells = [], [((i,), row) for i, row in enumerate(rows)]
    for size in shape:
        widths.append(
            max((len(row or ()) for _, row in cells), default=0) if size is None else size
        )
        cells = [((*at, i), item) for at, row in cells for i, item in enumerate(row or ())]
    padded = np.zeros((len(rows), *widths), dtype)
    for at, value in cells:
        padded[at] = null if value is None else value
    return padded
