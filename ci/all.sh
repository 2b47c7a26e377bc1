#!/usr/bin/env bash
# Everything that can be checked without a GPU.
set -euo pipefail
cd "$(dirname "$0")/.."

# Python compiles a module at its first import, and pip need not compile the many that go unused.
unset PYTHONDONTWRITEBYTECODE
export PIP_COMPILE=0

quick() {
    make lint docs
    make test
    make .venv/examples.installed .venv/bench.installed
}

other_environments() {
    ci/install.sh
    ci/cuda.sh
}

slow_tests() {
    make test-slow
}

examples() {
    make examples
}

# Too small to time, but the benchmarks must run and their loaders agree.
benchmarks() {
    .venv/bin/python -m benchmarks.loaders --scale 0.02 --rounds 1
    .venv/bin/python -m benchmarks.next_item --scale 0.005 --rounds 1
    .venv/bin/python -m benchmarks.gil --workloads text --scale 0.1 --rounds 30
    .venv/bin/python -m benchmarks.overheads --scale 0.01 --rounds 1
    .venv/bin/python -m benchmarks.planning --ranks 16
    .venv/bin/python -m benchmarks.ids --scale 0.01
    .venv/bin/python -m benchmarks.features --scale 0.005 --rounds 1
    .venv/bin/python -m benchmarks.joins --scale 0.005 --rounds 1
    .venv/bin/python -m benchmarks.caches --scale 0.005 --rounds 1
    .venv/bin/python -m benchmarks.remote --scale 0.02 --rounds 1
    .venv/bin/python -m benchmarks.tables --scale 0.01 --rounds 1
    .venv/bin/python -m benchmarks.tokenizing --scale 0.01 --rounds 1
    .venv/bin/python -m benchmarks.masking --scale 0.01 --rounds 1
    .venv/bin/python -m benchmarks.ranks --scale 0.01 --rounds 1
}

# Runs functions side by side, with each one's name before its lines, and fails if any does.
together() {
    local job failed=()
    local -A pids
    for job; do
        ("$job" 2>&1 | sed -u "s/^/[$job] /") &
        pids[$job]=$!
    done
    for job; do
        wait "${pids[$job]}" || failed+=("$job")
    done
    echo "$* ended after $SECONDS s${failed:+, and these failed: ${failed[*]}}"
    [ ${#failed[@]} = 0 ]
}

together quick other_environments
together slow_tests examples benchmarks
