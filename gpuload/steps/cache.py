"""``cache()``: rows kept on the device."""

from collections.abc import Iterator, Sequence

from ..columns.block import Block, concat
from ..columns.column import map_arrays, once_each
from ..context import Context
from ..errors import DeviceError
from .pieces import Listing, Piece, Span, edges_of
from .resident import Place, read_places
from .step import Derived, Step, Wanted


def check_cacheable(upstream: Step) -> None:
    if upstream.traits.shuffled:
        raise ValueError("cache after shuffle would freeze one order; use cache(...).shuffle()")
    if upstream.traits.endless:
        raise ValueError("an endless dataset cannot be cached; use cache(...).repeat()")


class _Contents:
    def __init__(self, pieces: Iterator[Piece]) -> None:
        self.listing = Listing(pieces)
        self.places: dict[Piece, Place] = {}
        self.nbytes = 0
        self.merged = False


class MemoryCache(Derived):
    """Keeps each piece once it has been read, so any pass, whole or not, adds to the cache."""

    def __init__(self, upstream: Step) -> None:
        check_cacheable(upstream)
        super().__init__(upstream, "cache()", stable=True, streamed=False)

    def _contents(self, run: Context) -> _Contents:
        with self.memo.lock:
            if self.memo.own is None or self.memo.own.listing.failure is not None:
                self.memo.own = _Contents(map(Piece.wrapped, self.upstream.pieces(run, 0)))
            return self.memo.own

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        return iter(self._contents(run).listing)

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        with self.memo.lock:
            contents = self._contents(run)
            pieces = dict.fromkeys(span.piece for span in spans)
            if missing := [piece for piece in pieces if piece not in contents.places]:
                self._fill(run, contents, missing)
            if not contents.merged and contents.listing.complete:
                _merge(run, contents)
            places = [contents.places[span.piece] for span in spans]
        return read_places(run, spans, places, wanted)

    def _fill(self, run: Context, contents: _Contents, pieces: list[Piece]) -> None:
        sources = [Span(piece.origin) for piece in pieces]
        block = self.upstream.read(run, sources, None).trimmed()
        try:
            if run.device.available() < 3 * block.nbytes:  # Its copy, and the next block's work.
                raise MemoryError
            copy = once_each(lambda array: array.copy())  # The source may be the user's array.
            block = block.holding({n: map_arrays(c, copy) for n, c in block.stored.items()})
        except MemoryError:
            raise DeviceError(
                f"cache() does not fit the memory of {run.device.name}, where it holds "
                f"{contents.nbytes >> 20} MiB so far; use cache(path) to keep it on disk"
            ) from None
        contents.nbytes += block.nbytes
        for piece, source, first in zip(pieces, sources, edges_of(sources).tolist(), strict=False):
            piece.rows = source.rows
            contents.places[piece] = Place(block, first)


def _merge(run: Context, contents: _Contents) -> None:
    """Join a complete cache into one block, if there is room: reading it then copies nothing."""
    if len(contents.places) < len(contents.listing.items):
        return
    contents.merged = True
    blocks = list(dict.fromkeys(place.block for place in contents.places.values()))
    if len(blocks) > 1 and run.device.available() > 2 * contents.nbytes:
        firsts, rows = {}, 0
        for block in blocks:
            firsts[block], rows = rows, rows + block.rows
        whole = concat(run.device, [block.to(run.device) for block in blocks])
        places = contents.places.items()
        contents.places = {piece: Place(whole, firsts[b] + first) for piece, (b, first) in places}
