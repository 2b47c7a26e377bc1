"""``tokenize``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..columns.block import Block
from ..context import Context
from ..formats.identity import call
from ..schema import Schema
from ..text.tokenizing import ASSISTANT_MASKS, COMPLETION_MASK, IDS, Tokenizing
from .op import Node, RowOp, Traits

MADE = frozenset((IDS, COMPLETION_MASK, ASSISTANT_MASKS))


@dataclass(frozen=True, eq=False)
class Tokenize(RowOp):
    tokenizing: Tokenizing

    costly = True

    @property
    def reproducible(self) -> bool:  # type: ignore[override]
        return self.tokenizing.reproducible

    @property
    def signature(self) -> str:
        each = self.tokenizing
        return call("tokenize", each.fingerprint, each.columns, eos=each.eos)

    def __str__(self) -> str:
        return str(self.tokenizing)

    def schema(self, schema: Schema) -> Schema:
        return self.tokenizing.schema(schema)

    def output(self, inputs: Sequence[Node]) -> tuple[Schema | None, Traits]:
        schema, traits = super().output(inputs)
        # After a function, one column may turn out to hold chats.
        mask = self.tokenizing.mask(inputs[0].schema or Schema())
        return schema, replace(
            traits, companions={**traits.companions, IDS: (mask,) if mask else ()}
        )

    def reads(self, wanted: frozenset[str], schema: Schema) -> frozenset[str]:
        return wanted.intersection(schema).union(self.tokenizing.sources(schema))

    def apply(self, block: Block, context: Context) -> Block:
        return self.tokenizing.apply(block)

    def unchanged(self, name: str, schema: Schema) -> str | None:
        return None if name in MADE else name
