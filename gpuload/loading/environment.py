"""What a loader finds out at first use: its rank, its device and its reader."""

import importlib
import os
import sys
import warnings
from typing import Any

from .. import devices
from ..devices import CPU, Device
from ..errors import DeviceError
from .handoff import gpu_obstacle


def rank_and_world(rank: int | None, world: int | None) -> tuple[int, int]:
    """The arguments, else a framework that has been initialised, else the environment."""
    found_rank, found_world = _from_frameworks() or (_variable("RANK"), _variable("WORLD_SIZE"))
    world = world or found_world or 1
    if rank is None:
        rank = 0 if world == 1 else found_rank if world == found_world or not found_world else None
    if rank is None:
        raise ValueError(
            f"the world size is {world}, but no rank is known; pass rank=, or make the loader "
            "after torch.distributed is initialised (in Lightning, in train_dataloader)"
        )
    if not 0 <= rank < world:
        raise ValueError(f"rank must be below world_size, and {rank} is not below {world}")
    return rank, world


def _variable(name: str) -> int | None:
    return int(os.environ[name]) if os.environ.get(name) else None


def _from_frameworks() -> tuple[int, int] | None:
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


def device_and_reader(name: str, reader: str, framework: Any) -> tuple[Device, str]:
    if name == "auto" and framework == "numpy":
        name = "cpu"
    elif name == "auto" and (reader == "cudf" or framework == "cupy"):
        name = "cuda"
    obstacle = gpu_obstacle(framework) if name != "cpu" and devices.gpu_count() else None
    device = devices.choose(name, obstacle)
    if reader == "arrow" or (device is CPU and reader == "auto"):
        return device, "arrow"
    if device is CPU:
        raise DeviceError("reader='cudf' needs a GPU; use reader='auto' on the CPU")
    try:
        importlib.import_module("pylibcudf")
    except ImportError as error:
        message = f"cuDF cannot be used ({error}); {devices.INSTALL}"
        if reader == "cudf":
            raise DeviceError(message) from error
        warnings.warn(
            f"{message}. Arrow decodes instead; reader='arrow' silences this.", stacklevel=2
        )
        return device, "arrow"
    return device, reader
