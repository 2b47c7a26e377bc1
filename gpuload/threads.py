"""Short-lived helper threads, and a way to stop the work that they do."""

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_width = contextvars.ContextVar("width", default=1)
_stop = contextvars.ContextVar[threading.Event | None]("stop", default=None)


class Stopped(BaseException):
    """Unwinds background work whose result nobody wants any more."""


@contextmanager
def allowed(width: int, stop: threading.Event | None = None) -> Iterator[None]:
    """Let the work inside use ``width`` threads, until ``stop`` is set."""
    tokens = _width.set(width), _stop.set(stop)
    try:
        yield
    finally:
        _width.reset(tokens[0])
        _stop.reset(tokens[1])


def width() -> int:
    return _width.get()


def checkpoint() -> None:
    stop = _stop.get()
    if stop is not None and stop.is_set():
        raise Stopped


def parallel(work: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """Map in order; the earliest item's exception wins.

    Unlike an executor's, these threads end with the call and stop between two items, so that
    neither a dropped loader nor the interpreter's exit waits for a queue of tasks.
    """
    results: list[Any] = [None] * len(items)
    failures: dict[int, BaseException] = {}
    waiting = iter(range(len(items)))

    def serve() -> None:
        _width.set(1)
        for index in waiting:
            try:
                checkpoint()
                results[index] = work(items[index])
            except BaseException as error:
                failures[index] = error
            if failures:
                return

    helpers = [
        threading.Thread(
            target=contextvars.copy_context().run, args=(serve,), name="gpuload", daemon=True
        )
        for _ in range(min(threads or width(), len(items)) - 1)
    ]
    for helper in helpers:
        helper.start()
    contextvars.copy_context().run(serve)
    for helper in helpers:
        helper.join()
    if not failures:
        return results
    try:
        raise failures[min(failures)]
    finally:
        failures.clear()
        results.clear()
