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
