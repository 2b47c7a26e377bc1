"""``gpuload doctor``."""

import argparse
import platform
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

import numpy as np

from .. import devices
from ..formats import index
from ..loader import Loader
from .checks import CHECKS, Check, write_sample
from .text import table

SUMMARY = "Show versions and devices, and check that every reader and device gives the same bytes."

_PACKAGES = (
    *("gpuload", "numpy", "pyarrow", "numba"),
    *("cudf-cu12", "cudf-cu13", "cupy", "cupy-cuda12x", "cupy-cuda13x", "cudf", "numba-cuda"),
    *("torch", "jax", "tensorflow", "tensorflow-cpu"),
)

_Batches = list[dict[str, Any]]


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="cuda", metavar="cuda:N", help="the GPU to check, if not the first"
    )


def run(options: argparse.Namespace) -> int:
    print(table(list(_facts()), "<<"), end="\n\n", flush=True)
    ways = _ways(options.device)
    rows, faults = [["check", *(f"{reader} on {device}" for device, reader in ways)]], []
    with tempfile.TemporaryDirectory(prefix="gpuload-") as folder:
        path = write_sample(Path(folder))
        for check in CHECKS:
            found = list(_faults(check, path, ways))
            rows.append([check.name, *("FAILED" if fault else "ok" for fault in found)])
            faults += [
                f"{check.name}, {way}: {fault}"
                for way, fault in zip(rows[0][1:], found, strict=True)
                if fault
            ]
    print(table(rows, "<" * len(rows[0])), end="\n\n")
    if len(ways) == 1:
        print("There is no NVIDIA GPU here, so only the CPU was checked.")
    elif len(ways) == 2:
        print(f"cuDF was not checked; to have it, {devices.INSTALL}.")
    print(*faults or ["All checks passed."], sep="\n")
    return 1 if faults else 0


def _facts() -> Iterator[tuple[str, str]]:
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)
    yield "GPUs", str(devices.gpu_count() or "none")
    yield "index", str(index.folder())


def _ways(device: str) -> list[tuple[str, str]]:
    """The devices and readers to compare. A GPU that cannot be used is an error."""
    if device == "cpu" or (device == "cuda" and not devices.gpu_count()):
        return [("cpu", "arrow")]
    name = devices.choose(devices.check_name(device)).name
    readers = ["arrow", "cudf"] if _has_cudf() else ["arrow"]
    return [("cpu", "arrow"), *((name, reader) for reader in readers)]


def _has_cudf() -> bool:
    return util.find_spec("pylibcudf") is not None


def _faults(check: Check, path: Path, ways: list[tuple[str, str]]) -> Iterator[str | None]:
    """The CPU must give what a plain loop gives, and the others the CPU's bytes."""
    reference: _Batches | None = None
    for device, reader in ways:
        try:
            batches = _load(check, path, device, reader)
            fault = check.fault(batches) if reference is None else _difference(batches, reference)
        except Exception as error:  # Whatever a driver or a compiler raises is a finding.
            fault = " ".join(f"{type(error).__name__}: {error}".split())
        if reference is None and fault is None:
            reference = batches
        yield fault


def _load(check: Check, path: Path, device: str, reader: str) -> _Batches:
    with Loader(check.batches(path), device=device, reader=reader, world_size=1) as loader:
        return [
            {key: devices.to_host(v) if hasattr(v, "dtype") else v for key, v in batch.items()}
            for batch in loader
        ]


def _difference(batches: _Batches, reference: _Batches) -> str | None:
    if len(batches) != len(reference):
        return f"{len(batches)} batches, where the CPU has {len(reference)}"
    for step, (batch, expected) in enumerate(zip(batches, reference, strict=True)):
        for key in expected | batch:
            if _bytes(batch.get(key)) != _bytes(expected.get(key)):
                return f"{key!r} differs from the CPU's in batch {step}"
    return None


def _bytes(value: Any) -> Any:
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
