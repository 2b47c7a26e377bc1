"""What the ops with several inputs have in common."""

from collections.abc import Sequence

from ..columns.block import common_schema
from ..errors import DataError
from ..schema import Schema
from .op import Node, Traits


def united(inputs: Sequence[Node], verb: str) -> tuple[Schema | None, Traits]:
    """The schema that holds every input's rows, and the traits that hold in any order."""
    schemas = [node.schema for node in inputs if node.schema is not None]
    try:
        schema = common_schema(schemas) if schemas else None
    except DataError as error:
        raise ValueError(f"these datasets cannot be {verb}: {error}") from None
    each = [node.traits for node in inputs]
    return schema if len(schemas) == len(inputs) else None, Traits(
        block_bytes=min(traits.block_bytes for traits in each),
        stable=all(traits.stable for traits in each),
        shuffled=any(traits.shuffled for traits in each),
        random=any(traits.random for traits in each),
        dealt=any(traits.dealt for traits in each),
        positions=each[0].positions,
        companions={k: v for traits in each for k, v in traits.companions.items()},
    )
