"""Everything that a ``Batches`` says."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..batching.batchers import Batcher
from ..batching.collate import Collation
from ..formats.identity import call, digest
from ..steps.step import Step, identity


class TakeSteps(NamedTuple):
    steps: int


class RepeatPasses(NamedTuple):
    passes: int | None


Loop = TakeSteps | RepeatPasses


@dataclass(frozen=True)
class Recipe:
    step: Step
    batcher: Batcher
    collation: Collation
    loops: tuple[Loop, ...] = ()  # The innermost first.
    functions: tuple[Callable[[Any], Any], ...] = ()

    @property
    def calls(self) -> list[str]:
        """The calls that decide which rows are in which batch."""
        loops = (
            call("take" if isinstance(loop, TakeSteps) else "repeat", *loop) for loop in self.loops
        )
        return [self.batcher.call, *loops]

    def identity(self) -> dict[str, str]:
        rows = identity(self.step)
        return rows | {"steps": digest(rows["steps"], *self.calls)}
