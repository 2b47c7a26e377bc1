"""One function, compiled for CPU threads or for a CUDA grid."""

import inspect
import os
import re
import zlib
from collections.abc import Callable
from functools import cache, cached_property, partial, wraps
from pathlib import Path
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

Ints = Annotated[Any, np.int64, "in"]
Bytes = Annotated[Any, np.uint8, "in"]
IntsOut = Annotated[Any, np.int64, "out"]
Int32sOut = Annotated[Any, np.int32, "out"]
FlagsOut = Annotated[Any, np.bool_, "out"]

Body = Callable[..., None]

# A fork waits for a compilation in another thread, whose lock the child would never get.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)

_ENTRY = """
def {name}(items, arguments):
    item = cuda.grid(1)
    if item < items:
        body(item, item + 1, *arguments)
"""


class Kernel:
    """Wraps ``body(first, stop, *arguments)``, which computes the items ``first`` to ``stop``.

    A CPU thread gets a long range and a CUDA thread a range of one, so both run the same index
    arithmetic. The annotations give the only signature. On CUDA an array arrives as a bare
    pointer, which is many times cheaper to launch with, so a body may index it and nothing else.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        self.name = body.__name__
        self._cpu: Body | None = None
        self._annotations = list(inspect.get_annotations(body).values())[2:-1]
        self.dtypes = [
            None if note is int else np.dtype(note.__metadata__[0]) for note in self._annotations
        ]

    @property
    def cpu(self) -> Body:
        self._cpu = self._cpu or self._for_cpu()  # Python 3.11's cached_property has a lock.
        return self._cpu

    def _for_cpu(self) -> Body:
        def parameter(note: Any) -> Any:
            if note is int:
                return types.int64
            dtype, direction = note.__metadata__
            return types.Array(numba.from_dtype(dtype), 1, "C", readonly=direction == "in")

        signature = types.void(types.int64, types.int64, *map(parameter, self._annotations))
        return compiled(partial(numba.njit, signature, nogil=True, error_model="numpy"), self.body)

    @cached_property
    def cuda(self) -> Any:
        """Launch it as ``kernel.cuda[blocks, threads, stream](items, (*arguments,))``."""
        if not hasattr(np, "row_stack"):  # Gone in NumPy 2.5; numba-cuda 0.30 still looks it up.
            vars(np)["row_stack"] = np.vstack
        from numba import cuda

        # Numba's disk cache watches a function's own file, and would never find a closure again.
        name, body = f"{self.name}_cuda", register_jitable(error_model="numpy")(self.body)
        scope: dict[str, Any] = {"__name__": self.body.__module__, "cuda": cuda, "body": body}
        exec(compile(_ENTRY.format(name=name), self.body.__code__.co_filename, "exec"), scope)

        def parameter(dtype: np.dtype[Any] | None) -> Any:
            if dtype is None:
                return types.int64
            # Numba cannot store through a pointer to bools.
            return types.CPointer(types.uint8 if dtype == np.bool_ else numba.from_dtype(dtype))

        signature = types.void(types.int64, types.Tuple(list(map(parameter, self.dtypes))))
        return compiled(partial(cuda.jit, signature), scope[name])


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a sequential loop for the CPU, at its first call with arguments of these types."""
    loop = None

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal loop
        loop = loop or compiled(partial(numba.njit, nogil=True), function)
        try:
            return loop(*arguments)
        except OSError:  # From Numba's disk cache, before the loop has begun.
            loop = numba.njit(function, nogil=True)
            return loop(*arguments)

    return call


def compiled(jit: Callable[..., Any], function: Any) -> Any:
    """Compile through Numba's disk cache, or in memory where that cache cannot be used."""
    try:
        # Numba names its files after this. Left to itself, it would miss an edit to a helper in
        # another file, and would load an older version's code after a save that failed halfway.
        version = _checksum(Path(function.__code__.co_filename))
        function.__qualname__ = f"{function.__name__}_{version:08x}"
        return jit(cache=True)(function)
    except (RuntimeError, OSError):  # No folder can be written to; the disk is full.
        return jit(cache=False)(function)


@cache
def _checksum(source: Path) -> int:
    """Of a module, and of the other kernels' modules that it imports."""
    text = source.read_text("utf-8")
    checksums = [
        _checksum(source.parents[len(dots) - 1] / f"{name.replace('.', '/')}.py")
        for dots, name in re.findall(r"^from (\.+)(\w[\w.]*) import", text, re.MULTILINE)
    ]
    return zlib.crc32(f"{text}{checksums}".encode())
