"""Files that other tools wrote."""

import os
from pathlib import Path

import gpuload as gl
from tests.cuda.compare import assert_same, load

DATA = Path(os.environ["GPULOAD_TEST_DATA"]) / "data"
ODD_FILES = {
    path.stem: path
    for path in sorted((DATA / "parquet-testing").rglob("*.parquet"))
    if "large_string" not in path.name  # It decodes to gigabytes.
}


def _readable(path, name):
    try:
        rows = gl.read_parquet(path, name)
        if "int" in rows.schema[name].dtype or rows.schema[name].dtype == "bool":
            rows = rows.fill_null(**{name: 0})
        load(batches := rows.batch(1 << 12), "cpu")
    except gl.DataError:
        return None
    return batches


def test_every_column_that_the_cpu_reads_has_the_same_bytes(reader):
    compared = 0
    for path in ODD_FILES.values():
        try:
            names = list(gl.read_parquet(path).schema)
        except gl.DataError:
            continue
        for batches in filter(None, (_readable(path, name) for name in names[:12])):
            found = load(batches, "cuda", reader=reader, prefetch=0)
            assert found == load(batches, "cpu", prefetch=0), (path.name, batches)
            compared += 1
    assert compared > 100


def test_weather_is_windowed_alike(reader):
    rows = gl.read_parquet(DATA / "nyc-weather", ["station", "time", "temp", "wind_gust"])
    assert_same(lambda: rows.window(24, 6, by="station", time="time").shuffle().batch(64), reader)


def test_text_is_bucketed_alike(reader):
    rows = gl.read_parquet(DATA / "wikitext2", "tokens")
    assert_same(lambda: rows.shuffle().bucket("tokens", max_tokens=4096), reader)
