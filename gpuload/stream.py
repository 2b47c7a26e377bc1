"""What a trainer that owns the loop is given in place of a loader."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from .batches import Batches
from .errors import whole
from .loader import Loader


class Stream:
    """Epoch after epoch of torch batches, in which every loop goes on where the last one stopped.

    A trainer reads ``len`` once, though epochs differ in length, and after a checkpoint it may
    count epochs in its own way. Here it loses no row and repeats none, wherever it stops.
    """

    def __init__(self, batches: Batches, steps: int | None = None, **options: Any) -> None:
        self._first_epoch = Loader(batches, "torch", **options)
        self._steps = None if steps is None else whole("steps", steps)
        self.loader = Loader(batches.repeat(), "torch", **options)

    def __len__(self) -> int:
        if self._steps is None:  # Not counted sooner, since the trainer has yet to start its ranks.
            self._steps = len(self._first_epoch)
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        self.load_state_dict(self.state_dict())  # Or a loader would leave the broken epoch.
        yield from islice(self.loader, len(self))

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)
