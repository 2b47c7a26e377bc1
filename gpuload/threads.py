"""Helper threads that end with their work, and a way to stop the work that they do."""

import contextvars
import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_GIL_TURN, _WAKING = 1.5e-3, 1e-6  # Seconds. The system sleeps for at least about 50 µs.
_WORTH_A_THREAD = 2e-4  # Seconds of work.


class Stop:
    """Asks background work to end. Unlike an ``Event`` it has no lock for an interrupt to keep."""

    requested = False


class Cores:
    """Those that a loader's stages share with one another, and with the thread that makes this.

    Only helpers wait for a core, so no work depends on the count. With more threads at work than
    there are cores, the system would set aside the training loop, or a thread that holds the GIL.
    """

    def __init__(self, count: int = sys.maxsize) -> None:
        self.count, self.free = count, count - 1
        self._offers = deque[Callable[[], bool]]()
        self.next_pass = 0.0  # When the loop passes the GIL on. Long native work puts that off.

    def take(self, count: int = 1) -> None:
        self.free -= count

    def give(self, count: int = 1) -> None:
        self.free += count
        if self._offers and self.free > 0:
            self._hand_out()

    def get(self, queue: "SimpleQueue[T]") -> T:
        """Lend this thread's core while it waits for the queue."""
        if not queue.empty():
            return queue.get()
        try:
            self.give()
            return queue.get()
        finally:
            self.take()

    def pass_gil(self) -> None:
        """Now and then, release the GIL for as long as a thread that waits for it takes to wake.

        Python makes a thread hand the GIL over only after 5 ms in which it was never released.
        torch releases it for an instant whenever it drops a tensor, so a loop of short steps would
        keep it until there were no batches left.
        """
        if time.perf_counter() > self.next_pass:
            time.sleep(_WAKING)
            self.next_pass = time.perf_counter() + _GIL_TURN

    def offer(self, start: Callable[[], bool]) -> None:
        """Call ``start`` when a core is free. It says whether it has a use for that core."""
        self._offers.append(start)
        self._hand_out()

    def _hand_out(self) -> None:
        with suppress(IndexError):  # Another thread has taken the last offer.
            while self.free > 0 and self._offers:
                start = self._offers.popleft()
                self.take()
                if not start():
                    self.free += 1


class ThreadPool:
    """Threads that wait between jobs. A new thread starts slowly, and with a cold allocator."""

    def __init__(self, cores: Cores | None = None) -> None:
        self.cores = cores or Cores()
        self.pid, self._jobs = os.getpid(), SimpleQueue[Callable[[], None] | None]()
        self._threads: list[threading.Thread] = []
        self._idle: list[None] = []  # An entry for each thread that no job is waiting for.
        self.awaited: set[threading.Event] = set()  # The ends of jobs that may yet submit others.

    def submit(self, job: Callable[[], None], then: Callable[[], None]) -> None:
        """``then`` runs after the job, when its thread already counts as idle."""

        def run() -> None:
            job()
            self._idle.append(None)
            then()

        try:
            self._idle.pop()
        except IndexError:
            self._threads.append(
                thread := threading.Thread(None, self._serve, "gpuload", daemon=True)
            )
            thread.start()
        self._jobs.put(run)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job
        self._jobs.put(None)

    def __enter__(self) -> "ThreadPool":
        return self

    def __exit__(self, *_: object) -> None:
        while self.awaited:
            for end in self.awaited.copy():
                end.wait()
                self.awaited.discard(end)
        self._jobs.put(None)
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()


_pool = contextvars.ContextVar[ThreadPool | None]("pool", default=None)
_width = contextvars.ContextVar("width", default=1)
_stop = contextvars.ContextVar[Stop | None]("stop", default=None)


class Stopped(BaseException):
    """Unwinds background work whose result nobody wants any more."""


@contextmanager
def allowed(width: int, stop: Stop | None = None, cores: Cores | None = None) -> Iterator[None]:
    """Let the work inside use ``width`` threads, until ``stop`` is requested."""
    with ThreadPool(cores) as pool:
        tokens = _width.set(width), _stop.set(stop), _pool.set(pool)
        try:
            yield
        finally:
            _width.reset(tokens[0])
            _stop.reset(tokens[1])
            _pool.reset(tokens[2])


def width() -> int:
    return _width.get()


def raise_if_cancelled() -> None:
    stop = _stop.get()
    if stop is not None and stop.requested:
        raise Stopped


def when_free(lock: "threading.RLock") -> "threading.RLock":
    """Return a lock for a ``with`` statement. Background work waits here, where it can be stopped.

    The lock's own ``with`` is the only way to take it that an interrupt cannot leave half done.
    """
    if _stop.get() is not None:
        while not lock.acquire(timeout=0.1):
            raise_if_cancelled()
        lock.release()
    return lock


class cached_property(functools.cached_property[T]):
    """As in Python 3.12. That of 3.11 has one lock for all instances, which a fork leaves held."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))


class Job(Generic[R]):
    """Work that runs beside its caller, or at once if the caller is allowed no other thread.

    The ``allowed`` block ends only when the work has, whether or not anybody takes its result.
    """

    def __init__(self, work: Callable[[], R]) -> None:
        results, failures, end = list[R](), list[BaseException](), threading.Event()
        self._results, self._failures, self._end = results, failures, end

        def run() -> None:
            try:
                results.append(work())
            except BaseException as error:
                failures.append(error)

        pool = _pool.get()
        if pool and pool.pid == os.getpid() and (width() > 1 or _stop.get()):
            pool.submit(functools.partial(contextvars.copy_context().run, run), end.set)
            pool.awaited -= {each for each in pool.awaited.copy() if each.is_set()}
            pool.awaited.add(end)
        else:
            results.append(work())
            end.set()

    def result(self) -> R:
        """Wait for it. Its exception is raised once."""
        self._end.wait()
        if self._failures:
            raise self._failures.pop()
        return self._results[0]


def parallel(work: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """Map in order; an interrupt wins, and then the earliest item's exception.

    It uses the free cores, or so many ``threads`` for work that mostly waits. Unlike an executor's,
    they stop between two items and end with the ``allowed`` block, or else the call. So neither a
    dropped loader nor the interpreter's exit waits for a queue of tasks. Where there are more
    threads than items, each item may use its share of them.
    """
    if (workers := min(threads or width(), len(items))) < 2:
        return [_unless_cancelled(work, item) for item in items]
    kept = _pool.get()
    with nullcontext(kept) if kept and kept.pid == os.getpid() else ThreadPool() as pool:
        return _Map(work, items, workers, pool, Cores() if threads else pool.cores).results()


def with_free_cores(seconds: float, work: Callable[..., None], *arguments: Any) -> None:
    """Call ``work(helpers, *arguments)``: native code, which may start so many threads of its own.

    ``seconds`` is the least that it would take alone.
    """
    raise_if_cancelled()
    if (pool := _pool.get()) is None or seconds < _WORTH_A_THREAD:
        return work(0, *arguments)
    cores = pool.cores
    helpers = max(min(int(seconds / _WORTH_A_THREAD), _width.get() - 1, cores.free), 0)
    try:
        cores.take(helpers)
        cores.next_pass = time.perf_counter() + seconds / (helpers + 1)
        work(helpers, *arguments)
    finally:
        cores.give(helpers)


def _unless_cancelled(work: Callable[[T], R], item: T) -> R:
    raise_if_cancelled()
    return work(item)


class _Map(Generic[T, R]):
    """One call of ``parallel``. Its caller works through the items, and helpers come and go."""

    def __init__(
        self, work: Callable[[T], R], items: Sequence[T], workers: int, pool: ThreadPool,
        cores: Cores,
    ) -> None:  # fmt: skip
        self._workers, self._pool, self._cores = workers, pool, cores
        self._left = deque((place, work, item) for place, item in enumerate(items))
        self._results: list[Any] = [None] * len(items)
        self._failures: dict[int, BaseException] = {}
        self._begun, self._done = list[None](), SimpleQueue[None]()
        self._context = contextvars.copy_context()
        self._context.run(_width.set, -(-width() // workers))

    def results(self) -> list[R]:
        failures = self._failures
        try:
            for _ in range(self._workers - 1):
                self._cores.offer(self._start_helper)
            self._context.copy().run(self._serve, -sys.maxsize)
        except BaseException as interrupt:
            failures[-1] = interrupt
        self._left.clear()
        for _ in self._begun:
            self._cores.get(self._done)
        try:
            if failures:
                raise failures[min(failures)]
            return self._results.copy()
        finally:  # An offer may outlive the call, and a traceback does.
            failures.clear()
            self._results.clear()

    def _start_helper(self) -> bool:
        if is_needed := bool(self._left):
            self._pool.submit(self._help, self._leave)
        return is_needed

    def _help(self) -> None:
        self._begun.append(None)
        self._context.copy().run(self._serve, 0)

    def _leave(self) -> None:
        self._done.put(None)
        self._cores.give()
        self._cores.offer(self._start_helper)

    def _serve(self, least_free: int) -> None:
        """Take items until none is left, or fewer cores are free than this."""
        while self._cores.free >= least_free:
            try:
                place, work, item = self._left.popleft()
            except IndexError:
                return
            try:
                self._results[place] = _unless_cancelled(work, item)
            except BaseException as error:
                self._failures[-1 if isinstance(error, KeyboardInterrupt) else place] = error
                self._left.clear()
