"""``sort`` reads all rows, and then serves them from memory."""

from collections.abc import Iterator

from ..columns.block import concat
from ..ops.sort import Sort
from .fragments import Fragment
from .memo import MEMO, Fact
from .sources import ResidentPlanner

_SORTED = Fact[list[Fragment]]()


class SortPlanner(ResidentPlanner[Sort]):
    def list_fragments(self, number: int) -> Iterator[Fragment]:
        if not self.traits.stable:
            return iter(self._sorted(number))
        return iter(MEMO.learn(self.node, _SORTED, lambda: self._sorted(number)))

    def _sorted(self, number: int) -> list[Fragment]:
        blocks = list(self.blocks(self.upstream.fragments(number)))
        block = concat(self.device, [part for spans in blocks for part in self.fetch(spans, None)])
        nbytes = sum(span.nbytes for spans in blocks for span in spans)
        return list(self.divided(self.op.apply(block), nbytes)) if block.rows else []
