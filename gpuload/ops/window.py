"""``window`` over rows."""

from dataclasses import dataclass, replace

from ..columns.block import Block
from ..formats.identity import call
from ..schema import Schema
from .op import Op, Traits
from .series import SeriesRule
from .slide import Slide, Windows


@dataclass(frozen=True)
class Window(Op):
    slide: Slide
    rule: SeriesRule

    reproducible = True

    @property
    def signature(self) -> str:
        keys = {"by": self.rule.by, "time": self.rule.time, "max_gap": self.rule.max_gap}
        return call("window", self.slide.size, **self.slide.keywords, **keys)

    def traits(self, traits: Traits) -> Traits:
        if traits.shuffled:
            raise ValueError(
                "window after shuffle would join unrelated rows; use window(...).shuffle()"
            )
        if traits.endless and self.slide.needs_ends:
            raise ValueError(
                "these windows depend on where a series ends, and the dataset is endless; "
                "use window(...).repeat()"
            )
        return replace(traits, positions=None)

    def schema(self, schema: Schema) -> Schema:
        self.rule.check(schema)
        windowed = Schema()
        for name, field in schema.items():
            if name in self.rule.by:
                windowed.add(name, field, "window")
            else:
                self.slide.add_fields(windowed, name, field)
        return windowed

    def reads(self, wanted: frozenset[str], schema: Schema) -> frozenset[str]:
        return self.slide.sources(wanted) | set(self.rule.columns)

    def apply(self, block: Block, windows: Windows) -> Block:
        """Make a row of each of these windows over the block."""
        keys = block.select(self.rule.by).take(windows.starts)
        # The keys are copied now, while they are in order, and so a shuffle has one index to apply.
        windowed = keys.holding(
            windows.over(block.without(self.rule.by).columns()) | keys.columns()
        )
        names = (name + suffix for name in block.stored for suffix in ("", "_future"))
        return windowed.select(names if self.slide.horizon else block.stored)
