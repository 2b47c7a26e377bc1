"""The main job, in a process where gpuload is the first to import cuDF.

Its arguments are a folder of text and a folder of weather. It prints the batches compared.
"""

import sys

import pytest

import gpuload as gl
from gpuload import devices
from tests.cuda import standins
from tests.cuda.compare import assert_same


def with_sum(frame):
    frames.add(type(frame).__module__.partition(".")[0])
    return {"twice": frame["id"] + frame["id"], "tokens": frame["tokens"]}


def text(folder):
    rows = gl.read_parquet(folder, ["id", "tokens"], block_bytes=1 << 19).map(with_sum)
    return rows.shuffle().bucket("tokens", max_tokens=4096)


def weather(folder):
    rows = gl.read_parquet(folder, ["station", "time", "temp", "wind_gust"])
    return rows.window(24, 6, by="station", time="time").shuffle().batch(64)


if __name__ == "__main__":
    if not devices.gpu_count():
        standins.install(pytest.MonkeyPatch())
    frames = set()
    assert "cudf" not in sys.modules
    print(assert_same(lambda: text(sys.argv[1]), "cudf"))
    print(assert_same(lambda: weather(sys.argv[2]), "cudf"))
    assert frames == {"pandas", "cudf"}
    assert not standins.runtime.faults
