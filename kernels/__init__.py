"""Numba kernels over flat arrays. This package imports nothing else from gpuload."""
