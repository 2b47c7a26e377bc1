"""``Dataset``: the chain of steps."""

import datetime
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from . import describe
from .batches import Batches
from .batching.batchers import Batcher, ByLength, BySize
from .batching.collate import Collation
from .batching.layouts import Layout, checked
from .columns.rows import to_rows
from .context import Context
from .errors import function, one_of, whole
from .runtime.environment import device_and_reader
from .runtime.recipe import Recipe
from .schema import Schema, Selector, names_of
from .steps.cache import MemoryCache
from .steps.cast import Cast, FillNull
from .steps.disk_cache import DiskCache
from .steps.filter import Filter
from .steps.flatten import Flatten, Interleave
from .steps.map import Map
from .steps.map_rows import MapRows
from .steps.pack import Pack
from .steps.pieces import Span
from .steps.repeat import Repeat
from .steps.select import Rename, Select
from .steps.series import SeriesRule
from .steps.shuffle import shuffled
from .steps.slide import Slide
from .steps.sort import Sort
from .steps.stack import Stack
from .steps.step import Step
from .steps.take import Take
from .steps.window import Window
from .steps.window_along import WindowAlong

Columns = str | Sequence[str]


def _one_by_one(method: str, columns: tuple[Any, ...]) -> tuple[Any, ...]:
    if any(isinstance(column, list | tuple) for column in columns):
        raise TypeError(f"{method} takes its columns one by one, as in {method}(*names)")
    return columns


class Dataset:
    """An immutable, lazy description of rows. Each method returns a new one.

    Make one with ``read_parquet``, ``from_frame``, ``from_rows`` or ``mix``. Iterating it gives a
    dict for each row, for a look at the data.
    """

    def __init__(self, step: Step) -> None:
        self._step = step

    def _rowwise(self, kind: Callable[..., Step], *arguments: Any) -> "Dataset":
        return Dataset(self._step.beneath(lambda upstream: kind(upstream, *arguments)))

    def select(self, *columns: Selector) -> "Dataset":
        """Keep these columns: names, parents of ``"a.b"`` names, or patterns for whole names."""
        return self._rowwise(Select, _one_by_one("select", columns))

    def rename(self, /, **new_from_old: str) -> "Dataset":
        """Rename columns, as in ``rename(input_ids="tokens")``."""
        return self._rowwise(Rename, new_from_old)

    def cast(self, /, **dtypes: Any) -> "Dataset":
        """Convert columns, or the elements of lists. An integer that would overflow is an error.

        >>> import gpuload as gl
        >>> gl.from_rows([{"x": [1, 2]}]).cast(x="bfloat16").schema
        {'x': bfloat16[?]}
        """
        return self._rowwise(Cast, dtypes)

    def fill_null(self, /, **values: Any) -> "Dataset":
        """Replace the nulls of columns, or those among the elements of lists."""
        return self._rowwise(FillNull, values)

    def stack(self, /, **groups: Sequence[str]) -> "Dataset":
        """Replace columns of one dtype by one column that has them along a last axis.

        >>> import gpuload as gl
        >>> gl.from_frame({"a": [1.0], "b": [2.0]}).stack(dense=["a", "b"]).schema
        {'dense': float64[2]}
        """
        return self._rowwise(Stack, groups)

    def map(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Apply ``fn`` to frames of many rows: cuDF's where it decodes, else pandas'.

        It returns a frame of the same rows, in order.
        """
        return self._rowwise(Map, function("map", fn))

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Keep the rows of the boolean mask that ``fn`` makes of a frame. It must be deterministic.

        >>> import gpuload as gl
        >>> rows = gl.from_frame({"x": range(4)}).filter(lambda frame: frame["x"] % 2 == 1)
        >>> [int(row["x"]) for row in rows]
        [1, 3]
        """
        return self._rowwise(Filter, function("filter", fn))

    def map_rows(
        self, fn: Callable[[dict[str, Any]], Any], *, workers: int = 0, pool: str = "thread"
    ) -> "Dataset":
        """Apply ``fn`` to each row as a dict, on the host, keeping the order.

        With ``workers``, it runs in a ``"thread"`` or a ``"process"`` pool of that size.
        """
        return self._rowwise(MapRows, function("map_rows", fn), workers, pool)

    def shuffle(self, seed: int = 0) -> "Dataset":
        """Give a new order in each epoch: of the row groups, and of the rows within a block."""
        return Dataset(shuffled(self._step, seed))

    def sort(self, *columns: str) -> "Dataset":
        """Sort stably, in ascending order with nulls last. This holds all rows in memory."""
        return Dataset(Sort(self._step, _one_by_one("sort", columns)))

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        *,
        drop_remainder: bool = False,
        horizon: int = 0,
        by: Columns | None = None,
        time: str | None = None,
        max_gap: float | datetime.timedelta | None = None,
        along: Columns | None = None,
    ) -> "Dataset":
        """Make a row of every window: ``size`` rows, ``stride`` apart, starting ``shift`` apart.

        Args:
            drop_remainder: Keep only full windows.
            horizon: Add that many following rows as ``{name}_future``; only full windows are kept.
            by: Keys, which stay scalar. No window crosses a change of key.
            time: A column that must ascend within a series.
            max_gap: A larger step in ``time`` begins a new series.
            along: Slide inside these list columns of each row, repeating the other columns.

        >>> import gpuload as gl
        >>> rows = gl.from_frame({"id": list("AAABB"), "x": range(5)})
        >>> [(w["id"], w["x"].tolist()) for w in rows.window(2, 1, by="id", drop_remainder=True)]
        [('A', [0, 1]), ('A', [1, 2]), ('B', [3, 4])]
        """
        slide = Slide.checked(size, shift, stride, horizon, drop_remainder)
        rule = SeriesRule.checked(by, time, max_gap)
        if along is None:
            return Dataset(Window(self._step, slide, rule))
        if rule.columns or not names_of("along", along):
            raise ValueError("along needs at least one column, and goes without by and time")
        return self._rowwise(WindowAlong, slide, names_of("along", along))

    def flatten(self, *, cycle_length: int = 1) -> "Dataset":
        """Remove the leading axis, taking items in turn from ``cycle_length`` open rows.

        >>> import gpuload as gl
        >>> windows = gl.from_frame({"x": range(6)}).window(3)
        >>> [int(row["x"]) for row in windows.flatten(cycle_length=2)]
        [0, 3, 1, 4, 2, 5]
        """
        slots = whole("cycle_length", cycle_length)
        return Dataset(Flatten(self._step) if slots == 1 else Interleave(self._step, slots))

    def pack(
        self, columns: Columns, length: int, *, strategy: str = "best_fit", pad_value: Any = 0
    ) -> "Dataset":
        """Fill rows of ``length`` with sequences, and add ``position_ids`` and ``segment_ids``.

        ``"best_fit"`` cuts only sequences longer than ``length``, and ``"concat"`` cuts anywhere.
        ``pad_value`` may be a dict by column. Other columns become lists, an item a segment. The
        batches also hold ``cu_seqlens`` and ``max_seqlen``.

        >>> import gpuload as gl
        >>> (batch,) = gl.from_rows([{"x": [1, 2, 3]}, {"x": [4, 5]}]).pack("x", 8).batch(1)
        >>> batch["position_ids"].tolist(), batch["cu_seqlens"].tolist()
        ([[0, 1, 2, 0, 1, 0, 1, 2]], [0, 3, 5, 8])
        """
        return Dataset(Pack(self._step, columns, length, strategy, pad_value))

    def cache(
        self, path: str | os.PathLike[str] | None = None, *, on_stale: str = "error"
    ) -> "Dataset":
        """Keep the rows on the device, or in the folder ``path``, as they are first read.

        ``on_stale`` says what to do with a folder that other data or steps filled: ``"error"``,
        ``"rebuild"`` or ``"replay"``.
        """
        one_of("on_stale", on_stale, ("error", "rebuild", "replay"))
        return Dataset(
            MemoryCache(self._step) if path is None else DiskCache(self._step, path, on_stale)
        )

    def take(self, n: int) -> "Dataset":
        """Keep the first ``n`` rows, over all ranks."""
        return Dataset(Take(self._step, n))

    def repeat(self, count: int | None = None) -> "Dataset":
        """Make ``count`` passes, each shuffled anew. None is endless."""
        return Dataset(Repeat(self._step, count))

    def batch(
        self,
        size: int,
        *,
        drop_remainder: bool = False,
        layouts: Mapping[str, Layout] | None = None,
    ) -> Batches:
        """Group consecutive rows. ``layouts`` chooses how list columns are laid out."""
        return self._batches(BySize(whole("size", size), bool(drop_remainder)), checked(layouts))

    def bucket(
        self,
        by: Columns,
        *,
        batch_size: int | Sequence[int] | None = None,
        max_tokens: int | None = None,
        boundaries: int | Sequence[int] | None = None,
        pad_to_boundary: bool = False,
        batch_multiple: int = 1,
        drop_remainder: bool = False,
        layouts: Mapping[str, Layout] | None = None,
    ) -> Batches:
        """Group rows of similar length, within each block.

        Args:
            by: List columns, of which the longest counts, or an integer column of lengths.
            batch_size: The most rows in a batch; with ``boundaries``, it may be one a bucket.
            max_tokens: A hard limit on rows x padded width.
            boundaries: Inclusive upper bounds, with one more bucket above the last; or the number
                of buckets, which are then chosen to pad least. None sorts by length.
            pad_to_boundary: Pad to the bucket's bound, so that a compiler sees few shapes.
            batch_multiple: Round batch sizes down to a multiple, where the rows allow.
            drop_remainder: Drop the rows that arrive after a block's or bucket's last full batch.

        >>> import gpuload as gl
        >>> rows = gl.from_rows([{"x": [0] * n} for n in (4, 1, 2, 1)])
        >>> [batch["x"].shape for batch in rows.bucket("x", max_tokens=6)]
        [(3, 2), (1, 4)]
        """
        layouts = checked(layouts)
        sizes = batch_size, max_tokens, boundaries, pad_to_boundary, batch_multiple, drop_remainder
        return self._batches(ByLength.checked(by, *sizes, layouts, self._step.schema), layouts)

    def _batches(self, batcher: Batcher, layouts: Mapping[str, Layout]) -> Batches:
        step = self._step
        collation = Collation(layouts, step.traits.positions)
        if step.schema is not None:
            batcher.check(step.schema)
            collation.keys(step.schema)
        return Batches(Recipe(step, batcher, collation))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        step = self._step
        with _own_run() as run:
            pieces = step.pieces(run, 0)
            blocks = step.blocks(pieces) if step.traits.loose else ([Span(p)] for p in pieces)
            while True:
                with run.device.working("decode"):
                    if (spans := next(blocks, None)) is None:
                        return
                    block = step.read(run, spans, None)
                yield from to_rows(block)

    @property
    def schema(self) -> Schema:
        """Each column's ``dtype`` and ``shape``. After a function, this runs it on some rows."""
        if self._step.schema is not None:
            return Schema(self._step.schema)
        with _own_run() as run, run.device.working("decode"):
            return self._step.first_schema(run)

    def explain(self) -> str:
        """The steps, and which reader decodes each column on this machine."""
        return describe.explain(self._step)

    def __repr__(self) -> str:
        return describe.one_line("Dataset", self._step)

    def _repr_html_(self) -> str:
        return describe.as_html("Dataset", self._step)


def _own_run() -> closing[Context]:
    return closing(Context(*device_and_reader("auto", "auto", None)))
