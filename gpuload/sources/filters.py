"""``filters``: pruning by folder names and statistics, and then the exact test of each row."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..columns.block import Block
from ..devices import Array, Host
from ..errors import DataError, one_of
from ..formats.identity import call
from ..schema import Schema
from . import chunks
from .footers import File

_OPERATORS = "=", "==", "!=", "<", "<=", ">", ">=", "in", "not in"
_ROW = "\0row"


class Predicate(NamedTuple):
    column: str
    op: str
    value: Any

    def passing(self, values: pa.Array) -> Host:
        """Apply pyarrow's own meaning of the test, with its casts and its treatment of nulls."""
        if values.type == pa.float16():  # Arrow does not compare these.
            values = values.cast(pa.float32())
        table = pa.table({"values": values, _ROW: np.arange(len(values))})
        kept = table.filter(pq.filters_to_expression([("values", self.op, self._for(values.type))]))
        mask = np.zeros(len(values), np.bool_)
        mask[kept[_ROW].to_numpy()] = True
        return mask

    def _for(self, type: pa.DataType) -> Any:
        """The value in Arrow. Left to itself, Arrow would drop nanoseconds and overflow uint64."""
        several = self.op.endswith("in")
        given, exact = self.value if several else [self.value], None
        if type == pa.uint64() and all(
            isinstance(v, int | np.integer) and v >= 0 for v in given if v
        ):
            exact = type
        elif any(getattr(value, "nanoseconds", 0) for value in given):
            exact = pa.duration("ns")
        elif times := [value for value in given if getattr(value, "nanosecond", 0)]:
            exact = pa.timestamp("ns", times[0].tzinfo)
        return (pa.array if several else pa.scalar)(self.value, exact)

    def may_pass(self, least: pa.Array, most: pa.Array) -> Host:
        """Whether a row may pass, given bounds that leave out nulls and NaN, and may be unknown."""
        unknown = (pc.is_null(bounds, nan_is_null=True) for bounds in (least, most))
        return pc.or_(*unknown).to_numpy(zero_copy_only=False) | self._within(least, most)

    def _within(self, least: pa.Array, most: pa.Array) -> Host | bool:
        if self.op in ("<", "<=", ">", ">="):
            return self.passing(least if "<" in self.op else most)
        if self.op in ("=", "=="):
            return self._replace(op="<=").passing(least) & self._replace(op=">=").passing(most)
        if pa.types.is_floating(least.type):  # The other tests may pass a NaN.
            return True
        if self.op == "!=":
            return self.passing(least) | self.passing(most)
        if self.op == "in" and None not in self.value:
            return _any_between(self._for(least.type).cast(least.type), least, most)
        return True


def _any_between(values: pa.Array, least: pa.Array, most: pa.Array) -> Host:
    """Ranks make integers of values of any type."""
    ranks = pc.rank(pa.concat_arrays([least, most, values]), tiebreaker="dense").to_numpy()
    low, high, members = np.split(ranks, [len(least), 2 * len(least)])
    members = np.sort(members)
    return members.searchsorted(low) < members.searchsorted(high, "right")


class Filters:
    """Any of several lists of tests, all of which must hold."""

    def __init__(self, given: Any) -> None:
        try:
            nested = [given] if isinstance(given[0][0], str) else given
            self.clauses = [[_test(*parts) for parts in clause] for clause in nested]
        except (TypeError, IndexError, KeyError):
            raise TypeError(
                f"filters must be a list of (column, op, value), or a list of such lists: {given!r}"
            ) from None
        if not all(self.clauses):
            raise ValueError("filters holds an empty list of tests")
        self.columns = list(dict.fromkeys(t.column for clause in self.clauses for t in clause))

    def check(self, schema: Schema) -> None:
        for test in (test for clause in self.clauses for test in clause):
            field = schema.field(test.column)
            if field.shape:
                raise ValueError(
                    f"filters test scalars, and {test.column!r} is {field}; use filter"
                )
            try:
                test.passing(pa.nulls(1, field.type))
            except (pa.ArrowException, OverflowError, TypeError) as error:
                raise ValueError(
                    f"the filter {tuple(test)} does not suit the column, which is {field}; "
                    f"compare it with a value like {_example(field.type)!r}"
                ) from error

    def _combine(self, count: int, outcome: Callable[[Predicate], Host | bool]) -> Host:
        masks = (
            functools.reduce(operator.and_, map(outcome, clause), np.ones(count, np.bool_))
            for clause in self.clauses
        )
        return functools.reduce(operator.or_, masks)

    def passing(self, columns: Mapping[str, pa.Array], count: int) -> Host:
        """Test rows exactly. A test of a column that is not given passes."""
        return self._combine(
            count, lambda t: t.column not in columns or t.passing(columns[t.column])
        )

    @property
    def signature(self) -> str:
        """Saved states compare this text, so it never changes for a filter that worked."""
        return call("filters", *self.clauses)

    def kept(self, block: Block) -> Array:
        """The numbers of the rows that pass. Arrow tests them on the host for both devices."""
        table = block.select(self.columns).to_arrow()
        try:
            mask = self.passing(
                dict(zip(table.column_names, table.columns, strict=True)), block.rows
            )
        except pa.ArrowException as error:
            raise DataError(f"{self.signature} cannot be applied: {error}") from error
        return block.device.upload(np.flatnonzero(mask))

    def may_pass(self, groups: Sequence[tuple[File, int]], schema: Schema) -> Host:
        """Whether the statistics of each row group leave room for a row that passes."""
        bounds = functools.cache(lambda name: _bounds(groups, name, schema[name].type))

        def outcome(test: Predicate) -> Host | bool:
            try:
                return test.may_pass(*bounds(test.column))
            except (pa.ArrowException, OverflowError, TypeError, ValueError):
                return True  # Statistics that Arrow cannot compare, such as float16's.

        return self._combine(len(groups), outcome)


def _test(column: str, op: str, value: Any) -> Predicate:
    if one_of("a filter's op", op, _OPERATORS).endswith("in"):
        if isinstance(value, str | bytes):
            raise TypeError
        value = sorted(pa.array(value).tolist() if hasattr(value, "tolist") else value, key=repr)
        return Predicate(column, op, list(map(_in_seconds, value)))
    return Predicate(column, op, _in_seconds(value))


def _in_seconds(value: Any) -> Any:
    """Arrow takes none of NumPy's times in a coarser unit."""
    is_time = isinstance(value, np.datetime64 | np.timedelta64)
    return value + np.timedelta64(0, "s") if is_time else value


def _example(type: pa.DataType) -> Any:
    if pa.types.is_temporal(type):
        return pa.scalar(0, type).as_py()
    return {pa.string(): "text", pa.binary(): b"bytes", pa.bool_(): True}.get(type, 1)


def _bounds(groups: Sequence[tuple[File, int]], name: str, type: pa.DataType) -> list[pa.Array]:
    """The least and the greatest value of each row group, or nulls."""
    parts = [pa.nulls(0, type)]
    for layout, same in groupby(groups, lambda pair: pair[0].layout):
        leaf = layout.leaves.get(name)
        flat = [value for file, group in same for value in _extremes(file, group, name)]
        # Times are counted in their own file's unit.
        parts.append(pa.array(flat, type if leaf is None else leaf.field.type).cast(type))
    both = pa.concat_arrays(parts)
    return [both[::2], both[1::2]]


def _extremes(file: File, group: int, name: str) -> tuple[Any, Any]:
    leaf = file.layout.leaves.get(name)
    if leaf is None or leaf.int96:
        return None, None
    if (statistics := chunks.statistics(file.chunks(group, [name])[0], leaf.physical_type)) is None:
        return None, None
    if pa.types.is_temporal(leaf.field.type):  # As Python's, they would lose nanoseconds.
        return statistics.min_raw, statistics.max_raw
    return statistics.min, statistics.max
