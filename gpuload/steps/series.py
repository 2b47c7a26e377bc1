"""Finding where series begin: at a change of key, or after a gap in time."""

import datetime
import math
import numbers
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns.block import Block, concat
from ..columns.column import Column, Values
from ..devices import CPU, Array, Device, Host
from ..errors import DataError
from ..kernels.window import mark_changes
from ..schema import BFLOAT16, TIME_UNITS, Schema, is_float, is_object, names_of


@dataclass(frozen=True)
class SeriesRule:
    by: tuple[str, ...]
    time: str | None
    max_gap: float | datetime.timedelta | None

    @staticmethod
    def checked(by: Any, time: Any, max_gap: Any) -> "SeriesRule":
        if not isinstance(time, str | None):
            raise TypeError(f"time must be a column's name, not {time!r}")
        if isinstance(max_gap, np.timedelta64):
            max_gap = max_gap.astype("timedelta64[us]").item()
        if max_gap is not None:
            if not isinstance(max_gap, numbers.Real | datetime.timedelta):
                raise TypeError(f"max_gap must be a number or a timedelta, not {max_gap!r}")
            if time is None or max_gap != abs(max_gap):
                raise ValueError("max_gap needs a time column, and must not be negative")
        return SeriesRule(names_of("by", by), time, max_gap)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.by, *([self.time] if self.time else [])]))

    def check(self, schema: Schema) -> None:
        for name in self.columns:
            if schema.field(name).shape:
                raise ValueError(f"column {name!r} is {schema[name]}; by and time need scalars")
        if self.time is not None:
            type = schema[self.time].type
            if is_object(type) or type in (pa.bool_(), BFLOAT16):
                raise ValueError(f"time needs numbers or times, and {self.time!r} is {type}")
            self.gap(type)

    def gap(self, type: pa.DataType) -> float | None:
        """``max_gap`` in the unit of a time column."""
        gap: Any = self.max_gap
        if isinstance(gap, datetime.timedelta):
            if not pa.types.is_temporal(type):
                raise ValueError(f"column {self.time!r} is {type}, so max_gap must be a number")
            per_second = TIME_UNITS[getattr(type, "unit", "ms")]
            gap = Fraction(gap // datetime.timedelta(microseconds=1), 10**6)
            gap *= Fraction(1, 86_400) if type == pa.date32() else per_second
        if gap is None or gap == math.inf:
            return None
        return float(gap) if is_float(type) else min(math.floor(gap), 2**63 - 1)


class SeriesScan:
    """The series of a dataset's first ``rows`` rows, which are fed to it in order."""

    def __init__(self, rule: SeriesRule) -> None:
        self.rule = rule
        self.rows: float = 0 if rule.columns else math.inf
        self.starts = np.zeros(1, np.int64)
        self._last: Block | None = None
        self._seen: set[tuple[Any, ...]] = set()

    def finish(self, starts: Host) -> None:
        self.rows, self.starts, self._last, self._seen = math.inf, starts, None, set()

    def feed(self, block: Block, first: int) -> None:
        """Take in a block that begins at row ``first``, which is no later than ``rows``."""
        if first + block.rows <= self.rows:
            return
        done = int(self.rows)
        block = block.select(self.rule.columns).slice(done - first, block.rows)
        block = block.holding(block.columns())
        changes, starts = (found + 1 for found in self._breaks(block, done))
        if self._last is None:
            changes = np.append(0, changes)
        else:
            seam = concat(CPU, [self._last, block.slice(0, 1).to(CPU)])
            changed, started = self._breaks(seam, done - 1)
            changes, starts = np.append(changed, changes), np.append(started, starts)
        if self.rule.by:
            self._check_new(block.select(self.rule.by), changes, done)
        self.starts = np.append(self.starts, starts + done)
        last = block.take(block.device.upload(np.array([block.rows - 1])))
        self._last, self.rows = last.compacted().to(CPU), done + block.rows

    def _breaks(self, block: Block, first: int) -> tuple[Host, Host]:
        """The rows after which the key changes, and those after which a series ends."""
        device, rule = block.device, self.rule
        changes = device.xp.zeros(block.rows - 1, np.bool_)
        for name in rule.by:
            changes |= _changes(device, block.stored[name])
        changed = device.download(device.xp.flatnonzero(changes))
        if rule.time is None:
            return changed, changed
        time = block.stored[rule.time]
        assert isinstance(time, Values)
        times = _comparable(device, time.data)
        before, after = times[:-1], times[1:]
        if (time.data != time.data).any() or (time.valid is not None and not time.valid.all()):
            raise DataError(f"time column {rule.time!r} has nulls or NaN; filter those rows out")
        if (falls := (after < before) & ~changes).any():
            row = int(falls.argmax())
            a, b = block.select([rule.time]).slice(row, row + 2).to_arrow().column(0).to_pylist()
            remedy = "; name the series' keys with by=, or"
            if rule.by:
                (key,) = block.select(rule.by).slice(row, row + 1).to_arrow().to_pylist()
                remedy = f", in the series {key};"
            raise DataError(
                f"time column {rule.time!r} falls from {a} to {b} at row {first + row + 1}{remedy} "
                f"use sort({', '.join(map(repr, rule.columns))})"
            )
        if (gap := rule.gap(time.type)) is None:
            return changed, changed
        wide = np.float64 if is_float(time.type) else np.uint64  # Ascending, so it cannot wrap.
        ends = changes | (after.astype(wide) - before.astype(wide) > wide(gap))
        return changed, device.download(device.xp.flatnonzero(ends))

    def _check_new(self, keys: Block, rows: Host, first: int) -> None:
        table = keys.take(keys.device.upload(rows)).to_arrow()
        found = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
        fresh: set[tuple[Any, ...]] = set()
        for row, key in zip(rows.tolist(), found, strict=True):
            if key in self._seen or key in fresh:
                raise DataError(
                    f"the key {dict(zip(self.rule.by, key, strict=True))} comes back at row "
                    f"{first + row}, after other keys; a series must be in one run. "
                    f"Use sort({', '.join(map(repr, self.rule.columns))}) first"
                )
            fresh.add(key)
        self._seen |= fresh


def _comparable(device: Device, data: Array) -> Array:
    """A GPU compares float32's subnormals as zeros."""
    return device.astype(data, np.float64) if data.dtype == np.float32 else data


def _changes(device: Device, column: Column) -> Array:
    """Whether each row but the first differs from the one before. Nulls are equal, as are NaNs."""
    if isinstance(column, Values):
        data = _comparable(device, column.data)
        before, after = data[:-1], data[1:]
        changes = before != after
        if column.data.dtype.kind == "f":
            changes &= (before == before) | (after == after)
    else:
        assert isinstance(column.items, Values)
        changes = device.empty(len(column) - 1, np.bool_)
        spans = column.items.data, column.starts, column.lengths
        device.launch(mark_changes, len(changes), changes, *spans)
    if column.valid is None:
        return changes
    return (changes & column.valid[1:]) | (column.valid[1:] != column.valid[:-1])
