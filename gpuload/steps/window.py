"""``window`` over rows.

A piece holds the windows that start in one upstream piece. It is read with as many of the
following rows as its last window may reach, so no piece needs the one before it: only the row at
which its first series began. A pass in order learns that on the way; any other asks the index.
"""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from ..columns.block import Block, concat, empty
from ..context import Context
from ..devices import Host
from ..formats import index
from ..formats.identity import call
from ..schema import Schema
from .edit import Edit
from .map_rows import MapRows
from .pieces import Listing, Piece, Span, edges_of
from .series import SeriesRule, SeriesScan
from .slide import Slide, Windows
from .step import Derived, Step, Wanted, note_count


class _Track:
    """Upstream's pieces end to end, and the series found in them so far."""

    def __init__(self, pieces: Iterator[Piece], rule: SeriesRule) -> None:
        self.pieces = Listing(pieces)
        self.firsts = [0]
        self.series = SeriesScan(rule)
        self.lock = threading.RLock()


class Window(Derived):
    def __init__(self, upstream: Step, slide: Slide, rule: SeriesRule) -> None:
        if upstream.traits.shuffled:
            raise ValueError(
                "window after shuffle would join unrelated rows; use window(...).shuffle()"
            )
        self.slide, self.rule = slide, rule
        keys = {"by": rule.by, "time": rule.time, "max_gap": rule.max_gap}
        super().__init__(
            upstream, call("window", slide.size, **slide.keywords, **keys), positions=None
        )

    def output(self, schema: Schema) -> Schema:
        self.rule.check(schema)
        windowed = Schema()
        for name, field in schema.items():
            if name in self.rule.by:
                windowed.add(name, field, "window")
            else:
                self.slide.add_fields(windowed, name, field)
        return windowed

    def needs(self, wanted: frozenset[str]) -> frozenset[str]:
        return self.slide.sources(wanted) | set(self.rule.columns)

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        track, number = _Track(self.upstream.pieces(run, epoch), self.rule), 0
        # One group a block: a shuffle keeps it together, and its pieces share their overlaps.
        for group, spans in enumerate(self.blocks(track.pieces)):
            for span in spans:
                yield span.piece.wrapped(origin=(track, number), rows=None, group=group)
                number += 1

    def _first_row(self, run: Context, track: _Track, number: int) -> int:
        unknown = track.pieces.items[len(track.firsts) - 1 : number]
        if sum(piece.rows is None for piece in unknown) > 1:
            self.upstream.index(run, ())
        self.upstream.count(run, unknown)
        track.firsts += (track.firsts[-1] + edges_of(list(map(Span, unknown)))[1:]).tolist()
        return track.firsts[number]

    def _with_overlaps(self, run: Context, track: _Track, numbers: set[int]) -> dict[int, Span]:
        """Upstream's spans for these pieces, and for the rows that their windows reach."""
        spans = {number: Span(track.pieces.items[number]) for number in numbers}
        for number in sorted(numbers):
            missing = self.slide.reach - 1
            while missing and (number := number + 1) not in numbers:
                if (piece := track.pieces.get(number)) is None:
                    break
                self.upstream.count(run, [piece])
                spans[number] = Span(piece).part(0, min(missing, Span(piece).rows))
                missing -= spans[number].rows
        return dict(sorted(spans.items()))

    def _scan(self, run: Context, track: _Track, stop: int) -> None:
        """Find the series of the rows before ``stop``, reading only the keys."""
        series, keys = track.series, frozenset(self.rule.columns)

        def scan(stop: float) -> list[Host]:
            first = 0
            for spans in index.with_progress(self.blocks(track.pieces)):
                if first >= stop:
                    break
                known = all(span.piece.rows is not None for span in spans)
                if not known or first + edges_of(spans)[-1] > series.rows:
                    series.feed(self._rows(run, spans, keys)[0], first)
                first += int(edges_of(spans)[-1])
            return [series.starts]

        if stop <= series.rows:
            return
        key, name = self._index_entry()
        if key is None or self.traits.endless or not self.traits.stable:
            scan(stop)
        else:
            series.finish(index.fetch(key, [name], lambda: scan(np.inf))[0])

    def _index_entry(self) -> tuple[str | None, str]:
        """Series are filed under the first step that has their columns as they are here."""
        step, rule = self.upstream, self.rule
        names = [*rule.by, *filter(None, [rule.time])]
        while isinstance(step, Edit) and (sources := step.sources(names)) is not None:
            step, names = step.upstream, sources
        gap = rule.gap(step.schema[names[-1]].type) if rule.time and step.schema else rule.max_gap
        return step.index_key(), call("series 2", names, len(rule.by), gap)

    def _series_in(self, track: _Track, first: int, stop: int, limit: int) -> Host:
        """Origin, end and count for each series with windows that start from ``first`` to ``stop``.

        ``limit`` is the end of the data, or lies beyond the reach of those windows.
        """
        starts, shift = track.series.starts, self.slide.shift
        low, high = np.searchsorted(starts, first, "right") - 1, np.searchsorted(starts, stop)
        begins = starts[low:high]
        ends = np.minimum(np.append(starts[low + 1 : high + 1], limit)[: len(begins)], limit)
        origins = begins + -(-np.maximum(first - begins, 0) // shift) * shift
        return np.stack([origins, ends, self.slide.counts(np, origins, ends, stop)])

    def _limit(self, run: Context, track: _Track, number: int) -> int:
        last, span = list(self._with_overlaps(run, track, {number}).items())[-1]
        self._first_row(run, track, last + 1)
        return track.firsts[last] + span.rows

    def count(self, run: Context, pieces: Sequence[Piece]) -> None:
        for piece in pieces:
            track, number = piece.origin
            if piece.rows is None:
                with track.lock:
                    limit = self._limit(run, track, number)
                    self._scan(run, track, limit)
                    first, stop = track.firsts[number : number + 2]
                    piece.rows = int(self._series_in(track, first, stop, limit)[2].sum())

    def index(self, run: Context, columns: Sequence[str]) -> None:
        self.upstream.index(run, ())
        if columns:
            super().index(run, columns)

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        track, numbers = spans[0].piece.origin[0], [span.piece.origin[1] for span in spans]
        if any(span.piece.origin[0] is not track for span in spans):
            return concat(run.device, [self.read(run, [span], wanted) for span in spans])
        with track.lock:
            sources = self._with_overlaps(run, track, set(numbers))
            block, failures = self._rows(run, list(sources.values()), wanted)
            at = dict(zip(sources, edges_of(list(sources.values())).tolist(), strict=False))
            self._first_row(run, track, max(sources) + 1)
            first, last = min(sources), max(sources)
            consecutive = (
                block.rows == track.firsts[last] + sources[last].rows - track.firsts[first]
            )
            if consecutive and track.firsts[first] <= track.series.rows:
                track.series.feed(block, track.firsts[first])
            self._scan(run, track, track.firsts[last] + sources[last].rows)

            found, starts, stops, total = [], [], [], 0
            for span, number in zip(spans, numbers, strict=True):
                begin, stop = track.firsts[number : number + 2]
                series = self._series_in(track, begin, stop, self._limit(run, track, number))
                series[:2] += at[number] - begin
                note_count(self, span.piece, int(series[2].sum()))
                found.append(series)
                starts.append(total + span.start)
                stops.append(total + span.end)
                total += Span(span.piece).rows
        if not total:
            return empty(run.device)
        windows = self.slide.cut(run.device, *map(run.device.upload, np.concatenate(found, axis=1)))
        self._raise_if_held(run, windows, failures)
        return self._windowed(block, windows).slices(starts, stops)

    def _rows(
        self, run: Context, spans: list[Span], wanted: Wanted
    ) -> tuple[Block, dict[int, Exception]]:
        if not isinstance(self.upstream, MapRows):
            return self.fetch(run, spans, wanted), {}
        block, failures = self.upstream.read_leniently(run, spans, self.rule.columns)
        if block.rows:
            self.output(block.schema)
        return block, failures

    def _raise_if_held(
        self, run: Context, windows: Windows, failures: dict[int, Exception]
    ) -> None:
        for row, error in failures.items():
            distance, stride = row - windows.starts, self.slide.stride
            inside = (distance >= 0) & (distance < (windows.lengths + self.slide.horizon) * stride)
            if (inside & (distance % stride == 0)).any():
                raise error

    def _windowed(self, block: Block, windows: Windows) -> Block:
        keys = block.select(self.rule.by).take(windows.starts)
        windowed = keys.holding(windows.over(block.without(self.rule.by).columns())).merged(keys)
        names = (name + suffix for name in block.stored for suffix in ("", "_future"))
        return windowed.select(names if self.slide.horizon else block.stored)
