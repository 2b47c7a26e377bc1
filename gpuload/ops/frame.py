"""``from_frame`` and ``from_rows``."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..columns.block import Block
from ..devices import CPU
from ..formats.estimates import BLOCK_BYTES
from ..formats.identity import block_digest, call
from ..schema import Schema
from ..threads import cached_property
from .op import Node, Op, Traits


@dataclass(frozen=True)
class Frame(Op):
    """Rows that are in memory."""

    name: str  # Of the function that was given them.
    block: Block
    block_bytes: int

    @property
    def signature(self) -> str:
        return call(self.name, block_bytes=self.block_bytes)

    @property
    def rows_signature(self) -> str:
        return call(self.name)

    def output(self, inputs: Sequence[Node]) -> tuple[Schema | None, Traits]:
        return self.block.schema or None, Traits(self.block_bytes)

    def data_digest(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return block_digest(self.block)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"block": self.block.to(CPU)}


@dataclass(frozen=True)
class Generate(Op):
    """Rows from a new iterator in each pass."""

    function: Callable[[], Iterable[object]]
    block_bytes: int

    @property
    def signature(self) -> str:
        # The default is left out, so that states saved before it could be chosen still fit.
        chosen = None if self.block_bytes == BLOCK_BYTES else self.block_bytes
        return call("from_rows", self.function, block_bytes=chosen)

    def functions(self) -> list[Callable[..., object]]:
        return [self.function]

    def output(self, inputs: Sequence[Node]) -> tuple[None, Traits]:
        return None, Traits(self.block_bytes, stable=False, listable=False)
