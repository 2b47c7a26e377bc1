"""``window`` over rows.

A fragment holds the windows that start in one input fragment. It is read with as many of the
following rows as its last window may reach, so no fragment needs the one before it: only the row
at which its first series began. A pass in order learns that on the way; any other asks the index.
So do windows that depend on where their series ends, and those that a uniform shuffle takes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby, pairwise
from typing import NamedTuple, cast

import numpy as np

from ..advice.series import ShortSeries
from ..advice.warning import warn
from ..columns.block import Block, concat, empty
from ..columns.spans import offsets_of, ranges
from ..devices import CPU, Host
from ..errors import DataError
from ..formats import index
from ..formats.decisions import checksum
from ..formats.identity import IndexKey
from ..ops.file_order import by_chance
from ..ops.map_rows import MapRows
from ..ops.op import Op, Wanted
from ..ops.slide import Runs, Windows
from ..ops.window import BY_CHANCE, Window
from . import decisions, traces
from .endless import guarded
from .fetching import conformed, needs, prepared
from .fragments import Fragment, Span, Spans, Uncounted, edges_of
from .indexing import Indexed
from .lengths import Names
from .memo import MEMO, Fact, LazyList
from .operator import Operator, blocks_of, record
from .positions import Positions
from .reading import listed, resident
from .rowwise import RowOperator
from .series import SeriesScan, repeated_time


class _Input(NamedTuple):
    """One pass of the input: where its fragments lie, and the series found so far."""

    positions: Positions
    series: SeriesScan
    short: ShortSeries

    @property
    def fragments(self) -> LazyList[Fragment]:
        return self.positions.fragments


class _Origin(NamedTuple):
    """A fragment of the input, by its place in the pass."""

    source: _Input
    place: int


class _Table(NamedTuple):
    """All the windows of a pass."""

    pass_index: int
    lengths: Host  # Of the series.
    runs: Runs
    offsets: Host  # The position of each series' first window.


_TABLE = Fact[_Table]()
_Read = Callable[[Operator[Op], Wanted], Iterator[Block]]


class WindowOperator(Operator[Window]):
    """Takes rows in order, and gives for each fragment the windows that start in it.

    With a size of 3, the fragment of rows 0 to 10 has 10 windows, and is read with 2 more rows.
    """

    def _fragments(self, pass_index: int) -> Iterator[Fragment]:
        return guarded(self.node, self._listed(pass_index))

    def _listed(self, pass_index: int) -> Iterator[Fragment]:
        positions = Positions(self.upstream, pass_index)
        source = _Input(positions, SeriesScan(self.op.rule), ShortSeries(self.op.slide))
        places = count()
        self._check_file_order(source)
        # Each block is one group, which a shuffle keeps together, so few rows are read twice.
        for group, spans in enumerate(blocks_of(self, source.fragments)):
            for each, _, _ in spans:
                origin = _Origin(source, next(places))
                yield traces.link(replace(each.derived(origin, Uncounted()), group=group), each)

    def count(self, fragments: Sequence[Fragment[_Origin]]) -> None:
        for fragment in (each for each in fragments if each.rows is None):
            source, place = fragment.origin
            with MEMO.exclusive(source.series):
                self._record_series(fragment, self._series_in(source, place))

    def _record_series(self, fragment: Fragment, series: Host) -> None:
        if decisions.may_vary(self.node):
            traces.mark(fragment, checksum(series))
        record(self, fragment, int(series[2].sum()))

    def indexed_at(self, columns: Names) -> Indexed:
        yield self.upstream, ()
        if columns:
            yield self, columns

    def stream(self, spans: Spans[_Origin], wanted: Wanted) -> Iterator[Block]:
        by_pass = groupby(spans, lambda span: span.fragment.origin.source.series)
        yield concat(self.device, [self._windows(list(some), wanted) for _, some in by_pass])

    def take(self, rows: Host, wanted: Wanted, pass_index: int) -> Block:
        table, upload = self._table(pass_index), self.device.upload
        owners = np.searchsorted(table.offsets, rows, "right") - 1
        found = self.op.slide.pick(CPU, table.runs, owners, rows - table.offsets[owners])
        starts, failures = found.starts, dict[int, Exception]()
        if (block := resident(self.upstream, needs(self, wanted))) is None:
            held, starts = _union(found.starts, found.stops)
            block, failures = self._rows(lambda p, w: iter([p.take(held, w, pass_index)]), wanted)
        arrays = {"starts": upload(starts), "lengths": upload(found.lengths)}
        self._raise_if_held(windows := replace(found, device=self.device, **arrays), failures)
        return self.op.apply(block, windows)

    def overlap(self, pass_index: int) -> float:
        """About how many windows reach over each row of the input."""
        table = self._table(pass_index)
        reaches = np.minimum(table.lengths, self.op.slide.reach)
        reached = sum((table.runs.counts * reaches).tolist())
        return float(reached / max(int(table.lengths.sum()), 1))

    def _table(self, pass_index: int) -> _Table:
        pass_index = 0 if self.traits.stable else pass_index
        with MEMO.exclusive(self.node):
            if (table := MEMO.get(self.node, _TABLE)) is None or table.pass_index != pass_index:
                source, last = listed(self, pass_index, "window")[-1].origin
                with MEMO.exclusive(source.series):
                    self._scan(source, rows := self._first_row(source, last + 1))
                lengths = np.diff(begins := source.series.starts, append=rows)
                runs = self.op.slide.runs(np, begins, begins + lengths)
                table = _Table(pass_index, lengths, runs, offsets_of(CPU, runs.counts))
            return MEMO.put(self.node, _TABLE, table)

    def series_in_a_block(self) -> int:
        """How many the first block has. It is read only if the index cannot tell."""
        source, last = next(blocks_of(self, self.fragments(0)))[-1].fragment.origin
        with MEMO.exclusive(source.series):
            self._scan(source, stop := self._first_row(source, last + 1))
            return int(np.searchsorted(source.series.starts, stop))

    def _windows(self, spans: Spans[_Origin], wanted: Wanted) -> Block:
        origins = [span.fragment.origin for span in spans]
        source, found = origins[0].source, []
        with MEMO.exclusive(source.series):
            parts = self._with_overlaps(source, {origin.place for origin in origins})
            block, failures = self._rows(_streaming(list(parts.values())), wanted)
            first, stop = self._first_row(source, min(parts)), self._end_of(source, parts)
            if block.rows == stop - first:  # The rows are consecutive, so they show the series.
                source.series.feed(block, first)
            at = dict(zip(parts, edges_of(parts.values()).tolist(), strict=False))
            for span, (_, place) in zip(spans, origins, strict=True):
                found.append(series := self._series_in(source, place))
                self._record_series(span.fragment, series)
                series[:2] += at[place] - self._first_row(source, place)
        if not (firsts := edges_of(Span(span.fragment) for span in spans))[-1]:
            return empty(self.device)
        windows = self.op.slide.cut(self.device, Runs(*map(self.device.upload, np.hstack(found))))
        self._raise_if_held(windows, failures)
        starts, stops = (
            firsts[:-1] + each for each in np.transpose([(s.start, s.end) for s in spans])
        )
        return self.op.apply(block, windows).slices(starts, stops)

    def _check_file_order(self, source: _Input) -> None:
        """No series may go on from one file into another that follows it by chance."""
        if (scan := self.op.scan_to_check(self.upstream.node)) is None:
            return
        with MEMO.exclusive(source.series):
            self._scan(source, math.inf)
        firsts = [self._first_row(source, n) for n in range(len([*source.fragments]) + 1)]
        groups = [cast(int, fragment.group) for fragment in source.fragments]
        filled = [
            (group, a) for group, (a, b) in zip(groups, pairwise(firsts), strict=True) if a < b
        ]
        seams = [row for (a, _), (b, row) in pairwise(filled) if by_chance(scan.source, a, b)]
        if not np.isin(seams, source.series.starts).all():
            raise DataError(BY_CHANCE)

    def _first_row(self, source: _Input, place: int) -> int:
        return source.positions.first_row(self.upstream, place)

    def _with_overlaps(self, source: _Input, places: set[int]) -> dict[int, Span]:
        """The input's spans for these fragments, and for the rows that their windows reach."""
        spans = {place: Span(source.fragments.items[place]) for place in places}
        for place in sorted(places):
            missing = self.op.slide.reach - 1
            if self.op.slide.needs_ends:
                stop = self._first_row(source, place + 1)
                missing = min(missing, self._end_of_series(source, stop) - stop)
            while missing and (place := place + 1) not in places:
                if (fragment := source.fragments.get(place)) is None:
                    break
                self.upstream.count([fragment])
                spans[place] = Span(fragment).part(0, min(missing, Span(fragment).rows))
                missing -= spans[place].rows
        return dict(sorted(spans.items()))

    def _end_of(self, source: _Input, parts: dict[int, Span]) -> int:
        last = max(parts)
        self._first_row(source, last + 1)  # This counts the last fragment.
        return self._first_row(source, last) + parts[last].rows

    def _end_of_series(self, source: _Input, row: int) -> int:
        """The first row, from this one on, that begins a series or lies beyond the input."""
        series, fragments = source.series, source.fragments
        while series.starts[-1] < row and series.rows < math.inf:
            self._scan(source, series.rows + 1)
        if series.starts[-1] >= row:
            return int(series.starts[np.searchsorted(series.starts, row)])
        return self._first_row(source, len(fragments.items if fragments.complete else [*fragments]))

    def _series_in(self, source: _Input, place: int) -> Host:
        """The ``Runs`` of the windows that begin in a fragment, as one array."""
        first, stop = self._first_row(source, place), self._first_row(source, place + 1)
        if self.op.slide.needs_ends:
            self._scan(source, limit := self._end_of_series(source, stop))
        else:
            limit = source.positions.clipped(self.upstream, stop + self.op.slide.reach - 1)
            self._scan(source, limit)
        starts = source.series.starts
        low, high = starts.searchsorted(first, "right") - 1, starts.searchsorted(stop)
        begins = starts[low:high]
        ends = np.minimum(np.append(starts[low + 1 : high + 1], limit)[: len(begins)], limit)
        if (short := source.short).admits([place]):
            short.add((ends - begins)[begins >= first], stop - first)
            warn(self.node, short.advice(lambda: source.fragments.get(len(short.seen)) is None))
        return np.array(self.op.slide.runs_within(begins, ends, first, stop))

    def _scan(self, source: _Input, stop: float) -> None:
        """Find the series of the rows before ``stop``, reading only the keys."""
        series, keys = source.series, frozenset(self.op.rule.columns)

        def scan(stop: float) -> list[Host]:
            first = 0
            for spans in index.with_progress(blocks_of(self, source.fragments)):
                if first >= stop:
                    break
                known = all(span.fragment.rows is not None for span in spans)
                if not known or first + edges_of(spans)[-1] > series.rows:
                    series.feed(self._rows(_streaming(spans), keys)[0], first)
                first += int(edges_of(spans)[-1])
            else:
                series.finish(series.starts, series.ties)
            return [series.starts, series.ties]

        if series.rows < stop:
            key, name = self._index_entry()
            names = [name, f"ties in {name}"] if self.op.rule.time else [name]
            if key is None or self.traits.endless or not self.traits.stable:
                scan(stop)
            else:
                series.finish(*index.fetch(key, names, lambda: scan(math.inf)[: len(names)]))
        if self.op.slide.horizon and len(series.ties) and series.ties[0] < stop:
            raise repeated_time(self.op.rule, int(series.ties[0]))

    def _index_entry(self) -> tuple[IndexKey | None, str]:
        """Series are filed under the first node that has their columns as they are here."""
        operator, rule = self.upstream, self.op.rule
        names = [*rule.by, *filter(None, [rule.time])]
        while (
            isinstance(operator, RowOperator) and (sources := operator.unchanged(names)) is not None
        ):
            operator, names = operator.upstream, list(sources)
        schema = operator.node.schema
        gap = rule.gap(schema[names[-1]].type) if rule.time and schema else rule.max_gap
        return operator.node.index_key(), index.series_name(names, len(rule.by), gap)

    def _rows(self, read: _Read, wanted: Wanted) -> tuple[Block, dict[int, Exception]]:
        """The input's rows. The errors of a ``map_rows`` wait until a window holds their row."""
        operator = self.upstream
        if not (isinstance(operator, RowOperator) and isinstance(operator.op, MapRows)):
            return concat(
                self.device, list(prepared(self, read(operator, needs(self, wanted))))
            ), {}
        block = concat(self.device, list(read(operator.upstream, None)))
        if not block.rows:
            return block, {}
        mapped, failures = operator.op.attempt(block, self.context, self.op.rule.columns)
        mapped = block if len(failures) == block.rows else conformed(operator, mapped, None)
        self.op.schema(mapped.schema)
        return mapped, failures

    def _raise_if_held(self, windows: Windows, failures: dict[int, Exception]) -> None:
        for row, error in failures.items():
            inside = (windows.starts <= row) & (windows.stops > row)
            if (inside & ((row - windows.starts) % windows.stride == 0)).any():
                raise error


def _streaming(spans: Spans) -> _Read:
    return lambda operator, wanted: operator.stream(spans, wanted)


def _union(starts: Host, stops: Host) -> tuple[Host, Host]:
    """The rows that lie in any of these ranges, in order, and where each range starts in them."""
    order = np.argsort(starts)
    ends = np.maximum.accumulate(stops[order])
    rows = ranges(CPU, np.maximum(starts[order], np.append(0, ends[:-1])), ends)
    return rows, np.searchsorted(rows, starts)
