"""``map``: a user's function from one frame to another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..columns import frames
from ..columns.block import Block
from ..columns.column import map_arrays
from ..context import Context
from ..devices import CPU
from ..errors import DataError
from ..formats.identity import call
from ..schema import Schema
from .op import RowOp


@dataclass(frozen=True)
class Map(RowOp):
    function: Callable[[Any], Any]

    costly = True

    @property
    def signature(self) -> str:
        return call("map", self.function)

    def functions(self) -> list[Callable[..., object]]:
        return [self.function]

    def schema(self, schema: Schema) -> None:
        return None

    def apply(self, block: Block, context: Context) -> Block:
        result = frames.apply(self.function, block, context.uses_cudf)
        mapped = frames.from_frame(result, f"the result of {self}")
        if mapped.rows != block.rows or _reordered(result):
            raise DataError(
                f"{self} must return the same rows in order (it got {block.rows} and gave "
                f"{mapped.rows}). Use filter to drop rows, and sort to reorder them"
            )
        device, was, columns = block.device, block.schema, mapped.to(block.device).stored
        if mapped.device is not CPU:
            # The function's memory belongs to its own stream, which would not wait for ours.
            columns = {name: map_arrays(c, lambda a: a.copy()) for name, c in columns.items()}
            device.synchronize()
        columns = {
            n: frames.restored(device, c, was[n]) if n in was else c for n, c in columns.items()
        }
        return block.holding(columns)


def _reordered(frame: Any) -> bool:
    """A frame's index shows this, unless the function has replaced it."""
    if not frames.library(frame) or list(frame.index.names) != [None]:
        return False
    return frame.index.dtype.kind == "i" and not frame.index.is_monotonic_increasing
