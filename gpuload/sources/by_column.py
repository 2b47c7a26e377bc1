"""One row group on several threads, each of which decodes some of its columns.

Arrow could do this itself, but its pool is the whole process's: it has one thread under torchrun,
and otherwise every core of the machine, whatever the ranks.
"""

from collections.abc import Callable, Generator, Sequence

from .. import threads
from ..columns.block import Block, empty
from ..devices import CPU
from . import decoding
from .footers import File

_BYTES_WORTH_A_THREAD = 256 << 10


def batches(
    file: File, group: int, names: Sequence[str], next_rows: Callable[[], int] | None, width: int
) -> Generator[Block, None, None]:
    """As ``decoding.batches``, on up to ``width`` threads."""
    shares = _shares(file, group, names, width) if width > 1 else []
    if len(shares) < 2:
        yield from decoding.batches(file, group, names, next_rows)
        return
    in_order = sorted(names, key=lambda name: file.layout.leaves[name].number)
    streams = [decoding.batches(file, group, share, next_rows) for share in shares]
    held = [empty(CPU)] * len(streams)  # Arrow may end one share's batch earlier than another's.

    def refilled(share: int) -> Block:
        return held[share] if held[share].rows else next(streams[share], empty(CPU))

    while True:
        held = threads.parallel(refilled, range(len(streams)), len(streams))
        rows, most = min(block.rows for block in held), max(block.rows for block in held)
        if rows < most and not (rows and next_rows):
            raise ValueError("its columns differ in length")
        if next_rows and not rows:
            return
        columns = {n: c for block in held for n, c in block.slice(0, rows).stored.items()}
        yield Block(CPU, columns, rows).select(in_order)
        if not next_rows:
            return
        held = [block.slice(rows, block.rows) for block in held]


def _shares(file: File, group: int, names: Sequence[str], width: int) -> list[list[str]]:
    """Divide the leaves into about equal sizes. Those of one nested column stay together."""
    chunks = file.chunks(group, names)
    size = {name: chunk.total_uncompressed_size for name, chunk in zip(names, chunks, strict=True)}
    columns: dict[str, list[str]] = {}
    for name in names:
        columns.setdefault(file.layout.leaves[name].path.split(".")[0], []).append(name)
    count = max(min(width, len(columns), sum(size.values()) // _BYTES_WORTH_A_THREAD), 1)
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [0] * count
    for leaves in sorted(columns.values(), key=lambda leaves: -sum(size[n] for n in leaves)):
        lightest = loads.index(min(loads))
        shares[lightest] += leaves
        loads[lightest] += sum(size[name] for name in leaves)
    return list(filter(None, shares))
