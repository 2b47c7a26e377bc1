"""Running a generator ahead of its consumer, in a thread."""

import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from contextvars import ContextVar
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from .. import threads
from ..errors import StateError

T = TypeVar("T")

CLOSED = "this loop cannot go on: its loader was closed or began another"
_PATIENCE = 2.0  # Seconds to wait for a user's function, which nothing can interrupt.

_waiter = ContextVar[Callable[[], None]]("waiter", default=lambda: None)


def wait_for_room() -> None:
    """In a prefetcher's thread, wait until it may make another item."""
    _waiter.get()()


class Prefetcher(Generic[T]):
    """Makes an item whenever those that wait weigh less than ``depth``. Errors come in their turn.

    The threads meet only in ``SimpleQueue``s, which an interrupt cannot leave locked, and which a
    signal handler or a finalizer may enter.

    Args:
        cores: Those that the source may use. The consumer lends its own while it waits.
        weight: How much an item counts against ``depth``.
        prepare: Called first in the new thread.
        begins_early: Whether the source calls ``wait_for_room``, after the work that needs none.
    """

    def __init__(
        self,
        source: Generator[T, None, None],
        depth: int,
        cores: threads.Cores,
        name: str,
        weight: Callable[[T], int] = lambda _: 1,
        prepare: Callable[[], None] = lambda: None,
        begins_early: bool = False,
    ) -> None:
        self._source, self._cores, self._prepare = [source], cores, prepare
        self._weight, self._room, self._begins_early = weight, depth, begins_early
        self._ready = SimpleQueue[tuple[list[T], int]]()  # With its weight. An empty list ends it.
        self._is_awaited = False  # Then the next item never waits, and so weighs nothing.
        self._freed = SimpleQueue[int]()  # The weights that ``_room`` has yet to get back.
        self._failure: list[BaseException] = []
        self._stop = threads.Stop()
        self._thread = threading.Thread(target=self._run, name=f"gpuload-{name}", daemon=True)

    @property
    def failed(self) -> bool:
        return bool(self._failure)

    def start(self) -> None:
        self._thread.start()

    def _run(self) -> None:
        self._cores.take()
        _waiter.set(self._wait_for_room)
        try:
            with threads.allowed(self._cores.count, self._stop, self._cores):
                self._prepare()
                for source in list(self._source):
                    with closing(source):
                        while self._make(source):
                            pass
        except BaseException as error:
            if not self._stop.requested:
                self._failure.append(error)
        self._ready.put(([], 0))
        self._cores.give()

    def _wait_for_room(self) -> None:
        while self._room < 1:
            self._room += self._cores.get(self._freed)
        threads.raise_if_cancelled()

    def _make(self, source: Iterator[T]) -> bool:
        """Make the next item if there is one."""
        if not self._begins_early:
            self._wait_for_room()
        if not (found := list(islice(source, 1))):
            return False
        weight, self._is_awaited = 0 if self._is_awaited else self._weight(found[0]), False
        self._room -= weight
        self._ready.put((found, weight))
        return True

    def __iter__(self) -> "Prefetcher[T]":
        return self

    def __next__(self) -> T:
        self._is_awaited = self._ready.empty()
        found, weight = self._cores.get(self._ready)
        self._is_awaited = False
        if found and not self._stop.requested:
            if weight:
                self._freed.put(weight)
            return found.pop()
        self._ready.put(([], 0))
        if self._stop.requested:
            raise StateError(CLOSED)
        if self._failure:
            raise self._failure.pop()
        raise StopIteration

    def stop(self) -> None:
        self._stop.requested = True
        self._freed.put(sys.maxsize)
        self._ready.put(([], 0))

    def join(self) -> None:
        """After ``stop``, wait for the thread, and drop what it made."""
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(_PATIENCE)
        with suppress(Empty):
            while True:
                self._ready.get_nowait()
        self._ready.put(([], 0))
        self._source.clear()
        self._failure.clear()
