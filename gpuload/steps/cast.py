"""``cast`` and ``fill_null``."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from ..columns.block import Block
from ..columns.cast import can_cast, cast, fill_nulls, filler
from ..columns.column import Column
from ..context import Context
from ..formats.identity import call
from ..schema import Field, Schema, number_type
from .edit import Edit
from .step import Step


class _Elementwise(Edit):
    """Changes the elements of some columns, each by its own setting."""

    settings: dict[str, Any]

    @abstractmethod
    def field(self, name: str, field: Field) -> Field: ...

    @abstractmethod
    def change(self, run: Context, name: str, column: Column) -> Column: ...

    def output(self, schema: Schema) -> Schema:
        return Schema(schema | {n: self.field(n, schema.field(n)) for n in self.settings})

    def apply(self, run: Context, block: Block) -> Block:
        columns = block.select(self.settings).columns()
        return block.merged(block.holding({n: self.change(run, n, c) for n, c in columns.items()}))

    def lengths_source(self, name: str) -> str | None:
        is_list = self.schema is not None and bool(self.schema[name].shape)
        return name if is_list or name not in self.settings else None


class Cast(_Elementwise):
    def __init__(self, upstream: Step, dtypes: Mapping[str, Any]) -> None:
        self.settings = {name: number_type(dtype) for name, dtype in sorted(dtypes.items())}
        names = {name: Field(type).dtype for name, type in self.settings.items()}
        super().__init__(upstream, call("cast", **names))

    def field(self, name: str, field: Field) -> Field:
        if not can_cast(field.type):
            raise ValueError(f"column {name!r} is {field}, which cast cannot parse; use map")
        return Field(self.settings[name], field.shape)

    def change(self, run: Context, name: str, column: Column) -> Column:
        return cast(run.device, name, column, self.settings[name], "cast it to a wider dtype")


class FillNull(_Elementwise):
    def __init__(self, upstream: Step, values: Mapping[str, Any]) -> None:
        self.settings = dict(values)
        super().__init__(upstream, call("fill_null", self.settings))

    def field(self, name: str, field: Field) -> Field:
        return Field(filler(name, self.settings[name], field.type).field.type, field.shape)

    def change(self, run: Context, name: str, column: Column) -> Column:
        value = filler(name, self.settings[name], column.field.type)
        return fill_nulls(run.device, name, column, value)
