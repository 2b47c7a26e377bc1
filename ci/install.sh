#!/usr/bin/env bash
# Installs gpuload from a built wheel and from a git URL, and runs the demo outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
git clone -q "$checkout" source
venv/bin/pip wheel -q --no-deps ./source
for origin in gpuload-*.whl "git+file://$checkout"; do
    venv/bin/pip install -q "$origin"
    venv/bin/gpuload demo
    venv/bin/python -c 'import gpuload.kernels.collate, gpuload.petastorm, gpuload.samplers'
    venv/bin/pip uninstall -qy gpuload
done

echo "The lowest fsspec that is allowed works with pyarrow's file systems"
venv/bin/pip install -q gpuload-*.whl "$(grep -o 'fsspec>=[0-9.]*' source/pyproject.toml | tr '>' '=')"
venv/bin/python - <<'PYTHON'
import os

import pyarrow as pa, pyarrow.fs, pyarrow.parquet as pq

import gpuload as gl

os.mkdir("data")
pq.write_table(pa.table({"id": [1, 2]}), "data/part.parquet")
here = pyarrow.fs.SubTreeFileSystem(os.getcwd(), pyarrow.fs.LocalFileSystem())
for path in "data", "data/*.parquet", "data/part.parquet":
    assert [row["id"] for row in gl.read_parquet(path, filesystem=here)] == [1, 2]
PYTHON
