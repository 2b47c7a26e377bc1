"""``select`` and ``rename``."""

from collections.abc import Mapping, Sequence

from ..columns.block import Block
from ..context import Context
from ..formats.identity import call
from ..schema import Schema, Selector, select
from .edit import Edit
from .pieces import Span
from .step import Step, Wanted


class Select(Edit):
    def __init__(self, upstream: Step, selectors: Sequence[Selector]) -> None:
        self.selectors = tuple(selectors)
        super().__init__(upstream, call("select", *selectors))

    def output(self, schema: Schema) -> Schema:
        return Schema({name: schema[name] for name in select(schema, self.selectors)})

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        if wanted is None and self.schema is not None:
            wanted = frozenset(self.schema)
        return super().read(run, spans, wanted)

    def apply(self, run: Context, block: Block) -> Block:
        return block.select(self.schema or self.output(block.schema))

    def lengths_source(self, name: str) -> str:
        return name


class Rename(Edit):
    def __init__(self, upstream: Step, new_from_old: Mapping[str, str]) -> None:
        self.old = dict(new_from_old)
        self.new = {old: new for new, old in new_from_old.items()}
        if len(self.new) < len(self.old):
            raise ValueError(f"rename gives one column two names: {self.old}")
        positions = upstream.traits.positions
        super().__init__(
            upstream,
            call("rename", **dict(sorted(self.old.items()))),
            positions=positions and self.new.get(positions, positions),
        )

    def output(self, schema: Schema) -> Schema:
        for old, new in self.new.items():
            if old not in schema and new in schema:
                raise ValueError(f"rename takes new=old, so write rename({old}={new!r})")
            schema.field(old)
        renamed = Schema()
        for name, field in schema.items():
            renamed.add(self.new.get(name, name), field, "rename")
        return renamed

    def needs(self, wanted: frozenset[str]) -> frozenset[str]:
        return frozenset(map(self.lengths_source, wanted))

    def apply(self, run: Context, block: Block) -> Block:
        return block.renamed({name: self.new.get(name, name) for name in block.stored})

    def lengths_source(self, name: str) -> str:
        return self.old.get(name, name)
