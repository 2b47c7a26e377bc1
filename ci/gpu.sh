#!/usr/bin/env bash
# Tests and measures the GPU path on a real GPU. See docs/gpu-development.md.
# It installs nothing, runs from the checkout, and ends within ten minutes. Arguments choose stages.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
export GPULOAD_CACHE_DIR="$scratch" XLA_PYTHON_CLIENT_PREALLOCATE=false

pytest=("$python" -m pytest -q -p tests.cuda.skip_missing)
workers=()
if "$python" -c 'import xdist' 2>/dev/null; then workers=(-n auto --maxprocesses 8); fi
stages=" ${*:-tests sanitizer benchmarks} "
failed=()

limited() {  # Seconds, then a command.
    echo "== ${*:2}"
    timeout -k 5 "$@"
}

"$python" -c 'import cupy, numba_cuda, gpuload.devices as d; print(d.choose("cuda").name)' || exit

if [[ $stages == *" tests "* ]]; then
    limited 100 "$python" -m gpuload doctor || failed+=(doctor)
    # The rest of the suite expects NumPy's arrays, so it runs beside these with the GPU hidden.
    CUDA_VISIBLE_DEVICES='' JAX_PLATFORMS=cpu limited 170 "${pytest[@]}" "${workers[@]}" \
        --ignore tests/cuda >"$scratch/suite.log" 2>&1 &
    suite=$!
    limited 170 "${pytest[@]}" "${workers[@]}" tests/cuda || failed+=(gpu-tests)
    wait "$suite" || failed+=(suite)
    tail -n 30 "$scratch/suite.log"
fi

if [[ $stages == *" sanitizer "* ]] && command -v compute-sanitizer >/dev/null; then
    limited 80 compute-sanitizer --error-exitcode 1 --report-api-errors no \
        "${pytest[@]}" tests/cuda/test_bounds.py || failed+=(sanitizer)
fi

if [[ $stages == *" benchmarks "* ]]; then
    limited 120 "$python" -m benchmarks.gpu || failed+=(benchmarks.gpu)
    limited 100 "$python" -m benchmarks.loaders --device cuda --rounds 3 || failed+=(benchmarks.loaders)
fi

echo "failed: ${failed[*]:-nothing}"
[ ${#failed[@]} -eq 0 ]
