"""GPU memory that has been handed to the user, on its way back to the pool.

When the last view of a slab dies, kernels that read it may still be queued, on any stream. So its
memory is first *dropped*, then *fenced* with events that come after those kernels, and returns to
the pool only when the events are done.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from .base import Array
from .fences import Event

T = TypeVar("T")


class _Loan:
    """Owns memory until its last view dies. That may be in any thread, so it calls no CUDA."""

    def __init__(self, memory: Array, dropped: deque[Array]) -> None:
        self._memory, self._dropped = [memory], dropped

    def __del__(self) -> None:
        self._dropped.append(self._memory.pop())


class _Fenced(NamedTuple):
    events: list[Event]
    memory: list[Array]
    nbytes: int


class Loans:
    def __init__(self) -> None:
        self._dropped: dict[str, deque[Array]] = defaultdict(deque)  # By the fence that it needs.
        self._fenced: deque[_Fenced] = deque()
        self._reclaiming = threading.Lock()

    def owner(self, memory: Array, fence: str) -> object:
        """Return an object that keeps ``memory`` lent for as long as it lives."""
        return _Loan(memory, self._dropped[fence])

    @property
    def nbytes(self) -> int:
        """What has been dropped, and has not yet returned to the pool."""
        queues = list(self._dropped.values())
        return self._fenced_bytes + sum(each.nbytes for queue in queues for each in list(queue))

    @property
    def _fenced_bytes(self) -> int:
        return sum(fenced.nbytes for fenced in list(self._fenced))

    def fence(self, fence: str, record: Callable[[], list[Event]]) -> None:
        if memory := drained(self._dropped[fence]):
            try:
                events = record()
            except BaseException:
                self._dropped[fence].extend(memory)
                raise
            self._fenced.append(_Fenced(events, memory, sum(each.nbytes for each in memory)))

    def reclaim(self, leave: int = 0) -> None:
        """Take back the memory whose fence is done, and wait until at most ``leave`` bytes remain.

        It never waits for memory that has no fence yet: that comes from the user's thread, which
        may be waiting for this one.
        """
        with self._reclaiming:
            while self._fenced:
                if pending := [event for event in self._fenced[0].events if not event.done]:
                    if self._fenced_bytes <= leave:
                        return
                    for event in pending:
                        event.synchronize()
                self._fenced.popleft()

    def reclaim_all(self, record: Callable[[], list[Event]]) -> None:
        """Take back everything that was dropped, behind a fence that serves for every kind."""
        for fence in list(self._dropped):
            self.fence(fence, record)
        self.reclaim()


def drained(queue: deque[T]) -> list[T]:
    """Empty a queue that other threads fill and empty too."""
    items = []
    with suppress(IndexError):
        while True:
            items.append(queue.popleft())
    return items
