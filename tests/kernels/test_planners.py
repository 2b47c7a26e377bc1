import collections
import random

import numpy as np
import pyarrow as pa
import pytest

from gpuload import DataError
from gpuload.columns.arrow import leaves, to_arrow
from gpuload.columns.gather import compact
from gpuload.devices import CPU
from gpuload.formats.randomness import derive, permutation
from gpuload.kernels.pack import best_fit


@pytest.mark.parametrize("count", [0, 1, 2, 63, 64, 65, 1000, 300_007])
def test_a_permutation_has_every_index_once(count):
    assert np.array_equal(np.sort(permutation(CPU, count, derive(count))), np.arange(count))


def test_all_orders_of_four_are_about_equally_likely():
    counts = collections.Counter(tuple(permutation(CPU, 4, derive(key))) for key in range(4800))
    chi_squared = sum((count - 200) ** 2 / 200 for count in counts.values())
    assert len(counts) == 24 and chi_squared < 50  # 23 degrees of freedom: p is about 0.001.


@pytest.mark.parametrize("lag", [1, 2, 512, 1024])
def test_neighbours_in_a_large_permutation_are_unrelated(lag):
    order = permutation(CPU, 500_000, derive("lag")) * 16 // 500_000
    pairs = np.bincount(order[lag:] * 16 + order[:-lag], minlength=256)
    assert ((pairs - pairs.mean()) ** 2 / pairs.mean()).sum() < 320


@pytest.mark.parametrize("seed", range(10))
def test_best_fit_always_takes_the_fullest_row_with_room(seed):
    draw = random.Random(seed)
    capacity = draw.randint(1, 300)
    sizes = sorted((draw.randint(1, capacity) for _ in range(200)), reverse=True)
    rooms = []
    for size, row in zip(sizes, best_fit(np.array(sizes), capacity).tolist(), strict=True):
        best = min((room for room in rooms if room >= size), default=capacity)
        rooms += [capacity] * (row == len(rooms))
        assert rooms[row] == best
        rooms[row] -= size


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32"])
def test_a_code_outside_its_dictionary_is_refused(dtype):
    def column(*codes):
        codes = pa.array(np.array(codes).astype(dtype))
        return leaves(pa.DictionaryArray.from_arrays(codes, ["a", None, "bc"], safe=False))[0]

    assert to_arrow(compact(CPU, column(2, 1, 0, 2))).to_pylist() == ["bc", None, "a", "bc"]
    for code in 3, -1:
        with pytest.raises(DataError, match="outside its dictionary"):
            column(0, code)
