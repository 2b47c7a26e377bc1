#!/usr/bin/env bash
# Checks the GPU path against the real CUDA packages, with no GPU. See docs/gpu-development.md.
set -euo pipefail
cd "$(dirname "$0")/.."
export CUDA_VISIBLE_DEVICES=
reports=$(mktemp -d)
trap 'rm -r "$reports"' EXIT

without_skips() {
    "$@" -q --junitxml "$reports/tests.xml"
    grep -q ' skipped="0"' "$reports/tests.xml" || { echo "error: a test was skipped" >&2; exit 1; }
}

[ -x .venv-cuda/bin/python ] || "${PYTHON:-python3}" -m venv .venv-cuda
.venv-cuda/bin/python -m pip install -q uv
uv=.venv-cuda/bin/uv

echo "Each extra resolves with the frameworks that the manual lists"
.venv-cuda/bin/python ci/extras.py $uv pip compile -q -p .venv-cuda

echo "Types, pipelines, cubins, the cuDF reader and the main job, with the cu13 extra"
$uv pip install -q -p .venv-cuda -e '.[cu13]' --group cuda-test nvidia-cuda-nvdisasm
.venv-cuda/bin/python -c 'import cudf, cupy, numba_cuda'  # Or their tests would not be collected.
.venv-cuda/bin/mypy --cache-dir .venv-cuda/mypy --follow-imports silent \
    -m gpuload.columns.cudf -m gpuload.sources.cudf_reader
without_skips .venv-cuda/bin/pytest tests/cuda

# cuDF holds NumPy below 2.5, but CuPy and numba-cuda alone do not.
echo "Cubins and streams under NumPy 2.5, with the cu13-arrow extra"
if command -v pyenv >/dev/null; then
    PATH="$PATH$(printf ':%s' "$(pyenv root)"/versions/*/bin)"
fi
[ -x .venv-cuda-numpy/bin/python ] || $uv venv -q -p '>=3.12' .venv-cuda-numpy
$uv pip install -q -p .venv-cuda-numpy -e '.[cu13-arrow]' --group base-test \
    'numpy>=2.5' nvidia-cuda-nvdisasm
NUMBA_CACHE_DIR="$reports/kernels" \
    without_skips .venv-cuda-numpy/bin/pytest tests/cuda/test_kernels.py tests/cuda/test_streams.py
