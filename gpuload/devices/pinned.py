"""The host, allocating memory that a GPU reads directly.

CuPy first copies any other array to such memory, in the thread that uploads it.
"""

import numpy as np

from .base import BYTE, Array, Device, Dtype
from .cpu import Cpu


class Pinned(Cpu):
    def __init__(self, gpu: Device) -> None:
        self._gpu = gpu

    def allocate(self, nbytes: int, dtype: Dtype = BYTE) -> Array:
        with self._gpu.working("pin"):
            memory = self._gpu.xp.cuda.alloc_pinned_memory(max(nbytes, 1))
        return np.frombuffer(memory, dtype, nbytes // dtype.itemsize)
