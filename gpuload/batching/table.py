"""Shuffling many narrow columns on a CPU, where a random read costs a whole cache line.

Sixteen columns of four bytes are transposed to rows of one line, so one read serves them all.
"""

import numpy as np

from ..columns.block import Block
from ..columns.column import Values
from ..columns.copier import Copier, Copy
from ..columns.gather import interleaved
from ..devices import Array, Device, Host
from ..kernels.addresses import LINE
from ..kernels.transpose import split_rows
from .collators import Collator
from .slab import SlabWriter, Tensors

_PER_LINE = LINE // 4
_LEAST_ROWS = 1 << 16  # Fewer fit a core's own cache.


class Table(Collator):
    def __init__(
        self, device: Device, columns: dict[str, Values], index: Array, edges: Host
    ) -> None:
        self.name, self.index, self.edges = ", ".join(columns), index, edges
        self.types = {name: (column.type, column.data.dtype) for name, column in columns.items()}
        self.rows = interleaved(device, [column.data for column in columns.values()])
        self.nbytes = np.diff(edges) * 4.0 * len(columns)

    @staticmethod
    def where_faster(block: Block, edges: Host) -> list["Table"]:
        """Make tables of as many of a block's plain columns as gain by it."""
        tables = []
        for index, names in block.by_index() if block.device.gathers_by_row else ():
            narrow = [
                (name, column)
                for name in names
                if isinstance(column := block.stored[name], Values)
                and (column.data.ndim, column.data.itemsize) == (1, 4)
                and _LEAST_ROWS <= len(column) <= 2 * block.rows
            ]
            for first in range(0, 0 if index is None else len(narrow) - 7, _PER_LINE):
                count = min(len(narrow) - first, _PER_LINE) // 8 * 8
                tables.append(Table(block.device, dict(narrow[first:][:count]), index, edges))
        return tables

    def write(self, out: SlabWriter, first: int, stop: int) -> None:
        device, rows, batches = out.device, out.slab.rows, np.arange(stop - first)
        room, copier = -(-rows // _PER_LINE) * _PER_LINE, Copier(device)
        padded = Copy(self.index, device.upload(self.edges[first:stop]), device.upload(rows))
        index, begins = copier.parts(padded, batches, np.ones_like(batches), room, room)
        copier.launch()

        targets = [device.lend(4 * len(index)) for _ in self.types]
        addresses = device.upload(np.array(list(map(device.address, targets))))
        table = device.address(self.rows)
        device.launch(split_rows, len(index), addresses, table, index, len(targets))
        spans = begins.tolist(), (begins + rows).tolist(), [rows.tolist()]
        for (name, (type, dtype)), target in zip(self.types.items(), targets, strict=True):
            out.slab.keys[name] = Tensors(target.view(dtype), type, *spans)
