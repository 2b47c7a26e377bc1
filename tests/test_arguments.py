"""Huge and odd arguments give the result or a clear error, and remedies run as they are printed."""

import itertools
import random
import re

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from gpuload import samplers
from tests.helpers import column, flat, plain

ROWS = gl.from_frame(
    {"x": range(12), "t": [[1] * (i % 3 + 1) for i in range(12)]}, block_bytes=4096
)


def huge(seed):
    rng = random.Random(seed)
    return [2**63 - 1, 2**63, np.uint64(2**64 - 1), 10**400, rng.getrandbits(99) | 1 << 62]


def first(batches, count=20, **options):
    with gl.Loader(batches, **{"prefetch": 0} | options) as loader:
        return column(itertools.islice(loader, count), "x")


def pairs(block_bytes):
    return gl.from_frame({"x": range(4)}, block_bytes=1000 * int(block_bytes)).window(2)


BEYOND_THE_DATA = {
    "batch": lambda n: first(ROWS.batch(n)),
    "dropped batch": lambda n: first(ROWS.batch(n, drop_remainder=True)),
    "batch on ranks": lambda n: first(ROWS.batch(n), rank=1, world_size=2),
    "batch_size": lambda n: first(ROWS.bucket("t", batch_size=n)),
    "batch sizes": lambda n: first(ROWS.bucket("t", batch_size=[n, 2], boundaries=[1])),
    "max_tokens": lambda n: first(ROWS.bucket("t", max_tokens=n)),
    "boundary": lambda n: first(ROWS.bucket("t", batch_size=3, boundaries=[1, n])),
    "boundaries": lambda n: first(ROWS.bucket("t", batch_size=3, boundaries=n)),
    "take": lambda n: first(ROWS.take(n).batch(5).take(n)),
    "repeat": lambda n: first(ROWS.repeat(n).batch(5)),
    "repeated batches": lambda n: first(ROWS.batch(5).repeat(n)),
    "prefetch and steps": lambda n: first(ROWS.batch(5), prefetch=n, steps=n),
    "workers": lambda n: first(ROWS.map_rows(dict, workers=n).batch(5)),
    "block_bytes": lambda n: first(gl.mix([pairs(n), pairs(n)], [1, 2]).shuffle().batch(5)),
    "shuffled windows": lambda n: first(pairs(n).shuffle().batch(5)),
    "fixed buckets": lambda n: plain(samplers.FixedBucketSampler([1, 2, 3], n, num_buckets=1)),
    "sorted buckets": lambda n: plain(samplers.SortedBucketSampler([1, 2, 3], n, mult=2)),
    "budget": lambda n: plain(samplers.BoundedBudgetSampler([1, 2, 3], n, n, shuffle=False)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", BEYOND_THE_DATA)
def test_a_limit_that_the_data_never_reaches_may_be_of_any_size(kind):
    use = BEYOND_THE_DATA[kind]
    expected = use(1000)
    assert [use(number) for number in huge(kind)] == [expected] * 5


def at_epoch(epoch):
    gl.Loader(ROWS.batch(5), steps=2).set_epoch(epoch)


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda n: ROWS.pack("t", n), "length must be at most"),
        (lambda n: ROWS.flatten(cycle_length=n), "cycle_length must be at most"),
        (lambda n: ROWS.map_rows(dict, workers=n, pool="process"), "workers must be at most"),
        (lambda n: gl.Padded(width=n), "width must be at most"),
        (lambda n: gl.Padded(multiple=n), "multiple must be at most"),
        (lambda n: ROWS.bucket("t", max_tokens=9, batch_multiple=n), "multiple must be at most"),
        (lambda n: first(ROWS.repeat(n).shuffle().take(5).batch(5)), "shuffle needs a list"),
        (lambda n: first(ROWS.repeat().take(n).sort("x").batch(5)), "sort needs a list"),
        (lambda n: first(ROWS.repeat().skip(n).batch(5)), "for ever"),
        (lambda n: len(gl.Loader(ROWS.repeat(n).batch(5))), "needs a list"),
        (lambda n: len(gl.Loader(ROWS.repeat(10**5).repeat(10**5).batch(n))), "needs a list"),
        (lambda n: len(gl.Loader(ROWS.batch(5).repeat(n))), "no len"),
        (lambda n: len(gl.Loader(ROWS.batch(5).repeat().take(n))), "no len"),
        (lambda n: first(ROWS.batch(5), rank=0, world_size=n), "world_size must be at most"),
        (lambda n: first(ROWS.repeat().batch(5), rank=0, world_size=n), "world_size must be at"),
        (at_epoch, "too far"),
        (lambda n: samplers.FixedBucketSampler([1], 1, num_buckets=n), "num_buckets must be at"),
        (lambda n: samplers.SplitSampler(9, repeat=n), "repeat must be at most"),
    ],
)
def test_work_that_would_never_end_is_refused(use, message):
    for number in huge(message):
        with pytest.raises((ValueError, TypeError), match=message):
            use(number)


@pytest.mark.parametrize(
    "use, name",
    [
        (lambda value: ROWS.batch(value), "size"),
        (lambda value: ROWS.shuffle(value), "seed"),
        (lambda value: ROWS.bucket("t", batch_size=2, boundaries=[1, value]), "boundaries"),
        (lambda value: ROWS.pack("t", 4, strategy=value), "strategy"),
        (lambda value: gl.mix([ROWS, ROWS], [1, value]), "weight"),
        (lambda value: gl.Loader(ROWS.batch(1), prefetch=value), "prefetch"),
    ],
)
def test_an_odd_argument_is_named(use, name):
    for value in float("inf"), float("nan"), None, "3", [], np.array([1, 2]):
        with pytest.raises((ValueError, TypeError), match=name):
            use(value)


def test_weights_do_not_overflow_their_own_type():
    small, usual = (gl.mix([ROWS, ROWS], w).batch(5) for w in (np.int8([100, 100]), [1, 1]))
    assert first(small) == first(usual)
    with pytest.raises(ValueError, match="finite"):
        gl.mix([ROWS, ROWS], [1e308, 1e308])


@pytest.mark.filterwarnings("ignore")
def test_a_vast_repeat_of_nothing_ends():
    assert first(ROWS.take(0).repeat(10**30).batch(2)) == []
    assert first(ROWS.take(0).batch(2).repeat(10**30)) == []


def endless_mix():
    return gl.mix([ROWS.repeat(), ROWS.shuffle().repeat()], [9, 1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 2}])
@pytest.mark.parametrize("endless", [endless_mix(), ROWS.repeat().skip(1)])
def test_an_endless_search_for_a_row_raises(endless, options):
    for rows in endless.filter(lambda f: f["x"] < 0), endless.window(9, along="t", horizon=1):
        with pytest.raises(gl.DataError, match="left no row"):
            first(rows.batch(2), **options)


@pytest.mark.filterwarnings("ignore")
def test_one_row_in_each_pass_keeps_an_endless_mix_going():
    rare = gl.from_frame({"x": range(-1, 99)}, block_bytes=64).repeat()
    mixed = gl.mix([rare, gl.from_frame({"x": [1]}, block_bytes=64).repeat()], [1, 1])
    assert flat(first(mixed.filter(lambda f: f["x"] < 0).batch(1), 4)) == [-1] * 4


NAMES = ["plain", "class", "a b", "a.b", "it's", 'say "x"', "ﬁ", "1st", "back\\slash", "self"]


def remedied(rows, fail, method):
    """The dataset after the call that an error has proposed."""
    with pytest.raises((ValueError, gl.Error)) as caught:
        fail()
    proposed = re.search(rf"(?:use|Use|write) ({method}\(.*\))", str(caught.value))[1]
    return eval("rows." + proposed.replace("...", "0"))


@pytest.mark.parametrize("name", NAMES)
def test_remedies_run_whatever_a_column_is_called(name):
    rows = gl.from_frame({"old": [1], "y": [2]})
    renamed = remedied(rows, lambda: rows.rename(old=name, z="y"), "rename")
    assert plain(renamed) == [{name: 1, "z": 2}]

    rows = gl.from_frame(pa.table({name: [1, None]}))
    assert column(remedied(rows, lambda: list(rows.batch(2)), "fill_null"), name) == [1, 0]

    rows = gl.from_frame({name: [0, 1, 0], "x": [1, 2, 3]})
    in_runs = remedied(rows, lambda: list(rows.window(2, by=name)), "sort")
    assert column(in_runs.window(2, by=name), "x") == [[1, 3], [2]]
