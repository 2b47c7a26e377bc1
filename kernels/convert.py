"""Conversions between float32 and float64 that keep subnormal numbers.

CuPy compiles with ``-ftz=true``, so its own would make them zero where NumPy's do not.
"""

from typing import Annotated, Any

import numpy as np

from .kernel import Kernel

Singles = Annotated[Any, np.float32, "in"]
Doubles = Annotated[Any, np.float64, "in"]
SinglesOut = Annotated[Any, np.float32, "out"]
DoublesOut = Annotated[Any, np.float64, "out"]


@Kernel
def widen(first: int, stop: int, out: DoublesOut, values: Singles) -> None:
    for i in range(first, stop):
        out[i] = values[i]


@Kernel
def narrow(first: int, stop: int, out: SinglesOut, values: Doubles) -> None:
    for i in range(first, stop):
        out[i] = values[i]
