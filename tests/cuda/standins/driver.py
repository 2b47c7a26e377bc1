"""The calls of ``cuda.bindings.driver`` that gpuload makes.

Each first shows its arguments to the real binding, which checks them before it looks for a driver.
"""

from contextlib import suppress

from cuda.bindings import driver as real

from . import runtime

_FIRST_CONTEXT = 0x100
_SUCCESS = real.CUresult.CUDA_SUCCESS
_accepted = set()  # Names, with the types of their arguments.


def install(patch):
    for call in (
        cuCtxRecordEvent,
        cuEventRecord,
        cuStreamIsCapturing,
        cuThreadExchangeStreamCaptureMode,
    ):
        patch.setattr(real, call.__name__, _checked(call, getattr(real, call.__name__)))


def _checked(call, binding):
    def checked(*arguments):
        if (key := (call, *map(type, arguments))) not in _accepted:
            with suppress(RuntimeError):  # There is no driver.
                binding(*arguments)
            _accepted.add(key)
        return call(*arguments)

    return checked


def current_context():
    return 0 if runtime.thread.device is None else _FIRST_CONTEXT + runtime.thread.device


def cuCtxRecordEvent(context, event):
    assert context >= _FIRST_CONTEXT
    try:
        runtime.whole_device_call()
    except RuntimeError:
        return (real.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,)
    mine = [s for s in runtime.streams() if s.device_id in (-1, context - _FIRST_CONTEXT)]
    runtime.Event.by_address[event].cover(mine)
    return (_SUCCESS,)


def cuEventRecord(event, stream):
    runtime.Event.by_address[event].cover([runtime.Stream.by_address[stream]])
    return (_SUCCESS,)


def cuStreamIsCapturing(stream):
    return _SUCCESS, real.CUstreamCaptureStatus(
        int(bool(runtime.Stream.by_address[stream].capture))
    )


def cuThreadExchangeStreamCaptureMode(mode):
    before, runtime.thread.mode = runtime.thread.mode, int(mode)
    return _SUCCESS, real.CUstreamCaptureMode(before)
