import random

import numpy as np
import pytest

import gpuload as gl
from tests.helpers import column, plain


def interleave(lists, slots):
    waiting, held, out, slot = list(lists), [None] * slots, [], 0
    while waiting or any(items is not None for items in held):
        if held[slot] is None and waiting:
            held[slot] = list(waiting.pop(0))
        if held[slot]:
            out.append(held[slot].pop(0))
        else:
            held[slot] = None
        slot = (slot + 1) % slots
    return out


def test_flattening_windows_of_one_restores_the_rows():
    rows = gl.from_rows([{"x": i, "s": str(i), "l": [i] * i} for i in range(5)])
    assert plain(rows.window(1).flatten()) == [
        {"x": i, "s": str(i), "l": [i] * i} for i in range(5)
    ]


def test_two_windows_at_a_time():
    rows = gl.from_frame({"x": np.arange(42)}).window(6).flatten(cycle_length=2)
    assert column(rows, "x")[:4] == [0, 6, 1, 7]


@pytest.mark.parametrize("seed", range(20))
def test_items_are_taken_in_turn_and_keep_their_scalars(seed):
    draw = random.Random(seed)
    lists = [[100 * i + j for j in range(draw.randrange(7))] for i in range(25)]
    slots = draw.randint(1, 5)
    rows = gl.from_frame({"id": np.arange(25), "x": lists}, block_bytes=draw.choice([99, 9999]))
    expected = [{"id": x // 100, "x": x} for x in interleave(lists, slots)]
    assert plain(rows.flatten(cycle_length=slots)) == expected


def test_lists_of_unequal_length_cannot_be_flattened_together():
    with pytest.raises(gl.DataError, match="2 items in 'a' and 1 in 'b'"):
        list(gl.from_rows([{"a": [1, 2], "b": [1]}]).flatten())


def test_there_must_be_a_list():
    with pytest.raises(ValueError, match="needs a list column"):
        gl.from_rows([{"a": 1}]).flatten()
