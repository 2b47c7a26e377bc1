"""The base of the ops that change the elements of some columns, each by its own setting."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..columns.block import Block
from ..columns.column import Column
from ..context import Context
from ..devices import Device
from ..schema import Field, Schema
from .op import RowOp

S = TypeVar("S")


@dataclass(frozen=True, eq=False)
class Elementwise(RowOp, Generic[S]):
    settings: Mapping[str, S]

    @abstractmethod
    def field(self, name: str, field: Field, setting: S) -> Field:
        """Check one column's type against its setting, and return its new type."""

    @abstractmethod
    def change(self, device: Device, name: str, column: Column, setting: S) -> Column:
        """Return the column with new elements, in lists of the same lengths."""

    def schema(self, schema: Schema) -> Schema:
        changed = {n: self.field(n, schema.field(n), s) for n, s in self.settings.items()}
        return Schema(schema | changed)

    def reads(self, wanted: frozenset[str], schema: Schema) -> frozenset[str]:
        return wanted

    def apply(self, block: Block, context: Context) -> Block:
        columns = block.select(self.settings).columns().items()
        changed = {n: self.change(block.device, n, c, self.settings[n]) for n, c in columns}
        return block.merged(block.holding(changed))

    def unchanged(self, name: str, schema: Schema) -> str | None:
        is_list = name in schema and bool(schema[name].shape)
        return name if is_list or name not in self.settings else None
