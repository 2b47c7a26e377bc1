"""States at telling moments of an epoch, for every op, with digests of the batches that follow.

``python -m tests.formats.checkpoints FOLDER`` adds them to a set, and refuses any whose rows
differ from those of a plain loop.
"""

import hashlib
import json
import re
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np

import gpuload as gl
from tests.helpers import flat, plain
from tests.loading.pipelines import ALL, LENGTHS, ROWS, ids

IDS = range(ROWS)
ITEMS = [[100 * i + j for j in range(n)] for i, n in enumerate(LENGTHS)]
KEPT = [i for i in IDS if i % 3]
OTHERS = range(-7, 0)


def files(source, **options):
    return gl.read_parquet(source, block_bytes=700, **options)


def with_total(row):
    return {**row, "total": row["x"].sum()}


def frame():
    holes = [None if i % 4 else i / 2 for i in IDS]
    return gl.from_frame({"id": np.arange(ROWS), "holes": holes}, block_bytes=200)


def windows(size, shift, stride=1, *, full, series=(IDS,)):
    found = (run[first::stride][:size] for run in series for first in range(0, len(run), shift))
    return [window for window in found if len(window) == size or not full]


SERIES = [[i for i in IDS if i // 13 == key] for key in range(4)]
RAGGED = {"id": gl.Ragged()}

# Each takes the source and a scratch folder, and comes with the ids that an epoch must hold.
MORE = {
    "filters": (lambda s, _: files(s, filters=[("id", ">", 6)]).shuffle(1).batch(3), IDS[7:]),
    "column ops": (
        lambda s, _: (
            files(s)
            .shuffle(2)
            .rename(a="key")
            .map_rows(with_total)
            .cast(a="float32", total="float32")
            .stack(both=["a", "total"])
            .select("id", re.compile("bo.*"))
            .batch(4)
        ),
        IDS,
    ),
    "frame": (lambda *_: frame().fill_null(holes=-1).shuffle(3).batch(3), IDS),
    "disk cache": (lambda s, path: files(s).cache(path).shuffle().bucket("x", batch_size=3), IDS),
    "concat pack": (
        lambda s, _: (
            files(s, columns="x").rename(id="x").shuffle().pack("id", 1, strategy="concat").batch(9)
        ),
        flat(ITEMS),
    ),
    "horizon": (
        lambda s, _: files(s).window(2, 1, 2, horizon=1, by="key", time="id").shuffle().batch(3),
        flat(window[:2] for window in windows(3, 1, 2, full=True, series=SERIES)),
    ),
    "short windows": (
        lambda s, _: (
            files(s).window(4, 3, by="key").shuffle().bucket("id", batch_size=2, layouts=RAGGED)
        ),
        flat(windows(4, 3, full=False, series=SERIES)),
    ),
    "shuffled twice": (lambda s, _: files(s).shuffle(1).shuffle(2).batch(4), IDS),
    "shuffled passes": (lambda s, _: files(s).repeat(2).shuffle().batch(7), [*IDS, *IDS]),
}
EXACT = {kind: expected for kind, (_, expected) in MORE.items()} | {
    **dict.fromkeys(["filter", "filtered bucket", "cache"], KEPT),
    "window": [window[0] for window in windows(5, 2, full=False)],
    "series": [window[0] for window in windows(3, 1, full=True, series=SERIES)],
    "along": [window[0] for window in windows(3, 3, full=False, series=ITEMS)],
    "flatten": flat(ITEMS),
    "repeat": [*range(13)] * 2,
    "repeated batches": [*range(14)] * 2,
}
# Where chance decides which rows come: the ids to draw on, and how often each may come.
DRAWN = {
    **{key: Counter(IDS) for key in ["take", "dropped remainder", "dropped buckets"]},
    **{key: Counter([*IDS, *([*OTHERS] * 3)]) for key in ["mix", "bucketed mix", "mapped mix"]},
    **{
        key: Counter([*range(14)] * 12)
        for key in ["steps of batches", "endless rows", "endless buckets", "shuffled repeat"]
    },
    "endless mix": Counter([*IDS] * 2 + [*OTHERS] * 10),
}
KINDS = [*ALL, *MORE]


def build(kind, source, scratch):
    return ALL[kind](files(source)) if kind in ALL else MORE[kind][0](source, scratch / "cache")


def digest(batches):
    """Of every key, dtype, shape and value."""
    shown = [
        [(key, str(getattr(value, "dtype", "")), plain(value)) for key, value in batch.items()]
        for batch in batches
    ]
    return hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:12]


def ranks(batches, world, state=None):
    loaders = [
        gl.Loader(batches, device="cpu", prefetch=0, rank=rank, world_size=world)
        for rank in range(world)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


def sequels(batches, world, state):
    """What each rank yields in the rest of the state's epoch."""
    return [list(iter(loader)) for loader in ranks(batches, world, state)]


def _advance(loaders, steps):
    seen = flat(islice(loader, steps) for loader in loaders)
    return seen, loaders[0].state_dict()


def _moments(batches):
    """A name, the batches so far, the state, and the world size that goes on from it."""
    lone = [_advance(ranks(batches, 1), steps) for steps in range(len(ranks(batches, 1)[0]))]
    yield "start", *lone[0], 1
    for name, at_edge in ("inside a block", False), ("at a block's edge", True):
        for seen, state in lone[2:] + lone[1:2]:
            if (state["anchor"][2] == state["step"]) == at_edge:
                yield name, seen, state, 1
                break
    pair = ranks(batches, 2)
    for loader in pair:
        loader.set_epoch(1)
    yield "second epoch", *_advance(pair, 2), 2
    seen, state = _advance(ranks(batches, 2), 1)
    yield "more ranks", seen, state, 3
    more, state = _advance(ranks(batches, 3, state), 1)
    yield "then one rank", seen + more, state, 1


def _check(kind, moment, batches):
    found = ids(batches)
    if kind in DRAWN:
        assert found and found <= DRAWN[kind], (kind, moment, found)
    else:
        assert found == Counter(EXACT.get(kind, IDS)), (kind, moment, found)


def _recorded(kind, batches):
    moments = {}
    for moment, seen, state, world in _moments(batches):
        rest, state = sequels(batches, world, state), dict(state)
        pipeline = state.pop("pipeline")
        _check(kind, moment, seen + flat(rest))
        moments[moment] = {"state": state, "ranks": list(map(digest, rest))}
    return {"kind": kind, "pipeline": pipeline, "moments": moments}


def record(folder):
    with (folder / "checkpoints.jsonl").open("x") as file:
        for kind in KINDS:
            with tempfile.TemporaryDirectory() as scratch:
                line = _recorded(kind, build(kind, folder / "source", Path(scratch)))
            print(json.dumps(line, separators=(",", ":")), file=file)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
