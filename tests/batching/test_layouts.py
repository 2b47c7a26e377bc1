import itertools
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from gpuload.devices.cpu import Cpu
from tests.helpers import column, flat, plain


def one(lists, layout):
    (batch,) = gl.from_frame({"x": lists}).batch(99, layouts={"x": layout})
    return plain(batch)


def ragged(seed, depth=1, longest=6):
    draw = random.Random(seed)

    def make(depth):
        if not depth:
            return draw.randint(1, 99)
        return [make(depth - 1) for _ in range(draw.randrange(longest))]

    return [make(depth) for _ in range(40)]


def shuffled_batches(lists, type, layout):
    rows = gl.from_frame(pa.table({"id": range(len(lists)), "x": pa.array(lists, type)}))
    for batch in rows.shuffle().batch(7, layouts={"x": layout}):
        yield [lists[i] for i in batch.pop("id")], batch


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(Cpu, "slab_bytes", 1500)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "int64"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("longest", [6, 900])
def test_padding_equals_a_loop(dtype, side, longest):
    layout = gl.Padded(-7, multiple=4, side=side, length="n", mask="{name}_mask")
    type = pa.list_(pa.from_numpy_dtype(np.dtype(dtype)))
    for rows, batch in shuffled_batches(ragged(0, longest=longest), type, layout):
        width = -(-max(map(len, rows)) // 4) * 4

        def pad(row, value, width=width):
            filler = [value] * (width - len(row))
            return row + filler if side == "right" else filler + row

        assert plain(batch) == {
            "x": [pad(row, -7) for row in rows],
            "n": list(map(len, rows)),
            "x_mask": [pad([True] * len(row), False) for row in rows],
        }
        assert [array.dtype for array in batch.values()] == [dtype, "int32", "bool"]


@pytest.mark.parametrize("seed", range(5))
def test_nested_lists_in_every_layout_equal_a_loop(seed):
    lists, type = ragged(seed, depth=2, longest=4), pa.list_(pa.list_(pa.int32()))
    layouts = gl.Padded(-1), gl.Ragged(), gl.Sparse()
    each = (shuffled_batches(lists, type, layout) for layout in layouts)
    for (rows, padded), (_, offsets), (_, sparse) in zip(*each, strict=True):
        shape = len(rows), max(map(len, rows)), max(map(len, flat(rows)), default=0)
        dense, lengths = np.full(shape, -1), np.zeros(shape[:2], int)
        for i, row in enumerate(rows):
            for j, inner in enumerate(row):
                dense[i, j, : len(inner)], lengths[i, j] = inner, len(inner)
        assert plain(padded) == plain(
            {"x": dense, "x_length": map(len, rows), "x_length_1": lengths}
        )
        assert plain(offsets) == {
            "x": flat(flat(rows)),
            "x_offsets": list(itertools.accumulate(map(len, rows), initial=0)),
            "x_offsets_1": list(itertools.accumulate(map(len, flat(rows)), initial=0)),
        }
        assert plain(sparse) == plain(
            {"x": flat(flat(rows)), "x_indices": np.argwhere(dense > 0), "x_shape": shape}
        )


def test_a_width_is_kept_and_cuts_only_when_asked():
    assert one([[1], [2, 3]], gl.Padded(width=3, length=None)) == {"x": [[1, 0, 0], [2, 3, 0]]}
    cut = gl.Padded(width=2, truncate=True)
    assert one([[1], [2, 3, 4]], cut) == {"x": [[1, 0], [2, 3]], "x_length": [1, 2]}
    assert one(np.arange(6).reshape(2, 3), cut) == {"x": [[0, 1], [3, 4]], "x_length": [2, 2]}
    with pytest.raises(gl.DataError, match=r"'x' has 3 items.*truncate=True"):
        one([[2, 3, 4]], gl.Padded(width=2))


def test_dense_names_the_position_and_both_shapes():
    with pytest.raises(gl.DataError, match=r"'x'.*\(2,\).*position 2.*\(1,\)"):
        one([[1, 2], [3, 4], [5]], gl.Dense())


def test_a_batch_of_empty_lists_has_no_width():
    lists = pa.array([[], None], pa.list_(pa.int32()))
    assert one(lists, gl.Padded()) == {"x": [[], []], "x_length": [0, 0]}
    assert one(lists, gl.Ragged()) == {"x": [], "x_offsets": [0, 0, 0]}


def test_a_layout_gives_a_strings_bytes():
    assert one(["é", "a"], gl.Padded()) == {"x": [[195, 169], [97, 0]], "x_length": [2, 1]}
    assert one(["é", "a"], gl.Ragged()) == {"x": [195, 169, 97], "x_offsets": [0, 2, 3]}


def test_strings_bytes_and_decimals_are_python_lists():
    data = {"s": ["a", None], "b": [b"\0", b""], "d": [Decimal("1.25"), None]}
    assert list(gl.from_frame(data).batch(2)) == [data]


def test_a_made_key_must_not_clash_with_a_column():
    rows = gl.from_frame({"x": [[1]], "x_length": [5]})
    with pytest.raises(ValueError, match="two keys 'x_length'"):
        rows.batch(1)
    assert column(rows.batch(1, layouts={"x": gl.Padded(length=None)}), "x_length") == [[5]]


def test_a_padding_value_must_fit():
    with pytest.raises(ValueError, match="-100 does not fit uint8"):
        gl.from_frame({"x": [[1]]}).cast(x="uint8").batch(1, layouts={"x": gl.Padded(-100)})


def test_an_enormous_batch_is_refused_before_it_is_allocated():
    with pytest.raises(gl.DataError, match="limit is 8 GiB"):
        one([[1], [2]], gl.Padded(width=2**31))


def test_truncate_is_not_a_side():
    with pytest.raises(TypeError, match="keeps a row's start"):
        gl.Padded(width=2, truncate="left")
