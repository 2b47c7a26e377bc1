import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import column, flat, run, write

N = 2000


def ids(rows):
    return flat(column(rows.batch(500), "id"))


def test_parts_are_disjoint_ordered_and_near_their_fractions():
    parts = list(map(ids, gl.from_frame({"id": range(N)}).split([0.7, 0.2, 0.1])))
    assert sorted(flat(parts)) == list(range(N))
    assert all(part == sorted(part) for part in parts)
    np.testing.assert_allclose([len(part) / N for part in parts], [0.7, 0.2, 0.1], atol=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_a_rows_part_follows_from_its_position_alone(tmp_path, seed):
    draw = np.random.default_rng(seed)
    expected = ids(gl.from_frame({"id": range(N)}).split([0.5, 0.5], seed=seed)[1])
    path = write(tmp_path, {"id": range(N)}, group_rows=int(draw.integers(30, 900)), files=3)
    rows = gl.read_parquet(path, block_bytes=int(draw.integers(500, 9000)))
    for part in (
        rows.split([0.5, 0.5], seed=seed)[1].shuffle(),
        rows.shuffle().split([0.5, 0.5], seed=seed)[1],
    ):
        loaders = [gl.Loader(part.batch(64), rank=rank, world_size=3) for rank in range(3)]
        for _ in range(2):
            assert sorted(flat(column(flat(map(run, loaders)), "id"))) == expected
    assert expected != ids(rows.split([0.5, 0.5], seed=seed + 1)[1])


def test_a_key_has_one_part_whatever_its_type_and_place():
    def held_out(keys):
        return set(ids(gl.from_frame(pa.table({"id": keys})).split([0.6, 0.4], by="id")[1]))

    keys = np.arange(120)
    expected = held_out(keys)
    assert 25 < len(expected) < 70
    for dtype in "int8", "uint16", "uint64", "float32":
        assert held_out(np.tile(keys[::-1], 2).astype(dtype)) == expected
    names = [f"user {key}" for key in keys]
    assert held_out(pa.array(names).dictionary_encode()) == held_out(names[::-1])


@pytest.mark.parametrize("fractions", [[0.5, 0.6], [1, 0], [1.5, -0.5], [float("nan"), 1]])
def test_wrong_fractions_are_refused(fractions):
    with pytest.raises(ValueError, match="positive and sum to 1"):
        gl.from_frame({"id": [1]}).split(fractions)


def test_rows_without_positions_or_scalar_keys_are_refused():
    rows = gl.from_rows([{"x": [1]}])
    with pytest.raises(ValueError, match="by="):
        rows.shuffle().take(1).split([0.5, 0.5])
    with pytest.raises(ValueError, match="'x'"):
        rows.split([0.5, 0.5], by="x")
