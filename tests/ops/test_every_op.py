"""What every op owes: the right rows on any ranks, an exact ``len``, and an exact resume."""

import json
from itertools import islice

import numpy as np
import pytest

import gpuload as gl
from tests.helpers import flat
from tests.ops.every_op import CASES, delivered, source, tally

NOT_OPS = {"batch", "bucket", "explain", "schema"}


def test_every_method_has_a_case():
    methods = {name for name in dir(gl.Dataset) if not name.startswith("_")}
    assert methods - NOT_OPS <= CASES.keys()


def ranks(batches, world, state=None):
    options = {"device": "cpu", "prefetch": 0, "world_size": world}
    loaders = [gl.Loader(batches, rank=rank, **options) for rank in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


@pytest.mark.parametrize(("world", "shuffled"), [(1, False), (2, True)])
@pytest.mark.parametrize("op", CASES)
def test_ranks_len_and_resume(tmp_path, op, world, shuffled):
    pipeline, name, expected = CASES[op]
    rows = pipeline(source(tmp_path))
    batches = (rows.shuffle() if shuffled else rows).batch(3)

    lengths = list(map(len, ranks(batches, world)))
    whole = [list(iter(loader)) for loader in ranks(batches, world)]
    assert list(map(len, whole)) == lengths == lengths[:1] * world
    assert tally(delivered(flat(whole), name)) == tally(expected)

    loaders = ranks(batches, world)
    before = flat(islice(loader, 2) for loader in loaders)
    state = loaders[0].state_dict()
    for loader, unbroken in zip(ranks(batches, world, state), whole, strict=True):
        np.testing.assert_equal(list(iter(loader)), unbroken[2:])
    rest = flat(ranks(batches, 3 - world, state))
    assert tally(delivered(before + rest, name)) == tally(expected)
