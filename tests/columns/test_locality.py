import numpy as np
import pyarrow as pa
import pytest

from gpuload.columns.block import Block
from gpuload.columns.column import Values
from gpuload.columns.locality import localized
from gpuload.devices import CPU

DTYPES = "int8", "uint16", "float32", "int64", "bool"


@pytest.mark.parametrize("seed", range(6))
def test_the_rows_stay_the_same_for_any_index(seed):
    random = np.random.default_rng(seed)
    stored = (4 << 16) + int(random.integers(200_000)) * (seed % 3)
    arrays = {dtype: random.integers(2**15, size=stored).astype(dtype) for dtype in DTYPES}
    index = random.permutation(stored) if seed % 2 else random.integers(70_000, stored, stored + 9)
    columns = {name: Values(a, pa.from_numpy_dtype(a.dtype)) for name, a in arrays.items()}

    block = localized([Block(CPU, columns, stored).take(index)])

    assert all(block.stored[name] is not columns[name] for name in DTYPES)
    for name, column in block.columns().items():
        np.testing.assert_array_equal(column.data, arrays[name][index])
