"""``truncate``."""

from dataclasses import dataclass, replace

from .. import tally
from ..columns.block import Block
from ..columns.column import as_lists
from ..columns.spans import count_longer
from ..context import Context
from ..errors import one_of
from ..formats.identity import call
from ..schema import Schema
from .lockstep import item_field
from .op import RowOp


@dataclass(frozen=True)
class Truncate(RowOp):
    columns: tuple[str, ...]
    length: int
    keep: str
    companions: tuple[str, ...]  # Cut too, if the rows have them.

    reproducible = True

    def __post_init__(self) -> None:
        one_of("keep", self.keep, ("start", "end"))
        if not self.columns:
            raise ValueError("truncate needs at least one column")

    @property
    def signature(self) -> str:
        return call("truncate", self.columns, self.length, keep=self.keep)

    def schema(self, schema: Schema) -> Schema:
        cut = Schema(schema)
        for name in *self.columns, *(name for name in self.companions if name in schema):
            item_field(schema, name, "truncate")
            size, *rest = schema[name].shape
            cut[name] = replace(schema[name], shape=(size and min(size, self.length), *rest))
        return cut

    def reads(self, wanted: frozenset[str], schema: Schema) -> frozenset[str]:
        return wanted

    def apply(self, block: Block, context: Context) -> Block:
        columns = block.select(self.columns + self.companions).columns()
        lengths_before = []
        for name, column in columns.items():
            lists = as_lists(block.device, column)
            lengths_before.append((lists.lengths, self.length))
            lengths, starts = block.device.xp.minimum(lists.lengths, self.length), lists.starts
            if self.keep == "end":
                starts = starts + (lists.lengths - lengths) * lists.step
            size = lists.size and min(lists.size, self.length)
            columns[name] = replace(lists, starts=starts, lengths=lengths, size=size)
        tally.add("truncated", count_longer(block.device, lengths_before))
        return block.merged(block.holding(columns))

    def unchanged(self, name: str, schema: Schema) -> str:
        return name

    def longest(self, name: str) -> int | None:
        return self.length if name in self.columns + self.companions else None
