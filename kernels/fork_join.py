"""Running one compiled function on several of the system's threads, which never need the GIL.

A Python thread would have to win the GIL to begin and to end. For a copy of a few milliseconds,
that costs the training loop more than starting a thread does.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from numba.core.types import ExternalFunction, int32, int64
from numba.extending import register_jitable

from .addresses import call
from .kernel import compiled

_create: Any = ExternalFunction("pthread_create", int32(int64, int64, int64, int64))
_join: Any = ExternalFunction("pthread_join", int32(int64, int64))


def thread_body(body: Callable[[int], int]) -> Callable[[], int]:
    """The result compiles ``body`` at its first call, and gives its address for ``fork_join``."""
    function = cache(partial(compiled, partial(numba.cfunc, int64(int64)), body))
    return cache(lambda: function().address)


@register_jitable
def fork_join(body: int, shared: Any, helpers: int) -> None:
    """Call ``body`` with the address of ``shared``, here and in up to ``helpers`` new threads."""
    threads, started, argument = np.empty(helpers, np.int64), 0, np.int64(shared.ctypes.data)
    for _ in range(helpers):
        started += _create(np.int64(threads[started:].ctypes.data), 0, body, argument) == 0
    call(body, argument)
    for thread in threads[:started]:
        _join(thread, 0)
