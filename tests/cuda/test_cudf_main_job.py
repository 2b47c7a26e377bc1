"""The job that gpuload exists for, from a fresh process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from tests.cuda.compare import lists
from tests.helpers import write


def _made_up(folder):
    """Stands in for the real data, on a machine that lacks it."""
    random, rows = np.random.default_rng(0), 3000
    tokens = lists(random, lambda count: random.integers(1, 9999, count, np.int32), rows, 200)
    write(folder / "wikitext2", {"id": np.arange(rows), "tokens": tokens}, group_rows=200, files=2)
    for station in "ABC":
        temp, gust = random.random((2, rows), np.float32)
        hours = pa.array(np.arange(rows) * 3_600_000, pa.timestamp("ms", "UTC"))
        columns = {"time": hours, "temp": temp, "wind_gust": pa.array(gust, mask=gust < 0.8)}
        write(folder / "nyc-weather" / f"station={station}", columns, group_rows=700)
    return folder


def test_text_is_mapped_and_bucketed_and_weather_windowed_as_on_the_cpu(tmp_path):
    outside = os.environ.get("GPULOAD_TEST_DATA")
    data = Path(outside) / "data" if outside else _made_up(tmp_path)
    job = [sys.executable, "-m", "tests.cuda.main_job", data / "wikitext2", data / "nyc-weather"]
    result = subprocess.run(job, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    text, weather = map(int, result.stdout.split())
    assert text > 20 and weather > 20
