"""``Loader``."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from . import devices
from .batches import Batches
from .errors import one_of, whole
from .not_an_array import NotAnArray
from .plan import dealing
from .progress import counter
from .runtime.engine import Engine, Options
from .runtime.handoff import FENCES, check_framework
from .runtime.stats import Stats


class Loader(NotAnArray):
    """Runs batches, an epoch for each ``for`` loop, and hands them to a framework.

    Args:
        batches: The result of ``Dataset.batch`` or ``Dataset.bucket``.
        framework: ``"torch"``, ``"jax"``, ``"tensorflow"``, ``"cupy"``, ``"numpy"``, or a function
            that takes a DLPack object. None gives CuPy arrays on a GPU and NumPy's on the CPU.
        device: ``"auto"``, ``"cpu"``, ``"cuda:N"``, or ``"cuda"``: the GPU that the framework is
            using, or else the launcher's local rank.
        reader: ``"auto"``, ``"cudf"`` or ``"arrow"``. An explicit choice never falls back.
        prefetch: Blocks decoded ahead. 0 does all the work in the calling thread.
        rank: With ``world_size``, the share to load. Both default to an initialised
            ``torch.distributed`` or JAX, and then to ``RANK`` and ``WORLD_SIZE``.
        even: Whether all ranks take the same number of steps, for which some batches are split.
        steps: Makes every loop this many steps of one endless stream of epochs.
        shard_by: ``"rows"`` gives each rank an equal range of the rows, which it counts first.
            ``"row_groups"`` deals each source's row groups before any step runs, and counts
            nothing. That needs an endless dataset, ``steps`` or ``even=False``, and each rank
            saves its own state.
        progress: Whether to show a bar.
        fence: Which work on a GPU a dropped batch's memory waits for before it is reused:
            ``"device"`` for every stream, or ``"stream"`` for the default stream and the loop's
            current one. Use ``"stream"`` if another thread captures graphs during the loop.

    >>> import gpuload as gl
    >>> batches = gl.from_frame({"x": range(5)}).batch(2)
    >>> with gl.Loader(batches, "numpy") as loader:
    ...     len(loader), [batch["x"].tolist() for batch in loader], loader.epoch
    (3, [[0, 1], [2, 3], [4]], 1)
    """

    def __init__(
        self,
        batches: Batches,
        framework: str | Callable[[Any], Any] | None = None,
        *,
        device: str = "auto",
        reader: str = "auto",
        prefetch: int = 2,
        rank: int | None = None,
        world_size: int | None = None,
        even: bool = True,
        steps: int | None = None,
        progress: bool = False,
        fence: str = "device",
        shard_by: str = "rows",
    ) -> None:
        if not isinstance(batches, Batches):
            raise TypeError(
                f"Loader needs batches, not a {type(batches).__name__}; call batch or bucket first"
            )
        check_framework(framework)
        options = Options(
            framework,
            devices.check_name(device),
            one_of("reader", reader, ("auto", "cudf", "arrow")),
            whole("prefetch", prefetch, least=0),
            None if rank is None else whole("rank", rank, least=0),
            None if world_size is None else whole("world_size", world_size),
            bool(even),
            None if steps is None else whole("steps", steps),
            fence=one_of("fence", fence, FENCES),
            shard_by=one_of("shard_by", shard_by, ("rows", "row_groups")),
        )
        if shard_by == "row_groups":
            dealing.check(batches._recipe, options.even, options.steps)
        if rank is not None and world_size is not None and rank >= world_size:
            raise ValueError(f"rank must be below world_size, and {rank} is not below {world_size}")
        self.__setstate__((Engine(batches._recipe, options), bool(progress)))

    def __getstate__(self) -> tuple[Engine, bool]:
        return self._engine, self._progress

    def __setstate__(self, state: tuple[Engine, bool]) -> None:
        self._engine, self._progress = state
        weakref.finalize(self, self._engine.close)

    def __iter__(self) -> Iterator[Any]:
        engine = self._engine
        if not self._progress:
            yield from engine.epoch()
            return
        total, now = None if engine.endless else engine.length(), engine.upcoming
        count: Callable[[Any], Any]
        title = f"epoch {now.epoch}"
        with counter(desc=title, total=total, initial=now.batches, unit="batch") as count:
            yield from engine.epoch(count)

    def __len__(self) -> int:
        """The exact number of steps on this rank, in the epoch in progress or to come."""
        return self._engine.length()

    def __bool__(self) -> bool:
        return True  # Or ``if loader:`` would count the steps.

    @property
    def epoch(self) -> int:
        """The epoch in progress, or that was broken off, or else the one to come."""
        return self._engine.progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop run ``epoch`` from its start, unless a state in it was just loaded."""
        self._engine.set_epoch(whole("epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch, as small JSON.

        >>> import gpuload as gl
        >>> batches = gl.from_frame({"x": range(5)}).batch(2)
        >>> loader, resumed = gl.Loader(batches), gl.Loader(batches)
        >>> first = next(iter(loader))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> [batch["x"].tolist() for batch in resumed]
        [[2, 3], [4]]
        """
        return self._engine.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop yield the rest of the saved epoch, also at another world size."""
        self._engine.load_state_dict(state)

    def stats(self) -> Stats:
        """Rows, batches, the share of padding, and seconds of decoding, collating and waiting."""
        return self._engine.meter.stats()

    def close(self) -> None:
        """Stop the threads and free the memory. The position is kept."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Loader({Batches(self._engine.recipe)!r}, epoch={self.epoch})"
