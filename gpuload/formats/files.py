"""Writing files that other processes share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import threads


def publish(path: Path, write: Callable[[Any], object]) -> None:
    """Make a file appear whole or not at all. The caller holds the lock that covers it."""
    draft = path.with_name(f"{path.name}.draft")
    try:
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def locked(path: Path, *, wait: bool) -> Any:
    """Take a lock that dies with its process. Without ``wait``, a held lock is a TimeoutError."""
    import filelock

    lock = filelock.FileLock(path, thread_local=False)
    while True:
        try:
            lock.acquire(timeout=0.2 if wait else 0)
        except TimeoutError:
            if not wait:
                raise
            threads.checkpoint()
        else:
            return lock
