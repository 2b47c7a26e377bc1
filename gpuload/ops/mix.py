"""``mix``."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from ..columns.block import common_schema
from ..errors import DataError
from ..formats.identity import call
from ..schema import Schema
from .op import Node, Op, Traits


@dataclass(frozen=True)
class Mix(Op):
    weights: tuple[float, ...]  # Positive, with a sum of 1.
    seed: int

    reproducible = True
    seeded = True
    needs_fixed_order = False

    @staticmethod
    def of(inputs: Sequence[Node], weights: Sequence[float], seed: int) -> Node:
        if not inputs or len(weights) != len(inputs):
            raise ValueError(f"mix needs a weight for each of its {len(inputs)} datasets")
        if not all(0 <= weight < math.inf for weight in weights) or not sum(weights):
            raise ValueError(f"weights must be finite, not negative and not all 0: {weights}")
        shares = tuple(float(weight) / float(sum(weights)) for weight in weights if weight)
        return Node.of(Mix(shares, seed), *compress(inputs, weights))

    @property
    def signature(self) -> str:
        return call("mix", weights=self.weights, seed=self.seed)

    def output(self, inputs: Sequence[Node]) -> tuple[Schema | None, Traits]:
        schemas = [node.schema for node in inputs if node.schema is not None]
        try:
            schema = common_schema(schemas) if schemas else None
        except DataError as error:
            raise ValueError(f"these datasets cannot be mixed: {error}") from None
        each = [node.traits for node in inputs]
        shuffled = any(traits.shuffled for traits in each)
        endless = all(traits.endless for traits in each)
        return schema if len(schemas) == len(inputs) else None, Traits(
            block_bytes=min(traits.block_bytes for traits in each),
            stable=all(traits.stable for traits in each),
            shuffled=shuffled,
            fixed_order=not shuffled,
            endless=endless,
            listable=not endless and all(traits.listable or traits.endless for traits in each),
            positions=each[0].positions,
            companions={k: v for traits in each for k, v in traits.companions.items()},
        )
