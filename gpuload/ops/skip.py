"""``skip``."""

from dataclasses import dataclass

from ..formats.identity import call
from .op import SliceOp


@dataclass(frozen=True)
class Skip(SliceOp):
    count: int

    reproducible = True

    @property
    def signature(self) -> str:
        return call("skip", self.count)

    @property
    def bounds(self) -> tuple[int, None]:
        return self.count, None
