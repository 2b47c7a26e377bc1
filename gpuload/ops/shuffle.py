"""``shuffle``, and the op that the planner puts between it and one that needs a fixed order."""

from dataclasses import dataclass, replace

from ..formats.identity import call
from .op import Op, Traits


@dataclass(frozen=True)
class Shuffle(Op):
    seed: int

    reproducible = True
    seeded = True

    @property
    def signature(self) -> str:
        return call("shuffle", seed=self.seed)

    def traits(self, traits: Traits) -> Traits:
        return replace(traits, stable=False, shuffled=True, fixed_order=False)


@dataclass(frozen=True)
class FixOrder(Op):
    """Gives the rows the order that one process would get, by making each block one fragment."""

    signature = ""  # No user wrote it, so it is no part of the pipeline's identity.
    reproducible = True
    needs_fixed_order = False

    def traits(self, traits: Traits) -> Traits:
        return replace(traits, fixed_order=True, row_groups=False)
