"""One row group, decoded in shares of its columns: for several threads, and to fit the cache.

Arrow could use threads itself, but its pool is the whole process's: it has one thread under
torchrun, and otherwise every core of the machine, whatever the ranks.
"""

from collections.abc import Callable, Generator, Iterator, Sequence

from ... import threads
from ...columns.block import Block, concat, empty
from ...devices import CPU
from ..parquet.footers import File
from . import decoding

Keep = Callable[[Block], Block]

_BYTES_WORTH_A_THREAD = 256 << 10
# A piece fits the cache, but is worth setting up: a reader for all leaves, a batch for its own.
_PIECE_BYTES, _BYTES_WORTH_A_LEAF, _BYTES_WORTH_A_BATCH = 12 << 20, 16 << 10, 256 << 10
LEVEL_BYTES = 4  # Each item of a list has a definition and a repetition level.


def read_row_group(
    file: File, group: int, names: Sequence[str], width: int, keep: Keep, all_columns: bool
) -> Block:
    """Decode a row group a piece at a time, and join what ``keep`` makes of the pieces.

    A piece has some rows of some columns, or of ``all_columns``. Those of a column come in order.
    With ``all_columns``, which is for row ops, a column of strings may have an index.
    """
    sizes, rows = _sizes(file, group, names), file.metadata.row_group(group).num_rows
    divided = shares(file, sizes, width, in_pieces=not all_columns)
    keeps_last = all_columns and len(divided) > 1

    def pieces(share: list[str]) -> Iterator[Block]:
        count = count_pieces(file, sum(map(sizes.__getitem__, share)), len(share))
        with file.reading():
            at_once = count < 2 or keeps_last or decoding.text_chunks(file, group, share)
            left, step = rows, None if at_once else lambda: rows // count + 1
            for block in decoding.batches(file, group, share, step, indexed=all_columns):
                yield block if block.rows <= left else block.slice(0, left)
                left -= min(block.rows, left)
            if left:
                raise ValueError("a row group has fewer rows than its footer says")

    def decode(share: list[str]) -> Block:
        return concat(CPU, list(pieces(share) if keeps_last else map(keep, pieces(share))))

    blocks = threads.parallel(decode, divided)
    joined = blocks[0] if len(blocks) == 1 else _side_by_side(file, blocks, rows)
    return keep(joined) if keeps_last else joined


def batches(
    file: File, group: int, names: Sequence[str], next_rows: Callable[[], int], width: int
) -> Generator[Block, None, None]:
    """As ``decoding.batches``, on up to ``width`` threads."""
    divided = shares(file, _sizes(file, group, names), width, in_pieces=False) if width > 1 else []
    if len(divided) < 2:
        yield from decoding.batches(file, group, names, next_rows)
        return
    streams = [decoding.batches(file, group, share, next_rows) for share in divided]
    held = [empty(CPU)] * len(streams)  # Arrow may end one share's batch earlier than another's.

    def refilled(share: int) -> Block:
        return held[share] if held[share].rows else next(streams[share], empty(CPU))

    while True:
        held = threads.parallel(refilled, range(len(streams)), len(streams))
        if not (rows := min(block.rows for block in held)):
            if any(block.rows for block in held):
                raise ValueError("its columns differ in length")
            return
        yield _side_by_side(file, [block.slice(0, rows) for block in held], rows)
        held = [block.slice(rows, block.rows) for block in held]


def _side_by_side(file: File, blocks: list[Block], rows: int) -> Block:
    columns = {name: column for block in blocks for name, column in block.stored.items()}
    in_order = sorted(columns, key=lambda name: file.layout.leaves[name].number)
    index = {name: index for block in blocks for name, index in block.index.items()}
    return Block(CPU, {name: columns[name] for name in in_order}, rows, index)


def _sizes(file: File, group: int, names: Sequence[str]) -> dict[str, int]:
    """Roughly what decoding each leaf takes. A dictionary makes its pages smaller than that."""
    sizes = {}
    for name, chunk in zip(names, file.chunks(group, names), strict=True):
        levels = LEVEL_BYTES * chunk.num_values if file.layout.leaves[name].field.shape else 0
        sizes[name] = max(chunk.total_uncompressed_size, 4 * chunk.num_values) + levels
    return sizes


def count_pieces(file: File, nbytes: int, leaves: int = 0) -> int:
    """How many full pieces so many bytes of some leaves make. A remote file is fetched at once."""
    least = (
        _PIECE_BYTES,
        _BYTES_WORTH_A_LEAF * len(file.layout.leaves),
        _BYTES_WORTH_A_BATCH * leaves,
    )
    return 0 if file.storage.remote else nbytes // max(least)


def shares(file: File, size: dict[str, int], width: int, *, in_pieces: bool) -> list[list[str]]:
    """Divide the leaves into about equal sizes, the largest first.

    There is a share for each of ``width`` threads, or with ``in_pieces`` for each piece begun if
    those are more, since a reader also holds pages for each of its leaves. The leaves of one nested
    column stay together.
    """
    total = sum(size.values())
    count = max(
        min(width, total // _BYTES_WORTH_A_THREAD), in_pieces * (count_pieces(file, total) + 1), 1
    )
    if count == 1:
        return [list(size)]
    count = min(count, -(-total // max(size.values())))  # More would leave the largest as large.
    columns: dict[str, list[str]] = {}
    for name in size:
        columns.setdefault(file.layout.leaves[name].path.split(".")[0], []).append(name)
    found: list[list[str]] = [[] for _ in range(min(count, len(columns)))]
    loads = [0] * len(found)
    for leaves in sorted(columns.values(), key=lambda leaves: -sum(size[n] for n in leaves)):
        lightest = loads.index(min(loads))
        found[lightest] += leaves
        loads[lightest] += sum(size[name] for name in leaves)
    return list(filter(None, found))
