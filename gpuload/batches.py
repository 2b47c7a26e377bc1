"""``Batches``."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from . import describe
from .errors import function, whole
from .formats.identity import call
from .ops.repeat import Repeat
from .ops.take import Take
from .plan.recipe import Loop, Recipe
from .runtime.engine import Engine, Options


class Batches:
    """An immutable, lazy description of batches, from ``Dataset.batch`` or ``Dataset.bucket``.

    Give it to a ``Loader``. For a quick look, iterating it gives epoch 0 every time, on one rank
    and in the calling thread.

    >>> import gpuload as gl
    >>> batches = gl.from_frame({"x": range(5)}).batch(2).map(lambda batch: batch["x"].tolist())
    >>> list(batches.repeat(2).take(4))
    [[0, 1], [2, 3], [4], [0, 1]]
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._passes = 0

    def map(self, fn: Callable[[Any], Any]) -> "Batches":
        """Apply ``fn`` to each batch, in the consumer's thread, after the hand-off."""
        recipe = self._recipe
        return Batches(replace(recipe, functions=(*recipe.functions, function("map", fn))))

    def take(self, n: int) -> "Batches":
        """Keep the first ``n`` steps on each rank."""
        return self._looped(Take(whole("n", n, least=0)))

    def repeat(self, count: int | None = None) -> "Batches":
        """Make ``count`` passes, each shuffled anew. None is endless."""
        return self._looped(Repeat(None if count is None else whole("count", count, least=0)))

    def _looped(self, loop: Loop) -> "Batches":
        return Batches(replace(self._recipe, loops=(*self._recipe.loops, loop)))

    def __iter__(self) -> Iterator[Any]:
        self._passes += 1
        if self._passes == 2 and self._recipe.node.traits.shuffled:
            warnings.warn(
                "iterating Batches gives the order of epoch 0 every time; use gl.Loader(batches) "
                "for a new order in each pass",
                stacklevel=2,
            )
        yield from Engine(self._recipe, Options()).epoch()

    @property
    def _calls(self) -> list[str]:
        recipe = self._recipe
        functions = (call("map", fn) for fn in recipe.functions)
        return [recipe.batcher.call, *map(str, recipe.loops), *functions]

    def explain(self) -> str:
        """The steps, and which reader decodes each column on this machine."""
        return describe.explain(self._recipe.node, self._calls)

    def __repr__(self) -> str:
        return describe.one_line("Batches", self._recipe.node, self._calls)

    def _repr_html_(self) -> str:
        return describe.as_html("Batches", self._recipe.node, self._calls)
