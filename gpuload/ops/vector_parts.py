"""Spark's vectors are read dense, unless a later op names a part such as ``"features.values"``."""

from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from ..sources.parquet import VectorParts
from .op import Node, Op
from .scan import Scan, Where
from .select import Select


def applied(op: Op, node: Node) -> Node:
    """Apply an op to a tree or, if it needs a vector's parts, to the tree that has those."""
    parts = {name for each in node.ops() if (found := _parts(each)) for name in found.names}
    if not parts:
        return Node.of(op, node)
    if any(text in parts for function in op.functions() for text in _texts(function)):
        return _on_parts(op, node) or Node.of(op, node)
    try:
        return Node.of(op, node)
    except ValueError:
        if on_parts := _on_parts(op, node):
            return on_parts
        raise


def _parts(op: Op) -> VectorParts | None:
    return op.source.vector_parts if isinstance(op, Scan) else None


def _texts(value: Any) -> Iterator[str]:
    """The strings that are written in a function."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | frozenset | CodeType):
        for constant in value.co_consts if isinstance(value, CodeType) else value:
            yield from _texts(constant)
    elif callable(value):
        function = getattr(value, "func", value)  # That of a partial.
        body = function if hasattr(function, "__code__") else type(function).__call__
        yield from _texts(getattr(body, "__code__", None))


def _on_parts(op: Op, node: Node) -> Node | None:
    with suppress(ValueError):
        return Node.of(op, _with_parts(node))
    return None


def _with_parts(node: Node) -> Node:
    if parts := _parts(node.op):
        return Node.of(Scan(parts.query.source))
    match list(node.ops()):
        case [scan, Where(), Select(chosen)] if parts := _parts(scan):
            if list(chosen) == parts.instead_of:  # It drops the columns that only filters test.
                return Scan.of(parts.query)
    inputs = tuple(map(_with_parts, node.inputs))
    return node if inputs == node.inputs else Node.of(node.op, *inputs)
