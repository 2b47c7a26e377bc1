"""Seeded random Arrow types, and values of them."""

import decimal
import re

import numpy as np
import pyarrow as pa

types = pa.types

INTEGERS = [pa.from_numpy_dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
TIMES = [
    pa.timestamp("ms"),
    pa.timestamp("us", "Asia/Tokyo"),
    pa.timestamp("ns", "UTC"),
    pa.date32(),
    pa.time32("ms"),
    pa.time64("us"),
    pa.time64("ns"),
    *map(pa.duration, ("s", "ms", "us", "ns")),
]
DECIMALS = [pa.decimal32(7, 2), pa.decimal64(15, 0), pa.decimal128(30, 9), pa.decimal256(50, 20)]
TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)]
SCALARS = [pa.bool_(), pa.null(), *INTEGERS, *FLOATS, *TIMES, *DECIMALS, *TEXTS, *BINARIES]


def random_type(rng, depth):
    if not depth or rng.random() < 0.25:
        return rng.choice(
            [
                *SCALARS,
                pa.dictionary(pa.int8(), pa.string()),
                pa.dictionary(pa.int32(), pa.int64()),
                pa.fixed_shape_tensor(rng.choice([*INTEGERS, *FLOATS]), [2, 3]),
                pa.fixed_shape_tensor(pa.int16(), [2, 1, 3], permutation=[2, 0, 1]),
                pa.uuid(),
                pa.json_(),
                pa.bool8(),
            ]
        )
    inner = random_type(rng, depth - 1)
    return rng.choice(
        [
            pa.list_(inner),
            pa.large_list(inner),
            pa.list_view(inner),
            pa.list_(inner, rng.randint(1, 3)),
            pa.map_(rng.choice([pa.string(), pa.int32()]), inner),
            pa.struct({"a": inner, "b": random_type(rng, depth - 1)}),
        ]
    )


def random_table(rng, rows, string_views=True):
    columns, count = {}, rng.randint(1, 4)
    while len(columns) < count:
        type = random_type(rng, depth=3)
        if string_views or not re.search("(string|binary)_view", str(type)):
            columns[f"c{len(columns)}"] = random_array(rng, type, rows, rng.choice([0, 0.2]))
    return pa.table(columns)


def random_array(rng, type, rows, nulls):
    """``nulls`` is their share at every level."""
    missing = [rng.random() < nulls for _ in range(rows)]
    mask = pa.array(missing, pa.bool_()) if any(missing) else None
    if isinstance(type, pa.BaseExtensionType):
        return type.wrap_array(random_array(rng, type.storage_type, rows, nulls))
    if types.is_dictionary(type):
        values = random_array(rng, type.value_type, 4, 0).unique()
        indices = [None if gone else rng.randrange(len(values)) for gone in missing]
        return pa.DictionaryArray.from_arrays(pa.array(indices, type.index_type), values)
    if types.is_struct(type):
        children = [random_array(rng, child.type, rows, nulls) for child in type]
        return pa.StructArray.from_arrays(children, fields=list(type), mask=mask)
    if types.is_fixed_size_list(type):
        items = random_array(rng, type.value_type, rows * type.list_size, nulls)
        return pa.FixedSizeListArray.from_arrays(items, type=type, mask=mask)
    if types.is_nested(type):
        return _lists(
            rng, type, [0 if gone else rng.randint(0, 3) for gone in missing], mask, nulls
        )
    values = [None if gone else _scalar(rng, type) for gone in missing]
    return pa.array(values, type)


def _lists(rng, type, lengths, mask, nulls):
    offsets = np.cumsum([0, *lengths]).tolist()
    if types.is_map(type):
        keys = random_array(rng, type.key_type, offsets[-1], 0)
        items = random_array(rng, type.item_type, offsets[-1], nulls)
        return pa.MapArray.from_arrays(offsets, keys, items, type, mask=mask)
    items = random_array(rng, type.value_type, offsets[-1], nulls)
    if types.is_list_view(type):
        return pa.ListViewArray.from_arrays(offsets[:-1], lengths, items, type, mask=mask)
    kind = pa.LargeListArray if types.is_large_list(type) else pa.ListArray
    return kind.from_arrays(offsets, items, type, mask=mask)


def _scalar(rng, type):
    if types.is_null(type):
        return None
    if types.is_boolean(type):
        return rng.random() < 0.5
    if types.is_integer(type):
        limits = np.iinfo(type.to_pandas_dtype())
        return rng.choice([limits.min, limits.max, 0, rng.randint(limits.min, limits.max)])
    if types.is_floating(type):
        number = rng.choice([np.nan, np.inf, -0.0, *(rng.gauss(0, 100) for _ in range(5))])
        return type.to_pandas_dtype()(number)
    if types.is_date(type):
        return rng.randint(-50_000, 50_000) * (86_400_000 if types.is_date64(type) else 1)
    if types.is_temporal(type):
        day = 86_400 * {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[type.unit]
        if types.is_time(type):  # Python's times of day end at microseconds.
            return rng.randrange(0, day, 1000)
        return rng.randint(-day, day) * 20_001
    if types.is_decimal(type):
        most = 10**type.precision - 1
        return decimal.Decimal(f"{rng.choice([0, rng.randint(-most, most)])}e-{type.scale}")
    if type in TEXTS:
        return "".join(rng.choices("ab\0é語🙂", k=rng.choice([0, 1, 2, 20])))
    return rng.randbytes(
        type.byte_width if types.is_fixed_size_binary(type) else rng.randint(0, 20)
    )
