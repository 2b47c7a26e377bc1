from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tests.helpers import write
from tests.petastorm.writing import NDARRAY, PNG, SCALAR, Field, npy, png, write_schema

SHAPE = (32, 16, 3)
FIELDS = [
    Field("id", np.int64, (), SCALAR),
    Field("id2", np.int32, (), SCALAR),
    Field("half", np.float64, (), SCALAR),
    Field("odd", np.bool_, (), SCALAR),
    Field("byte", np.uint8, (), SCALAR),
    Field("price", Decimal, (), SCALAR),
    Field("shelf", np.str_, (), SCALAR),
    Field("photo", np.uint8, SHAPE, PNG),
    *(Field(dtype.__name__, dtype, SHAPE, NDARRAY) for dtype in (np.float32, np.uint16, np.uint32)),
    Field("sensors", np.str_, (1,), NDARRAY),
    Field("maybe", np.int32, (), SCALAR, True),
]


def _row(id):
    bits = np.random.default_rng(id).integers(0, 2**32, SHAPE)
    return {
        "id": id,
        "id2": id % 2,
        "half": id / 2,
        "odd": id % 2 == 1,
        "byte": 155 + id,
        "price": Decimal(id) / 100,
        "shelf": f"s_{id // 20}",
        "photo": bits.astype("uint8"),
        **{dtype: bits.astype(dtype) for dtype in ("float32", "uint16", "uint32")},
        "sensors": np.array([f"sensor {id}"]),
        "maybe": id if id % 3 else None,
    }


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """A petastorm dataset of 100 rows: 5 partitions, each with 2 row groups of 10."""
    folder, rows = tmp_path_factory.mktemp("store"), list(map(_row, range(100)))
    encoders = {f.name: png if f.codec is PNG else npy for f in FIELDS if f.codec is not SCALAR}
    types = dict.fromkeys(["id2", "byte", "maybe"], pa.int16()) | {"price": pa.decimal128(5, 2)}
    for start in range(0, 100, 20):
        columns = {name: [row[name] for row in rows[start : start + 20]] for name in rows[0]}
        columns |= {name: list(map(encode, columns[name])) for name, encode in encoders.items()}
        columns |= {name: pa.array(columns[name], type) for name, type in types.items()}
        write(folder / f"shelf={columns.pop('shelf')[0]}", columns, group_rows=10)
    return SimpleNamespace(url=write_schema(folder, FIELDS), rows=rows, fields=FIELDS)


@pytest.fixture(scope="session")
def plain_url(tmp_path_factory):
    """Parquet without petastorm's schema: 50 rows, in row groups of 10."""
    ids = np.arange(50)
    columns = {
        "id": ids,
        "small": ids.astype("uint16"),
        "nine": [list(range(i, i + 9)) for i in ids],
        "text": [f"row {i}" for i in ids],
        "day": ids.astype("datetime64[D]"),
        "time": pa.array(ids, pa.timestamp("us", "Europe/Paris")),
    }
    return write(tmp_path_factory.mktemp("plain"), columns, group_rows=10).as_uri()
