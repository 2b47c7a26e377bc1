"""What the rest of gpuload may ask of a device."""

# ruff: noqa: B027 (The hooks that only a GPU needs do nothing by default.)

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from ..kernels.kernel import Kernel

Array: TypeAlias = Any  # NumPy's or CuPy's, on the device at hand.
Host: TypeAlias = npt.NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]
Lent: TypeAlias = tuple[list[Array], Host]  # A slab's arrays, and their addresses.
Lend: TypeAlias = Callable[[list[int], list[Dtype]], Lent]

ALIGNMENT = 64
BYTE = np.dtype(np.uint8)
NO_CONTEXT = nullcontext()


class Device(ABC):
    """Memory, kernels and transfers. Use them, and ``xp``, inside ``working``."""

    name: str
    xp: Any
    slab_bytes: int  # How much collated output one launch should fill.

    @property
    def host(self) -> "Device":
        """Where to put arrays that are then uploaded."""
        return self

    @abstractmethod
    def working(self, label: str) -> AbstractContextManager[None]:
        """Direct this thread's work to the device; ``label`` names it for a profiler."""

    @abstractmethod
    def allocate(self, nbytes: int, dtype: Dtype = BYTE) -> Array:
        """Return a flat array that is uninitialised and aligned, and is no view of another."""

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def upload(self, array: Host) -> Array: ...

    @abstractmethod
    def download(self, array: Array) -> Host: ...

    @abstractmethod
    def launch(self, kernel: Kernel, items: int, *arguments: Any) -> None: ...

    @abstractmethod
    def copy(self, jobs: Host, targets: Host, nbytes: int) -> None:
        """Carry out ``kernels.collate`` jobs, which write about so many bytes.

        For those of ``jobs[:, t]``, ``TARGET`` counts from the address ``targets[t]``.
        """

    @abstractmethod
    def lender(self) -> Lend:
        """Return a function that allocates one loop's slabs, which will be handed to the user.

        It takes the least bytes and the dtype of each array.
        """

    @abstractmethod
    def argsort(self, keys: Array) -> Array:
        """Sort stably, with NaN last, and return int64 positions."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work that gpuload has queued."""

    @abstractmethod
    def available(self) -> int:
        """Bytes that can still be allocated."""

    @abstractmethod
    def release(self) -> None:
        """Return pooled memory that nothing uses to the system."""

    def slab_size(self, nbytes: float) -> float:
        """The most for one slab, where a block's batches have so many bytes."""
        return self.slab_bytes

    def aside(self) -> AbstractContextManager[Any]:
        """Inside ``working``, step aside for a user's function, which expects the usual stream."""
        return NO_CONTEXT

    def adopt_thread(self) -> None:
        """Prepare a new thread that belongs to gpuload."""

    def follow_user(self) -> None:
        """Make gpuload's next work come after the work that fills a user's arrays."""

    def ready(self, block: object) -> object:
        """Mark the end of the work that makes a block. Keep the result while it is collated."""
        return None

    def collating(self, ready: Any, fence: str) -> AbstractContextManager[None]:
        """Collate one slab, beside the reading of later blocks. ``fence`` is its kind of fence."""
        return NO_CONTEXT

    def fence(self, kind: str) -> None:
        """In the user's thread, let dropped slabs be reused once the work queued so far has run.

        The kinds cover every stream (``"device"``), those that have been current in such a call
        (``"stream"``), or XLA's (``"jax"``).
        """

    def open(self, loader: object) -> None:
        """Note that a loader is using the device, whose pools then stay until it is closed."""

    def close(self, loader: object) -> None:
        self.release()

    def astype(self, array: Array, dtype: npt.DTypeLike) -> Array:
        """Convert a contiguous array to NumPy's very bits, float32's subnormals included."""
        return array.astype(dtype)

    def empty(self, shape: int | tuple[int, ...], dtype: npt.DTypeLike = np.int64) -> Array:
        items = int(math.prod(shape) if isinstance(shape, tuple) else shape)
        dtype = np.dtype(dtype)
        return self.allocate(items * dtype.itemsize, dtype).reshape(shape)

    def concatenate(self, arrays: list[Array]) -> Array:
        first = arrays[0]
        out = self.empty((sum(map(len, arrays)), *first.shape[1:]), first.dtype)
        return self.xp.concatenate(arrays, out=out)

    def fetch(self, array: Array, source: "Device") -> Array:
        """Bring an array here from another device."""
        if source is self:
            return array
        with source.working("download"):
            host = source.download(array)
        return self.upload(host)
