"""Random chains of steps over every kind of column, against the same steps on Python lists."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest

import gpuload as gl
from tests.helpers import flat, plain, write

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "key": pa.string(),
        "small": pa.uint16(),
        "maybe": pa.float32(),
        "tokens": pa.list_(pa.int32()),
        "pair": pa.list_(pa.int16(), 2),
        "nested": pa.list_(pa.list_(pa.int8())),
    }
)


def make_row(draw, i):
    return {
        "id": i,
        "key": f"k{i // 9}",
        "small": draw.randrange(60_000),
        "maybe": draw.choice([None, i / 2]),
        "tokens": [draw.randint(1, 999) for _ in range(draw.randrange(7))],
        "pair": [i, -i],
        "nested": [[j + 1] * draw.randrange(3) for j in range(draw.randrange(3))],
    }


def steps(draw, folder):
    """Pairs of a step and its meaning. A shuffle changes nothing, since order is not compared."""
    n, size = draw.randrange(5, 40), draw.randint(1, 4)
    ordered = [
        (lambda d: d.take(n), lambda rows: rows[:n]),
        (lambda d: d.cache(), list),
        (lambda d: d.cache(folder), list),
        (lambda d: d.window(size).flatten(), list),
        (
            lambda d: d.sort("key", "small"),
            lambda rows: sorted(rows, key=lambda r: (r["key"], r["small"])),
        ),
    ]
    anywhere = [
        (
            lambda d: d.filter(lambda f: f["id"] % 4 > 0),
            lambda rows: [r for r in rows if r["id"] % 4],
        ),
        (
            lambda d: d.map(lambda f: f.assign(id=f["id"] + 1)),
            lambda rows: [r | {"id": r["id"] + 1} for r in rows],
        ),
        (lambda d: d.map_rows(lambda row: row), list),
        (lambda d: d.cast(tokens="int64", small="float64"), list),
        (
            lambda d: d.fill_null(maybe=-1),
            lambda rows: [r | {"maybe": -1} if r["maybe"] is None else r for r in rows],
        ),
        (lambda d: d.repeat(2), lambda rows: rows * 2),
        (
            lambda d: d.window(size, along="tokens"),
            lambda rows: [
                r | {"tokens": r["tokens"][i : i + size]}
                for r in rows
                for i in range(0, len(r["tokens"]), size)
            ],
        ),
    ]
    shuffle = (lambda d: d.shuffle(n), list)
    return [
        *draw.sample(ordered + anywhere, draw.randrange(4)),
        *draw.sample([shuffle] * 4 + anywhere, draw.randrange(4)),
    ]


def unbatched(batch):
    for values in zip(*plain(batch).values(), strict=True):
        row = dict(zip(batch, values, strict=True))
        assert not any(row["tokens"][row["tokens_length"] :])
        inner = zip(row["nested"], row.pop("nested_length_1"), strict=True)
        yield row | {
            "maybe": None if math.isnan(row["maybe"]) else row["maybe"],
            "tokens": row["tokens"][: row["tokens_length"]],
            "nested": [items[:n] for items, n in inner][: row["nested_length"]],
        }


@pytest.mark.parametrize("seed", range(120))
def test_batches_hold_the_rows_that_the_steps_mean(tmp_path, seed):
    draw = random.Random(seed)
    rows = [make_row(draw, i) for i in range(draw.randint(20, 60))]
    table, block_bytes = pa.Table.from_pylist(rows, SCHEMA), draw.choice([900, 3000, 1 << 20])
    dataset = gl.from_frame(table, block_bytes=block_bytes)
    if seed % 2:
        path = write(tmp_path / "data", table, group_rows=draw.randint(3, 30), files=2)
        dataset = gl.read_parquet(path, block_bytes=block_bytes)
    for step, meaning in steps(draw, tmp_path / "cache"):
        dataset, rows = step(dataset), meaning(rows)

    size, world = draw.randint(1, 9), draw.choice([1, 1, 3])
    batches = dataset.batch(size) if seed % 3 else dataset.bucket("tokens", max_tokens=6 * size)
    options = {"device": "cpu", "world_size": world, "even": False}
    loaders = [
        gl.Loader(batches, draw.choice(["numpy", "torch"]), rank=r, **options) for r in range(world)
    ]
    found = [
        {name: row[name] for name in SCHEMA.names} for row in flat(map(unbatched, flat(loaders)))
    ]

    def order(row):
        return row["id"], row["tokens"]

    assert sorted(found, key=order) == sorted(rows, key=order)


def test_shuffled_floats_with_nulls_keep_their_values():
    (batch,) = gl.from_frame(pa.table({"y": [1.0, None, 3.0, 4.0]})).shuffle().batch(4)
    np.testing.assert_array_equal(np.sort(plain(batch["y"])), [1, 3, 4, np.nan])
