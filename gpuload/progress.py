"""Progress bars, in a terminal or a notebook."""

import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _tqdm() -> Any:
    with warnings.catch_warnings(action="ignore"):  # Without ipywidgets, a text bar does as well.
        from tqdm.auto import tqdm
    return type("tqdm", (tqdm,), {"monitor_interval": 0})  # That thread would outlive a loader.


def bar(items: Iterable[T], **options: Any) -> Iterator[T]:
    """An item counts once it is handed out, since a trainer does not ask again after the last."""
    with _tqdm()(items, **options) as shown:
        for item in items:
            shown.update()
            yield item
