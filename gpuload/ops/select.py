"""``select``."""

from dataclasses import dataclass

from ..columns.block import Block
from ..context import Context
from ..formats.identity import call, is_cut, spelt
from ..schema import Schema, Selector, matching, select
from .op import RowOp


@dataclass(frozen=True)
class Select(RowOp):
    selectors: tuple[Selector, ...]

    reproducible = True

    @property
    def signature(self) -> str:
        return call("select", *self.selectors)

    @property
    def rows_signature(self) -> str:
        cut = (each for each in self.selectors if not isinstance(each, str) and is_cut(each))
        return self.signature + "".join(str(spelt(pattern)) for pattern in cut)

    def schema(self, schema: Schema) -> Schema:
        return Schema({name: schema[name] for name in select(schema, self.selectors)})

    def reads(self, wanted: frozenset[str], schema: Schema) -> frozenset[str]:
        return wanted

    def apply(self, block: Block, context: Context) -> Block:
        return block.select(n for each in self.selectors for n in matching(block.stored, each))

    def unchanged(self, name: str, schema: Schema) -> str:
        return name
