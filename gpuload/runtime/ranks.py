"""This process among those of a job: its rank, and its share of the machine's cores."""

import os
import re
import sys
import warnings

import pyarrow as pa

ALONE = 0, 1

# For launchers that do not set RANK: the variables of a task's number, and of the number of tasks.
_LAUNCHERS = (
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("srun", "SLURM_PROCID", "SLURM_NTASKS"),
    ("mpiexec", "PMI_RANK", "PMI_SIZE"),
)
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
)


def rank_and_world(rank: int | None, world: int | None) -> tuple[int, int] | None:
    """The arguments, else a framework that has been initialised, else the environment.

    None means that nothing speaks of other ranks. That may change, once a process group exists.
    """
    found_rank, found_world = _announced()
    if not (world or found_world or rank):
        return None
    world = world or found_world or 1
    if rank is None:
        rank = 0 if world == 1 else found_rank if world == found_world or not found_world else None
    if rank is None:
        raise ValueError(
            f"the world size is {world}, but no rank is known; pass rank=, or use the loader "
            "only after torch.distributed is initialised (in Lightning, from setup on)"
        )
    if not 0 <= rank < world:
        raise ValueError(f"rank must be below world_size, and {rank} is not below {world}")
    return rank, world


def warn_of_twins(world: int | None) -> None:
    """Warn if other processes are about to load the same rows. ``world`` is the user's argument.

    They are not given shares unasked, since they may be separate runs, or read different files.
    """
    announced = _announced()[1]
    data = sys.modules.get("torch.utils.data")
    worker = data.get_worker_info() if data else None
    if worker and worker.num_workers > 1 and (world is None or 1 < world == announced):
        warnings.warn(
            f"each of this DataLoader's {worker.num_workers} workers loads the same rows. A "
            "gl.Loader has threads of its own, so iterate it directly, or use num_workers=0. To "
            "divide the rows, pass rank=rank * num_workers + worker_id and world_size=world_size "
            "* num_workers",
            stacklevel=4,
        )
    if world is None and announced is None and (launch := _launch()):
        launcher, task, tasks = launch
        warnings.warn(
            f"this is one of {_variable(tasks)} tasks of {launcher}, and each loads every row. To "
            "divide the rows, initialise torch.distributed first, or pass "
            f"rank=int(os.environ[{task!r}]) and world_size=int(os.environ[{tasks!r}]). For "
            "separate runs, pass world_size=1",
            stacklevel=4,
        )


def _announced() -> tuple[int | None, int | None]:
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return _variable("RANK"), _variable("WORLD_SIZE")


def _launch() -> tuple[str, str, str] | None:
    """The entry of the launcher that started this process among others, if one did."""
    for launcher, task, tasks in _LAUNCHERS:
        # A batch script has the variables of Slurm's job but no step, and runs alone.
        if _variable(tasks) and (launcher != "srun" or "SLURM_STEP_ID" in os.environ):
            return None if _variable(tasks) == 1 else (launcher, task, tasks)
    return None


def _variable(name: str) -> int | None:
    return int(os.environ[name]) if os.environ.get(name) else None


def thread_count() -> int:
    """The threads that this rank may keep busy.

    That is its part of the cores that the affinity and the cgroup's quota allow, unless the user
    has chosen a number for Arrow.
    """
    if pa.cpu_count() not in _UNCHOSEN_COUNTS:
        return pa.cpu_count()
    import loky

    usable = loky.cpu_count()
    # A launcher that pins its ranks has divided the cores already, so its own are the whole.
    launchers = _affinity(os.getppid())
    shared = launchers if usable == _affinity(0) < launchers else usable
    return max(1, min(usable, shared // _ranks_on_machine()))


def _affinity(pid: int) -> int:
    return len(os.sched_getaffinity(pid)) if sys.platform == "linux" else os.cpu_count() or 1


def _ranks_on_machine() -> int:
    for name in _LOCAL_SIZES:
        if number := re.match(r"[1-9]\d*", os.environ.get(name, "")):  # Slurm writes "8(x2),4".
            return int(number[0])
    # Lightning and mp.spawn do not say, but only ranks of one machine can meet at this address.
    on_one_machine = os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1")
    return max(_announced()[1] or 1, 1) if on_one_machine else 1


def _unchosen_counts() -> set[int]:
    """What Arrow's count is if nobody sets it. An ``OMP_NUM_THREADS`` of 1 is a launcher's."""
    pa.cpu_count()  # Arrow reads the variable once, and so no later than here.
    if not (variable := os.environ.get("OMP_NUM_THREADS")):
        return {os.cpu_count() or 1, _affinity(0)}
    return {1} if variable == "1" else set()


_UNCHOSEN_COUNTS = _unchosen_counts()
