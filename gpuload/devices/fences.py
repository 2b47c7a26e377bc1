"""Finding out, without waiting, when the work that a program has queued so far has run.

Each kind of fence gives events, which CuPy's ``Event`` is the model for.
"""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from . import driver

_CONTEXT_EVENTS_SINCE = 12_050  # The driver's CUDA version.


class Event(Protocol):
    @property
    def done(self) -> bool: ...

    def synchronize(self) -> None: ...


class Fences:
    def __init__(self, cupy: Any, ordinal: int) -> None:
        self._cuda, self._ordinal = cupy.cuda, ordinal
        self._seen: dict[int, Any] = {0: cupy.cuda.Stream.null}  # Streams, by handle.

    def recorder(self, kind: str) -> Callable[[], list[Event]] | None:
        """How to record a kind of fence, or None if that would break this thread's capture.

        Ask outside ``Device.working``, where the current streams are the user's.
        """
        streams = self._current_streams()
        if kind == "stream":
            streams = self._seen = self._seen | streams
        if any(map(driver.is_capturing, streams)):
            return None
        return {"device": self.on_device, "stream": self._on_seen, "jax": self._on_jax}[kind]

    def _current_streams(self) -> dict[int, Any]:
        stream = self._cuda.get_current_stream(self._ordinal)
        streams = {stream.ptr: stream}
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            stream = torch.cuda.current_stream(self._ordinal)
            streams[stream.cuda_stream] = stream
        return streams

    def on_device(self) -> list[Event]:
        """Cover every stream. CUDA forbids this while any thread is capturing a graph."""
        if self._cuda.runtime.driverGetVersion() < _CONTEXT_EVENTS_SINCE:
            self._cuda.runtime.deviceSynchronize()
            return []
        return [self._recorded(driver.record_context, self._cuda.driver.ctxGetCurrent())]

    def _on_seen(self) -> list[Event]:
        return [self._recorded(driver.record_stream, handle) for handle in self._seen]

    def _recorded(self, record: Callable[[int, int], None], handle: int) -> Event:
        event = self._cuda.Event(block=True, disable_timing=True)  # A thread that waits sleeps.
        record(handle, event.ptr)
        return event

    def _on_jax(self) -> list[Event]:
        """Cover XLA's compute stream, which JAX does not reveal, with a tiny operation on it."""
        return [_JaxResult(-self._jax_scalar)]

    @cached_property
    def _jax_scalar(self) -> Any:
        import jax

        (device,) = (d for d in jax.local_devices() if d.local_hardware_id == self._ordinal)
        return jax.device_put(np.int32(0), device)


class _JaxResult:
    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def done(self) -> bool:
        return self._array.is_ready()

    def synchronize(self) -> None:
        self._array.block_until_ready()
