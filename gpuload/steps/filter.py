"""``filter``: a user's function from a frame to a mask."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from ..columns import frames
from ..columns.block import Block
from ..columns.column import Values
from ..context import Context
from ..devices import Array
from ..formats.identity import call
from .map import UserFunction
from .regroup import Regroup
from .step import Step


class Filter(UserFunction, Regroup):
    def __init__(self, upstream: Step, function: Callable[[Any], Any]) -> None:
        self.function = function
        super().__init__(upstream, call("filter", function))

    def apply(self, run: Context, block: Block) -> tuple[Block, Array]:
        result = frames.apply(self.function, block, run.uses_cudf)
        mask = None
        if hasattr(result, "__len__") and getattr(result, "ndim", 1) == 1:
            made = frames.from_frame({"mask": result}, f"the result of {self.call}")
            mask = made.to(run.device).stored.get("mask")
        if not isinstance(mask, Values) or mask.type != pa.bool_() or len(mask) != block.rows:
            got = type(result).__name__ if mask is None else f"{len(mask)} of {mask.field}"
            raise TypeError(f"{self.call} must return {block.rows} bools, one a row, not {got}")
        kept = run.device.xp.flatnonzero(
            mask.data if mask.valid is None else mask.data & mask.valid
        )
        run.device.synchronize()  # The mask's own stream may reuse its memory from here on.
        return block.take(kept), kept
