"""The few calls to CUDA's driver that CuPy lacks, and CUDA's errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import DeviceError, Error

# CuPy, Numba, libcudf, RMM and Thrust each have their own exception, or none, but these words.
_CUDA_ERROR = re.compile(r"CUDA error|\bcudaError[A-Z]|\bCUDA_ERROR_")


def _call(name: str, *arguments: Any) -> list[Any]:
    from cuda.bindings import driver

    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{name} gave {status.name}")
    return results


def record_context(context: int, event: int) -> None:
    """Make an event stand for the work queued on every stream. This needs CUDA 12.5."""
    _call("cuCtxRecordEvent", context, event)


def record_stream(stream: int, event: int) -> None:
    _call("cuEventRecord", event, stream)


def is_capturing(stream: int) -> bool:
    """Whether a graph is being captured on a stream. The default stream cannot be captured."""
    return bool(stream and _call("cuStreamIsCapturing", stream)[0])


def relax() -> Any:
    """Let this thread allocate and wait while a graph is captured. Returns its former mode."""
    from cuda.bindings.driver import CUstreamCaptureMode

    relaxed = CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    return _call("cuThreadExchangeStreamCaptureMode", relaxed)[0]


@contextmanager
def relaxed() -> Iterator[None]:
    before = relax()
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", before)


@contextmanager
def reporting(where: str) -> Iterator[None]:
    """Raise a lack of memory, or an error of CUDA's, as a ``DeviceError``."""
    try:
        yield
    except MemoryError as error:
        raise DeviceError(
            f"out of memory on {where}: lower block_bytes= or prefetch=, or keep fewer batches "
            f"({error})"
        ) from error
    except Exception as error:
        if isinstance(error, Error) or not _CUDA_ERROR.search(str(error)):
            raise
        advice = (
            "Pass capture_error_mode='thread_local' to torch.cuda.graph, and fence='stream' to "
            "Loader if one thread captures while another takes batches"
            if "capture" in str(error).lower()
            else "CUDA also reports the faults of earlier kernels, the program's own included; "
            "CUDA_LAUNCH_BLOCKING=1 shows which one failed, and `gpuload doctor` tests the GPU"
        )
        raise DeviceError(f"CUDA failed on {where}: {str(error).strip()}. {advice}") from error
