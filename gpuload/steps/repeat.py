"""``repeat``."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby

from ..columns.block import Block, concat
from ..context import Context
from ..devices import Host
from ..errors import whole
from ..formats.identity import call
from .pieces import Piece, Span
from .step import Relay, Step, Wanted, joined


def pass_number(epoch: int, passes: int | None, number: int) -> int:
    """The epoch that a repeat asks of its input, different for every pass of every epoch."""
    return epoch * (1 << 40 if passes is None else passes) + number


class Repeat(Relay):
    def __init__(self, upstream: Step, passes: int | None) -> None:
        self.passes = None if passes is None else whole("count", passes, least=0)
        endless = passes is None or (upstream.traits.endless and bool(passes))
        streamed = endless or (upstream.traits.streamed and not upstream.traits.endless)
        super().__init__(upstream, call("repeat", self.passes), endless=endless, streamed=streamed)

    def beneath(self, make: Callable[[Step], Step]) -> Step:
        return Repeat(self.upstream.beneath(make), self.passes)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        recent: deque[list[Piece]] = deque(maxlen=2)
        for number in count() if self.passes is None else range(self.passes):
            # The older pass has been read by now. If it was empty, the rest would never yield.
            if self.passes is None and recent and all(piece.rows == 0 for piece in recent[0]):
                return
            recent.append([])
            for piece in self.upstream.pieces(run, pass_number(epoch, self.passes, number)):
                if all(earlier.rows in (0, None) for earlier in recent[-1][-1:]):
                    recent[-1].append(piece)
                yield piece.wrapped(lap=(number, piece.lap), group=(number, piece.group))

    def _by_pass(self, spans: Sequence[Span]) -> Iterator[list[Span]]:
        for _, group in groupby(spans, lambda span: span.piece.lap):
            yield [span.unwrapped() for span in group]

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        parts = [self.upstream.read(run, part, wanted) for part in self._by_pass(spans)]
        self.note_rows(span.piece for span in spans)
        return concat(run.device, parts)

    def lengths(
        self, run: Context, spans: Sequence[Span], columns: Sequence[str], ordered: bool
    ) -> list[Host]:
        parts = [self.upstream.lengths(run, p, columns, ordered) for p in self._by_pass(spans)]
        return [joined(column) for column in zip(*parts, strict=True)]
