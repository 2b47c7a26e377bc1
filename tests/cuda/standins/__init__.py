"""Two GPUs made of host memory, beneath the real ``gpuload.devices.cuda.Cuda``.

``runtime`` has the streams and pools, ``arrays`` is CuPy, ``launches`` runs what Numba compiles
for CUDA, and ``decoder`` replaces libcudf's one call that needs a driver.
"""

import sys
from importlib.util import find_spec

from gpuload import devices

from . import arrays, launches, runtime


def install(patch):
    """Put the stand-ins in place, for as long as a ``pytest.MonkeyPatch`` lasts."""
    runtime.reset()
    launches.install(patch)
    patch.setattr(devices, "gpu_count", lambda: runtime.GPUS)
    patch.setattr(devices, "_gpus", {})
    if find_spec("pylibcudf"):
        from . import decoder

        decoder.install(patch)
    patch.setitem(sys.modules, "cupy", arrays.cupy)
