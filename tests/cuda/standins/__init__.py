"""Two GPUs made of host memory, beneath the real ``gpuload.devices.cuda.Cuda``.

``runtime`` has the streams and pools, ``arrays`` is CuPy, ``driver`` is CUDA's driver, ``launches``
runs what Numba compiles for CUDA, and ``decoder`` replaces libcudf's calls that need a driver.

cudf is not imported here: whatever imports it first does so as in a user's process.
"""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

from gpuload import devices

from . import arrays, driver, launches, runtime


def install(patch):
    """Put the stand-ins in place, for as long as a ``pytest.MonkeyPatch`` lasts."""
    runtime.reset()
    launches.install(patch)
    driver.install(patch)
    patch.setattr(devices, "gpu_count", lambda: runtime.GPUS)
    patch.setattr(devices, "_gpus", {})
    if find_spec("pylibcudf"):
        from . import decoder

        decoder.install(patch)
    patch.setitem(sys.modules, "cupy", arrays.cupy)
    patch.setattr(sys, "meta_path", [_CudfFinder, *sys.meta_path])


class _CudfFinder:
    """Lets cudf meet the real CuPy while it is imported."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "cudf" or not (spec := PathFinder.find_spec(name)):
            return None
        execute = spec.loader.exec_module

        def with_real_cupy(module):
            sys.modules["cupy"] = arrays.real
            try:
                execute(module)
            finally:
                sys.modules["cupy"] = arrays.cupy

        spec.loader.exec_module = with_real_cupy
        return spec
