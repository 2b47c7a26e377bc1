"""One function, compiled for CPU threads or for a CUDA grid."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

Ints = Annotated[Any, np.int64, "in"]
Bytes = Annotated[Any, np.uint8, "in"]
IntsOut = Annotated[Any, np.int64, "out"]
Int32sOut = Annotated[Any, np.int32, "out"]
FlagsOut = Annotated[Any, np.bool_, "out"]

Body = Callable[..., None]


class Kernel:
    """Wraps ``body(first, stop, *arguments)``, which computes the items ``first`` to ``stop``.

    A CPU thread gets a long range and a CUDA thread a range of one, so both run the same index
    arithmetic. The annotations give the only signature. On CUDA an array arrives as a bare
    pointer, which is many times cheaper to launch with, so a body may index it and nothing else.

    Numba's disk cache notices changes to a kernel's own file only: keep its helpers there.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        self.name = body.__name__
        self._annotations = list(inspect.get_annotations(body).values())[2:-1]
        self.dtypes = [
            None if note is int else np.dtype(note.__metadata__[0]) for note in self._annotations
        ]

    @cached_property
    def cpu(self) -> Body:
        def parameter(note: Any) -> Any:
            if note is int:
                return types.int64
            dtype, direction = note.__metadata__
            return types.Array(numba.from_dtype(dtype), 1, "C", readonly=direction == "in")

        signature = types.void(types.int64, types.int64, *map(parameter, self._annotations))
        return numba.njit(signature, nogil=True, cache=True, error_model="numpy")(self.body)

    def cuda(self) -> tuple[Body, Any]:
        """Return an entry point ``(items, arguments)`` for ``cuda.jit``, and its signature."""
        if not hasattr(np, "row_stack"):  # Gone in NumPy 2.5; numba-cuda 0.30 still looks it up.
            vars(np)["row_stack"] = np.vstack
        from numba import cuda

        body = register_jitable(error_model="numpy")(self.body)

        def entry(items: int, arguments: tuple[Any, ...]) -> None:
            item = cuda.grid(1)
            if item < items:
                body(item, item + 1, *arguments)

        entry.__name__ = entry.__qualname__ = self.name
        parameters = [
            types.int64 if dtype is None else types.CPointer(numba.from_dtype(dtype))
            for dtype in self.dtypes
        ]
        return entry, types.void(types.int64, types.Tuple(parameters))
