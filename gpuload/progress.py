"""Progress bars, in a terminal or a notebook."""

import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _tqdm() -> Any:
    with warnings.catch_warnings(action="ignore"):  # Without ipywidgets, a text bar does as well.
        from tqdm.auto import tqdm
    return type("tqdm", (tqdm,), {"monitor_interval": 0})  # That thread would outlive a loader.


@contextmanager
def counter(**options: Any) -> Iterator[Callable[[T], T]]:
    """Show a bar, and give a function that counts an item and returns it."""
    with _tqdm()(**options) as shown:

        def count(item: T) -> T:
            shown.update()
            return item

        yield count


def bar(items: Iterable[T], **options: Any) -> Iterator[T]:
    count: Callable[[T], T]
    with counter(total=len(items) if isinstance(items, Sized) else None, **options) as count:
        yield from map(count, items)
