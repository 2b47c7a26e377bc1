"""Carrying out a table of copy jobs on a GPU."""

import numpy as np

from ..kernels import collate
from .base import Device, Host


def copy(device: Device, jobs: Host) -> None:
    tiles = -(-jobs[:, collate.BYTES] // collate.TILE_BYTES)
    jobs[:, collate.TILE] = np.cumsum(tiles) - tiles
    lanes = int(tiles.sum()) * collate.WARP
    device.launch(collate.copy_by_vector, lanes, device.upload(jobs.ravel()), len(jobs))
