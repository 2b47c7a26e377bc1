"""``filters``: pruning by folder names and statistics, and then the exact test of each row."""

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..columns.block import Block
from ..devices import Array, Host
from ..errors import DataError, one_of
from ..fingerprint import call
from ..schema import Schema
from ..steps.regroup import Regroup
from ..steps.run import Run
from ..steps.step import Step
from .footers import File

_OPERATORS = "=", "==", "!=", "<", "<=", ">", ">=", "in", "not in"
_ROW = "\0row"


class Predicate(NamedTuple):
    column: str
    op: str
    value: Any

    def passing(self, values: pa.Array) -> Host:
        """Apply pyarrow's own meaning of the test, with its casts and its treatment of nulls."""
        table = pa.table({"values": values, _ROW: np.arange(len(values))})
        kept = table.filter(pq.filters_to_expression([("values", self.op, self.value)]))
        mask = np.zeros(len(values), np.bool_)
        mask[kept[_ROW].to_numpy()] = True
        return mask

    def may_pass(self, least: pa.Array, most: pa.Array) -> Host:
        """Whether a row may pass, given bounds that leave out nulls and NaN, and may be unknown."""
        possible = np.ones(len(least), np.bool_)
        for bounds, op, value in self._implied(least, most):
            unknown = pc.is_null(bounds, nan_is_null=True).to_numpy(zero_copy_only=False)
            possible &= unknown | Predicate("", op, value).passing(bounds)
        return possible

    def _implied(self, least: pa.Array, most: pa.Array) -> Iterable[tuple[pa.Array, str, Any]]:
        if self.op in ("<", "<=", ">", ">="):
            return [(least if "<" in self.op else most, self.op, self.value)]
        if self.op in ("=", "=="):
            return [(least, "<=", self.value), (most, ">=", self.value)]
        # Membership casts its values to the column's type, which for floats would round them.
        exact = not pa.types.is_floating(least.type)
        if self.op == "in" and exact and self.value and None not in self.value:
            return [(least, "<=", max(self.value)), (most, ">=", min(self.value))]
        return []


class Filters:
    """Any of several lists of tests, all of which must hold."""

    def __init__(self, given: Any) -> None:
        try:
            nested = [given] if isinstance(given[0][0], str) else given
            self.clauses = [[_test(*parts) for parts in clause] for clause in nested]
        except (TypeError, IndexError):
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
            except (pa.ArrowException, OverflowError) as error:
                raise ValueError(
                    f"the filter {tuple(test)} does not suit the column, which is {field}: {error}"
                ) from None

    def _combine(self, count: int, outcome: Any) -> Host:
        masks = (
            functools.reduce(operator.and_, map(outcome, clause), np.ones(count, np.bool_))
            for clause in self.clauses
        )
        return functools.reduce(operator.or_, masks)

    def passing(self, columns: Mapping[str, pa.Array], count: int) -> Host:
        """Predicate rows exactly. A test of a column that is not given passes."""
        return self._combine(
            count, lambda t: t.column not in columns or t.passing(columns[t.column])
        )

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
        value = sorted(value.tolist() if hasattr(value, "tolist") else value, key=repr)
    return Predicate(column, op, value)


def _bounds(groups: Sequence[tuple[File, int]], name: str, type: pa.DataType) -> list[pa.Array]:
    def pair(file: File, group: int) -> tuple[Any, Any]:
        leaf = file.layout.leaves.get(name)
        statistics = leaf and file.metadata.row_group(group).column(leaf.number).statistics
        return (
            (statistics.min, statistics.max)
            if statistics and statistics.has_min_max
            else (None, None)
        )

    pairs = [pair(file, group) for file, group in groups]
    return [pa.array([each[side] for each in pairs], type) for side in (0, 1)]


class Where(Regroup):
    """Arrow evaluates the tests on the host for both devices, so they keep the same rows."""

    def __init__(self, upstream: Step, filters: Filters) -> None:
        self.filters = filters
        super().__init__(upstream, call("filters", *filters.clauses))

    def needs(self, wanted: frozenset[str]) -> frozenset[str]:
        return wanted | set(self.filters.columns)

    def apply(self, run: Run, block: Block) -> tuple[Block, Array]:
        table = block.select(self.filters.columns).to_arrow()
        try:
            mask = self.filters.passing(
                dict(zip(table.column_names, table.columns, strict=True)), block.rows
            )
        except pa.ArrowException as error:
            raise DataError(f"{self.call} cannot be applied: {error}") from error
        kept = run.device.upload(np.flatnonzero(mask))
        return block.take(kept), kept
