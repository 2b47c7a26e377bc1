"""The planner of ``tokenize``, which spares the work where it can and says which row failed."""

from collections.abc import Iterator

from ..columns.block import Block
from ..errors import DataError, RowError
from ..ops.op import Wanted
from ..ops.tokenize import MADE
from .origins import origin
from .planner import Spans
from .rowwise import RowPlanner


class TokenizePlanner(RowPlanner):
    def stream(self, spans: Spans, wanted: Wanted) -> Iterator[Block]:
        if wanted is not None and not wanted & MADE:
            yield from self.upstream.stream(spans, wanted)
            return
        done = 0
        try:
            for block in super().stream(spans, wanted):
                done += block.rows
                yield block
                del block
        except RowError as error:
            where = origin(self.upstream, spans, done + error.row)
            raise DataError(f"{where} cannot be tokenized: {error}") from error.__cause__
