from collections import Counter

import numpy as np
import pytest

import gpuload as gl
from tests.helpers import column, flat, plain, run, write

N = 120
COLUMNS = {
    "id": range(N),
    "key": [i // 17 for i in range(N)],
    "x": [[i] * (i % 5) for i in range(N)],
}
BETWEEN = {
    "nothing": lambda rows: rows,
    "row ops": lambda rows: rows.cast(id="int32").truncate("x", 2).with_row_index(),
    "functions": lambda rows: rows.filter(lambda f: f["id"] % 3 > 0).map_rows(dict),
    "flatten": lambda rows: rows.select("x").flatten(),
    "split": lambda rows: rows.split([0.5, 0.5])[0],
}


@pytest.fixture
def rows(tmp_path):
    return gl.read_parquet(write(tmp_path / "rows", COLUMNS, group_rows=8), block_bytes=1500)


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("store", ["frame", "memory"])
def test_it_permutes_the_rows_that_come_in_order(rows, tmp_path, store, between):
    stored = {
        "frame": gl.from_frame(COLUMNS),
        "memory": rows.cache(),
        "disk": rows.cache(tmp_path / "cache"),
    }[store]
    shuffled = plain(list(BETWEEN[between](stored).shuffle(1, uniform=True)))
    in_order = plain(list(BETWEEN[between](rows)))
    places = column(gl.from_frame({"n": range(len(in_order))}).shuffle(1, uniform=True), "n")
    assert sorted(places) == list(range(len(in_order))) != places
    assert shuffled == [in_order[place] for place in places]


def test_any_two_rows_may_be_neighbours(rows):
    loader = gl.Loader(rows.select("id").cache().shuffle(uniform=True).batch(N), prefetch=0)
    orders = np.array([run(loader)[0]["id"] for _ in range(60)]) // 20
    pairs = Counter(zip(orders[:, :-1].ravel(), orders[:, 1:].ravel(), strict=True))
    assert len(pairs) == 36 and max(pairs.values()) < 1.6 * min(pairs.values())


@pytest.mark.parametrize("crowded", [False, True])
def test_a_cache_that_was_filled_in_any_order_serves(rows, monkeypatch, crowded):
    if crowded:
        monkeypatch.setattr("gpuload.plan.cache.CachePlanner._merge", lambda *_: None)
    cached = rows.cache()
    next(iter(cached.shuffle()))
    expected = plain(list(gl.from_frame(COLUMNS).shuffle(uniform=True)))
    assert plain(list(cached.shuffle(uniform=True))) == expected


def test_buckets_are_counted_exactly(rows):
    batches = rows.cache().shuffle(uniform=True).bucket("x", max_tokens=12)
    loaders = [gl.Loader(batches, rank=rank, world_size=3) for rank in range(3)]
    lengths, epoch = list(map(len, loaders)), list(map(run, loaders))
    assert list(map(len, epoch)) == lengths
    assert sorted(flat(column(flat(epoch), "id"))) == list(range(N))


def test_rows_without_random_access_are_refused(rows):
    for each in rows, rows.cache().take(5), rows.cache().repeat(), gl.from_rows(lambda: iter([])):
        with pytest.raises(ValueError, match="cache"):
            each.shuffle(uniform=True)
