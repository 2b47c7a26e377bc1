"""Hashing and looking up on a GPU, against mmh3 and a dict."""

import mmh3
import numpy as np
import pyarrow as pa
import pytest

from gpuload import devices
from gpuload.columns.block import Block
from gpuload.columns.hashing import hashed
from gpuload.columns.vocabulary import Vocabulary

RANDOM = np.random.default_rng(0)
COLUMNS = {
    **{
        dtype: RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 500, dtype).tolist()
        for dtype in ("int8", "uint16", "int32", "uint32", "int64", "uint64")
    },
    "binary": [RANDOM.bytes(length) for length in RANDOM.integers(0, 30, 500)],
}


def _on_gpu(values, type, change):
    device = devices.choose("cuda")
    block = Block.from_arrow(pa.table({"x": pa.array([None, *values], type)}), "").to(device)
    with device.working("test"):
        return block.holding({"x": change(device, block.stored["x"])}).to_arrow()["x"].to_pylist()


@pytest.mark.parametrize("type", COLUMNS)
def test_hashes_are_murmur3s(type):
    values = COLUMNS[type]
    encoded = values if type == "binary" else [(v % 2**64).to_bytes(8, "little") for v in values]
    for buckets in 1, 1009, 2**31:
        found = _on_gpu(values, type, lambda *on, buckets=buckets: hashed(*on, buckets))
        assert found == [None, *(mmh3.hash(each, signed=False) % buckets for each in encoded)]


@pytest.mark.parametrize("type", COLUMNS)
def test_ids_are_a_dicts(type):
    values = COLUMNS[type]
    known = {entry: id for id, entry in enumerate(dict.fromkeys(values[::3]), 1)}
    found = _on_gpu(values, type, Vocabulary(list(known)).look_up)
    assert found == [0, *(known.get(value, 0) for value in values)]
