"""``map``: a user's function from one frame to another."""

from collections.abc import Callable
from typing import Any

from ..columns import frames
from ..columns.block import Block, common_schema
from ..columns.column import map_arrays
from ..context import Context
from ..devices import CPU
from ..errors import DataError
from ..formats.identity import call, code
from ..schema import Schema
from .edit import Edit
from .step import Derived, Step


class UserFunction(Derived):
    """A step that runs code of which gpuload knows nothing: it may look at any column."""

    function: Callable[..., Any]

    def needs(self, wanted: frozenset[str]) -> None:
        return None

    def code_digest(self) -> str:
        return code(self.function)

    def stamp(self) -> None:
        return None

    def steadied(self, block: Block) -> Block:
        """Keep inferred types from narrowing again, in a block of few rows or of only nulls."""
        with self.memo.lock:
            self.memo.own = schema = common_schema([self.memo.own or block.schema, block.schema])
        return block.conformed(schema)


class Map(UserFunction, Edit):
    def __init__(self, upstream: Step, function: Callable[[Any], Any]) -> None:
        self.function = function
        super().__init__(upstream, call("map", function))

    def output(self, schema: Schema) -> None:
        return None

    def apply(self, run: Context, block: Block) -> Block:
        result = frames.apply(self.function, block, run.uses_cudf)
        mapped = frames.from_frame(result, f"the result of {self.call}")
        if mapped.rows != block.rows or _reordered(result):
            raise DataError(
                f"{self.call} must return the same rows in order (it got {block.rows} and gave "
                f"{mapped.rows}). Use filter to drop rows, and sort to reorder them"
            )
        device, was, columns = run.device, block.schema, mapped.to(run.device).stored
        if mapped.device is not CPU:
            # The function's memory belongs to its own stream, which would not wait for ours.
            columns = {name: map_arrays(c, lambda a: a.copy()) for name, c in columns.items()}
            device.synchronize()
        columns = {
            n: frames.restored(device, c, was[n]) if n in was else c for n, c in columns.items()
        }
        return self.steadied(block.holding(columns))


def _reordered(frame: Any) -> bool:
    """A frame's index shows this, unless the function has replaced it."""
    if not frames.library(frame) or list(frame.index.names) != [None]:
        return False
    return frame.index.dtype.kind == "i" and not frame.index.is_monotonic_increasing
