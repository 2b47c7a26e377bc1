"""``Dataset``: the chain of ops."""

import datetime
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from . import describe
from .batches import Batches
from .batching.batchers import Batcher, ByLength, BySize
from .batching.collate import Collation
from .batching.layouts import Layout, checked
from .columns.rows import to_rows
from .context import Context
from .errors import function, one_of, whole
from .ops import vector_parts
from .ops.cache import DiskCache, MemoryCache
from .ops.cast import Cast
from .ops.fill_nan import FillNan
from .ops.fill_null import FillNull
from .ops.filter import Filter
from .ops.flatten import Flatten, Interleave
from .ops.hash import Hash, bucket_count
from .ops.lookup import Lookup
from .ops.map import Map
from .ops.map_rows import MapRows
from .ops.op import Node, Op
from .ops.pack import Pack
from .ops.rename import Rename
from .ops.repeat import Repeat
from .ops.row_index import RowIndex
from .ops.select import Select
from .ops.series import SeriesRule
from .ops.shuffle import Shuffle, UniformShuffle
from .ops.skip import Skip
from .ops.slide import Slide
from .ops.sort import Sort
from .ops.split import Split
from .ops.stack import Stack
from .ops.take import Take
from .ops.tokenize import Tokenize
from .ops.truncate import Truncate
from .ops.window import Window
from .ops.window_along import WindowAlong
from .plan.build import planner_of
from .plan.fragments import Span
from .plan.recipe import Recipe
from .plan.rules import in_stored_order, optimize
from .runtime.environment import device_and_reader
from .schema import Schema, Selector, names_of, number_type
from .text.tokenizing import Tokenizing

Columns = str | Sequence[str]
Settings = Mapping[Selector, Any] | None


def _one_by_one(method: str, columns: tuple[Any, ...]) -> tuple[Any, ...]:
    if any(isinstance(column, list | tuple) for column in columns):
        raise TypeError(f"{method} takes its columns one by one, as in {method}(*names)")
    return columns


class Dataset:
    """An immutable, lazy description of rows. Each method returns a new one.

    Make one with ``read_parquet``, ``from_frame``, ``from_rows`` or ``mix``. Iterating it gives a
    dict for each row, for a look at the data.
    """

    def __init__(self, node: Node) -> None:
        self._node = optimize(node)

    def _then(self, op: Op) -> "Dataset":
        return Dataset(vector_parts.applied(op, self._node))

    def select(self, *columns: Selector) -> "Dataset":
        """Keep these columns: names, parents of ``"a.b"`` names, or patterns for whole names."""
        return self._then(Select(_one_by_one("select", columns)))

    def rename(self, /, **new_from_old: str) -> "Dataset":
        """Rename columns, as in ``rename(input_ids="tokens")``."""
        return self._then(Rename(new_from_old))

    def cast(self, columns: Settings = None, /, **dtypes: Any) -> "Dataset":
        """Convert columns, or the elements of lists. An integer that would overflow is an error.

        >>> import gpuload as gl
        >>> gl.from_rows([{"x": [1, 2]}]).cast(x="bfloat16").schema
        {'x': bfloat16[?]}
        """
        return self._then(Cast.of(columns, dtypes, number_type))

    def fill_null(self, columns: Settings = None, /, **values: Any) -> "Dataset":
        """Replace the nulls of columns, or those among the elements of lists."""
        return self._then(FillNull.of(columns, values))

    def fill_nan(self, columns: Settings = None, /, **values: Any) -> "Dataset":
        """Replace NaN and null in floats, also inside lists. Integers are left alone.

        Args:
            columns: Values by name, by the parent of ``"a.b"`` names, or by ``re.Pattern``. Where
                two keys match a column, the later wins.
            values: Values by name.

        Raises:
            ValueError: A key matches nothing, a column holds text, or a value does not fit.

        >>> import gpuload as gl
        >>> rows = gl.from_rows([{"x": [1.0, float("nan"), None]}])
        >>> [row["x"].tolist() for row in rows.fill_nan(x=0)]
        [[1.0, 0.0, 0.0]]
        """
        return self._then(FillNan.of(columns, values))

    def hash(self, columns: Settings = None, /, **buckets: int) -> "Dataset":
        """Replace integers, strings or bytes, also inside lists, by their bucket as an int32.

        The bucket is ``h % buckets``, where ``h`` is the unsigned MurmurHash3_x86_32 with seed 0
        of the UTF-8 bytes, or of the integer as 8 little-endian bytes in two's complement. Nulls
        stay null. It costs one kernel for each column, on the loader's device.

        Args:
            columns: Numbers of buckets by name, parent or pattern, as for ``fill_nan``.
            buckets: Numbers of buckets by name, from 1 to 2**31.

        Raises:
            ValueError: A key matches nothing, a column has another type, or a number is out of
                range.

        >>> import gpuload as gl
        >>> rows = gl.from_rows([{"tags": ["hello", "world"]}])
        >>> [row["tags"].tolist() for row in rows.hash(tags=1000)]
        [[351, 227]]
        """
        return self._then(Hash.of(columns, buckets, bucket_count))

    def lookup(self, columns: Settings = None, /, **vocabularies: Any) -> "Dataset":
        """Replace integers or strings, also inside lists, by their id in a vocabulary as an int32.

        An id is 1 + the position in the vocabulary, or 0 for a null or an unknown value. This call
        builds a table of about 32 bytes for each entry, which is copied once to each GPU.

        Args:
            columns: Vocabularies by name, parent or pattern, as for ``fill_nan``.
            vocabularies: By name, a list, array or series of distinct integers or strings.

        Raises:
            TypeError: A vocabulary has no order, or holds anything else.
            ValueError: A key matches nothing, an entry is repeated or null, or a column is not of
                its vocabulary's kind.

        >>> import gpuload as gl
        >>> rows = gl.from_rows([{"seen": ["b", "new", None, "a"]}])
        >>> [row["seen"].tolist() for row in rows.lookup(seen=["a", "b"])]
        [[2, 0, 0, 1]]
        """
        return self._then(Lookup.in_sequences(columns, vocabularies))

    def stack(self, /, **groups: Selector | Sequence[Selector]) -> "Dataset":
        """Replace columns of one dtype by one column that has them along a last axis.

        >>> import gpuload as gl
        >>> gl.from_frame({"a": [1.0], "b": [2.0]}).stack(dense=["a", "b"]).schema
        {'dense': float64[2]}
        """
        return self._then(Stack.of(groups))

    def map(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Apply ``fn`` to frames of many rows: cuDF's where it decodes, else pandas'.

        It returns a frame of the same rows, in order.
        """
        return self._then(Map(function("map", fn)))

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Keep the rows of the boolean mask that ``fn`` makes of a frame. It must be deterministic.

        >>> import gpuload as gl
        >>> rows = gl.from_frame({"x": range(4)}).filter(lambda frame: frame["x"] % 2 == 1)
        >>> [int(row["x"]) for row in rows]
        [1, 3]
        """
        return self._then(Filter(function("filter", fn)))

    def map_rows(
        self,
        fn: Callable[..., Any],
        *,
        seed: int | None = None,
        workers: int = 0,
        pool: str = "thread",
    ) -> "Dataset":
        """Apply ``fn`` to each row as a dict, on the host, keeping the order.

        Args:
            fn: Returns the new row.
            seed: With one, the call is ``fn(row, rng)``. The NumPy ``Generator`` follows from the
                seed, the pass and the row's stored position, whatever the ranks and workers.
            workers: The size of a pool to run it in. 0 uses none.
            pool: ``"thread"`` or ``"process"``.

        >>> import gpuload as gl
        >>> rows = gl.from_rows([{"x": [1, 2, 3]}])
        >>> (row,) = rows.map_rows(lambda row, rng: {"x": rng.permutation(row["x"])}, seed=0)
        >>> sorted(row["x"].tolist())
        [1, 2, 3]
        """
        workers = whole("workers", workers, least=0)
        one_of("pool", pool, ("thread", "process"))
        seed = None if seed is None else whole("seed", seed, least=None)
        rows = self if seed is None else self._then(RowIndex(seed=seed))
        return rows._then(MapRows(function("map_rows", fn), workers, pool, seed))

    def tokenize(
        self, tokenizer: Any, columns: Columns = "text", *, eos: bool = False, **options: Any
    ) -> "Dataset":
        """Replace texts or chats by ``input_ids``, on the host, in the tokenizer's own threads.

        A mask that it adds follows ``input_ids`` through ``pack``, ``truncate`` and ``Padded``.
        Several ranks must tokenize all rows to count their steps, unless ``cache(path)`` follows
        or the loader has ``shard_by="row_groups"``.

        Args:
            tokenizer: A fast tokenizer of transformers, or for text a ``tokenizers.Tokenizer``.
            columns: A column of strings; the two of a prompt and its completion, which adds
                ``completion_mask``; or one of chats, which adds ``assistant_masks``.
            eos: Whether to append the end token, after any truncation. It is not for chats.
            options: Arguments for the tokenizer, or for its chat template.

        Raises:
            ValueError: If the columns or the options do not suit the tokenizer.
            DataError: When a chat is read that the template rejects; it names the file and row.

        >>> import gpuload as gl, tokenizers
        >>> letters = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 1, "b": 2}, merges=[]))
        >>> pairs = gl.from_frame({"prompt": ["ab"], "answer": ["b"]})
        >>> (row,) = pairs.tokenize(letters, ["prompt", "answer"])
        >>> row["input_ids"].tolist(), row["completion_mask"].tolist()
        ([1, 2, 2], [0, 0, 1])
        """
        return self._then(Tokenize(Tokenizing(tokenizer, columns, eos, options)))

    def truncate(self, columns: Columns, length: int, *, keep: str = "start") -> "Dataset":
        """Cut lists to at most ``length`` items. No value moves, and the index still serves.

        Args:
            columns: List columns. The masks that ``tokenize`` made follow ``input_ids``.
            length: The most items that a row keeps.
            keep: ``"start"`` or ``"end"``.

        >>> import gpuload as gl
        >>> rows = gl.from_rows([{"x": [1, 2, 3]}, {"x": [4]}])
        >>> [row["x"].tolist() for row in rows.truncate("x", 2, keep="end")]
        [[2, 3], [4]]
        """
        names, length = names_of("columns", columns), min(whole("length", length), sys.maxsize)
        return self._then(Truncate(names, length, keep, self._node.traits.companions_of(names)))

    def with_row_index(self, name: str = "index") -> "Dataset":
        """Add each row's position as int64: 0, 1, 2, ..., whatever the rank.

        After a filter, this counts the rows before those that are read.

        Args:
            name: Of the new column.

        Raises:
            ValueError: A ``shuffle`` or ``repeat`` comes before it, or the name is taken.

        >>> import gpuload as gl
        >>> [int(row["index"]) for row in gl.from_frame({"x": [7, 8]}).with_row_index()]
        [0, 1]
        """
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}")
        if in_stored_order(self._node) is not self._node:
            raise ValueError("with_row_index must come before shuffle and repeat")
        return self._then(RowIndex(name))

    def split(
        self, fractions: Sequence[float], *, by: Columns | None = None, seed: int = 0
    ) -> tuple["Dataset", ...]:
        """Divide the rows at random into disjoint datasets, each in the rows' order.

        A row's part is the same in every epoch and process. Each part reads all the rows, as a
        filter does, and its size is near its fraction but not exactly that.

        Args:
            fractions: Positive, with a sum of 1.
            by: Scalar columns. Rows with equal values get the same part, in any dataset. Without
                them, a row's stored position decides.
            seed: Another gives another division.

        Raises:
            ValueError: The fractions are wrong, or a shuffle or repeat hides the positions.

        >>> import gpuload as gl
        >>> train, held_out = gl.from_frame({"x": range(1000)}).split([0.9, 0.1])
        >>> len(list(train)) + len(list(held_out))
        1000
        """
        keys = names_of("by", by)
        if not keys and in_stored_order(self._node) is None:
            raise ValueError(
                "these rows have no fixed positions; split before shuffle and repeat, or pass by="
            )
        rows = self if keys else self._then(RowIndex())
        return tuple(map(rows._then, Split.parts(fractions, keys, whole("seed", seed, least=None))))

    def shuffle(self, seed: int = 0, *, uniform: bool = False) -> "Dataset":
        """Give a new order in each epoch: of the row groups, and of the rows within a block.

        Args:
            seed: With the epoch, it decides the order.
            uniform: Permute all the rows instead. That needs random access: ``cache``,
                ``from_frame`` or ``from_rows`` of a sequence, followed only by ``window`` and by
                ops that treat each row alone. An unfilled cache is filled first.

        Raises:
            ValueError: ``uniform`` is asked of rows that have no random access.

        >>> import gpuload as gl
        >>> sorted(int(row["x"]) for row in gl.from_frame({"x": range(4)}).shuffle(uniform=True))
        [0, 1, 2, 3]
        """
        kind = UniformShuffle if uniform else Shuffle
        return self._then(kind(whole("seed", seed, least=None)))

    def sort(self, *columns: str) -> "Dataset":
        """Sort stably by scalar columns, in ascending order, with NaN and then nulls last.

        It reads all rows before the first batch, holds them on the loader's device on every rank,
        and needs twice their size meanwhile. ``sort(...).cache(path)`` does that only once.

        Raises:
            DeviceError: Before reading more than a sample, if the rows would not fit. The message
                gives the DuckDB call that sorts files of any size.

        >>> import gpuload as gl
        >>> rows = gl.from_frame({"user": [2, 1, 1], "time": [5, 9, 7]}).sort("user", "time")
        >>> [int(row["time"]) for row in rows]
        [7, 9, 5]
        """
        return self._then(Sort(names_of("columns", _one_by_one("sort", columns))))

    def window(
        self,
        size: int | None,
        shift: int | None = None,
        stride: int = 1,
        *,
        drop_remainder: bool = False,
        horizon: int = 0,
        by: Columns | None = None,
        time: str | None = None,
        max_gap: float | datetime.timedelta | None = None,
        along: Columns | None = None,
        anchor: str = "start",
        min_size: int | None = None,
        keep: slice | None = None,
    ) -> "Dataset":
        """Make a row of every window: ``size`` rows, ``stride`` apart, starting ``shift`` apart.

        Each column gains a leading axis: a tensor's if all windows are full, and else a list's. No
        value is copied until the batch. A series is a run of rows with one key and no gap in time.
        A shuffle, several ranks, ``anchor="end"``, ``keep`` and ``size=None`` first read the keys
        and times of all rows, and keep the series in the index. It warns if many series are too
        short for a window, unless ``min_size`` is given.

        Args:
            size: The rows in a full window. None makes one row of each whole series, and goes
                without ``shift``, ``stride``, ``horizon`` and ``along``.
            shift: The rows from one window to the next; by default ``size``.
            stride: The rows from one row of a window to its next.
            drop_remainder: Keep only full windows.
            horizon: Add that many following rows as the tensor ``{name}_future``.
            by: Keys, which stay scalar. No window crosses a change of key.
            time: A column that must ascend within a series.
            max_gap: A larger step in ``time`` begins a new series.
            along: Slide inside these list columns of each row, repeating the other columns.
            anchor: With ``"start"``, the first window starts at the series' first row, and the
                last ones may be short. With ``"end"``, the last window (with its horizon) ends at
                the series' last row, and the first ones may be short. Both come in ascending order.
            min_size: Drop the windows of fewer rows, whatever ``drop_remainder`` says. The default
                is ``size`` with ``drop_remainder`` or ``horizon``, and otherwise 1. With a
                ``horizon``, less than ``size`` needs ``anchor="end"``.
            keep: A slice of each series' windows, after ``min_size``, with a positive step.
                ``slice(-1, None)`` is the last, for validation, and ``slice(None, -1)`` the rest.

        Raises:
            ValueError: The arguments do not go together, the rows are shuffled, or they are
                endless and the windows depend on where a series ends.
            DataError: While reading, a key comes back after other keys, or ``time`` falls.

        >>> import gpuload as gl
        >>> rows = gl.from_frame({"id": list("AAABB"), "x": range(5)})
        >>> [(w["id"], w["x"].tolist()) for w in rows.window(2, 1, by="id", drop_remainder=True)]
        [('A', [0, 1]), ('A', [1, 2]), ('B', [3, 4])]
        >>> next_items = rows.window(9, 1, horizon=1, by="id", anchor="end", min_size=1)
        >>> [(w["x"].tolist(), w["x_future"].tolist()) for w in next_items]
        [([0], [1]), ([0, 1], [2]), ([3], [4])]
        """
        slide = Slide.checked(size, shift, stride, horizon, drop_remainder, anchor, min_size, keep)
        rule = SeriesRule.checked(by, time, max_gap)
        if along is None:
            return self._then(Window(slide, rule))
        if size is None:
            raise ValueError("size=None goes without along, whose lists are whole series already")
        if rule.columns or not names_of("along", along):
            raise ValueError("along needs at least one column, and goes without by and time")
        return self._then(WindowAlong(slide, names_of("along", along)))

    def flatten(self, *, cycle_length: int = 1) -> "Dataset":
        """Remove the leading axis, taking items in turn from ``cycle_length`` open rows.

        >>> import gpuload as gl
        >>> windows = gl.from_frame({"x": range(6)}).window(3)
        >>> [int(row["x"]) for row in windows.flatten(cycle_length=2)]
        [0, 3, 1, 4, 2, 5]
        """
        slots = whole("cycle_length", cycle_length)
        return self._then(Flatten() if slots == 1 else Interleave(slots))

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
        pad = dict(pad_value) if isinstance(pad_value, Mapping) else pad_value
        names = names_of("columns", columns)
        companions = self._node.traits.companions_of(names)
        return self._then(Pack(names, whole("length", length), strategy, pad, companions))

    def cache(
        self, path: str | os.PathLike[str] | None = None, *, on_stale: str = "error"
    ) -> "Dataset":
        """Keep the rows on the device, or in the folder ``path``, as they are first read.

        ``on_stale`` says what to do with a folder that other data or steps filled: ``"error"``,
        ``"rebuild"`` or ``"replay"``.
        """
        one_of("on_stale", on_stale, ("error", "rebuild", "replay"))
        if path is None:
            return self._then(MemoryCache())
        return self._then(DiskCache(Path(path).expanduser().absolute(), on_stale))

    def take(self, n: int) -> "Dataset":
        """Keep the first ``n`` rows, over all ranks."""
        return self._then(Take(whole("n", n, least=0)))

    def skip(self, n: int) -> "Dataset":
        """Keep all but the first ``n`` rows, over all ranks. After a filter, it counts that far.

        >>> import gpuload as gl
        >>> [int(row["x"]) for row in gl.from_frame({"x": range(5)}).skip(3)]
        [3, 4]
        """
        return self._then(Skip(whole("n", n, least=0)))

    def repeat(self, count: int | None = None) -> "Dataset":
        """Make ``count`` passes, each shuffled anew. None is endless."""
        return self._then(Repeat(None if count is None else whole("count", count, least=0)))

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
        return self._batches(ByLength.checked(by, *sizes, layouts, self._node.schema), layouts)

    def _batches(self, batcher: Batcher, layouts: Mapping[str, Layout]) -> Batches:
        node = self._node
        collation = Collation(layouts, node.traits.positions, node.traits.companions)
        if node.schema is not None:
            batcher.check(node.schema)
            collation.keys(node.schema)
        return Batches(Recipe(node, batcher, collation))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with _own_context() as context:
            planner = planner_of(self._node, context)
            fragments = planner.fragments(0)
            alone = ([Span(fragment)] for fragment in fragments)
            blocks = alone if planner.traits.fixed_order else planner.blocks(fragments)
            parts = (part for spans in blocks for part in planner.stream(spans, None))
            while True:
                with context.device.working("decode"):
                    if (part := next(parts, None)) is None:
                        return
                yield from to_rows(part)

    @property
    def schema(self) -> Schema:
        """Each column's ``dtype`` and ``shape``. After a function, this runs it on some rows."""
        if self._node.schema is not None:
            return Schema(self._node.schema)
        with _own_context() as context, context.device.working("decode"):
            return planner_of(self._node, context).first_schema()

    def explain(self) -> str:
        """The steps, and which reader decodes each column on this machine."""
        return describe.explain(self._node)

    def __repr__(self) -> str:
        return describe.one_line("Dataset", self._node)

    def _repr_html_(self) -> str:
        return describe.as_html("Dataset", self._node)


def _own_context() -> closing[Context]:
    return closing(Context(*device_and_reader("auto", "auto", None)))
