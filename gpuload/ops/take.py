"""``take``, of rows or of batches."""

from dataclasses import dataclass, replace

from ..formats.identity import call
from .op import SliceOp, Traits


@dataclass(frozen=True)
class Take(SliceOp):
    count: int

    reproducible = True

    @property
    def signature(self) -> str:
        return call("take", self.count)

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.count

    def traits(self, traits: Traits) -> Traits:
        return replace(traits, endless=False, listable=True)
