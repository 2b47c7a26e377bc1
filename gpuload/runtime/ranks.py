"""Which rank this process is."""

import os
import sys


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
