"""Progress bars, in a terminal or a notebook."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def bar(items: Iterable[T], **options: Any) -> Iterator[T]:
    from tqdm.auto import tqdm

    unmonitored = type("tqdm", (tqdm,), {"monitor_interval": 0})  # That thread would outlive us.
    yield from unmonitored(items, **options)
