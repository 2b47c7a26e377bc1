"""Running a generator ahead of its consumer, in a thread."""

import threading
from collections import deque
from collections.abc import Generator
from typing import Generic, TypeVar

from .. import threads

T = TypeVar("T")

_PATIENCE = 2.0  # Seconds to wait for a user's function, which nothing can interrupt.


class Prefetcher(Generic[T]):
    """At most ``depth`` items are waiting or being made. An error is raised in its turn."""

    def __init__(self, source: Generator[T, None, None], depth: int, width: int, name: str) -> None:
        self._ready: deque[T] = deque()
        self._depth, self._finished = depth, False
        self._failure: list[BaseException] = []
        self._changed, self._stop = threading.Condition(), threading.Event()
        self._thread = threading.Thread(
            target=self._work, args=(source, width), name=f"gpuload-{name}", daemon=True
        )
        self._thread.start()

    def _work(self, source: Generator[T, None, None], width: int) -> None:
        try:
            with threads.allowed(width, self._stop):
                for item in source:
                    with self._changed:
                        self._ready.append(item)
                        del item
                        self._changed.notify_all()
                        self._changed.wait_for(self._may_go_on)
                    threads.checkpoint()
        except BaseException as error:
            if not self._stop.is_set():
                self._failure.append(error)
        finally:
            with self._changed:
                self._finished = True
                self._changed.notify_all()
            source.close()

    def _may_go_on(self) -> bool:
        return len(self._ready) < self._depth or self._stop.is_set()

    def __iter__(self) -> "Prefetcher[T]":
        return self

    def __next__(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._finished or self._stop.is_set())
            self._changed.notify_all()
            if self._ready:
                return self._ready.popleft()
        if self._failure:
            raise self._failure.pop()
        raise StopIteration

    def stop(self) -> None:
        with self._changed:
            self._stop.set()
            self._changed.notify_all()

    def join(self) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(_PATIENCE)
        self._ready.clear()
        self._failure.clear()
