"""Following a row back through the planners to its file, for an error message."""

from ..devices import CPU
from ..formats import estimates
from ..ops.op import Op
from ..sources.row_groups import Rows
from . import shuffle
from .blockwise import FixOrderPlanner
from .cache import CachePlanner
from .concat import ConcatPlanner
from .fragments import Fragment, Span
from .mix import MixPlanner
from .planner import Planner, Spans
from .repeat import RepeatPlanner
from .row_index import RowIndexPlanner, sources_of
from .rowwise import FlatMapPlanner, RowPlanner
from .slices import SpanPlanner
from .sources import FramePlanner, GeneratePlanner, Place, ScanPlanner
from .streaming_mix import StreamingMixPlanner
from .uniform_shuffle import UniformShufflePlanner


def origin(planner: Planner[Op], spans: Spans, row: int) -> str:
    """Say where the row with this number among those of ``spans`` came from. Rows count from 0."""
    if isinstance(planner, RowPlanner | CachePlanner):
        return origin(planner.upstream, spans, row)
    if isinstance(planner, RowIndexPlanner):
        return origin(planner.upstream, sources_of(spans), row)
    if isinstance(planner, shuffle.ShufflePlanner):
        row = int(shuffle.order_of(CPU, spans)[row])
        return origin(planner.upstream, [Span(span.fragment.parent) for span in spans], row)
    for span in spans:
        planner.count([span.fragment])
        if row < span.rows:
            break
        row -= span.rows
    return _origin_in(planner, span.fragment, span.start + row)


def _origin_in(planner: Planner[Op], fragment: Fragment, row: int) -> str:
    match planner:
        case ScanPlanner():
            file, group, start, *_ = fragment.origin_as(Rows)
            return f"row {sum(file.row_counts()[:group]) + start + row} of {file.path}"
        case FramePlanner():
            return f"row {fragment.origin_as(Place).first + row} of the data in memory"
        case GeneratePlanner():
            assert isinstance(fragment.group, int)
            return f"row {fragment.group * estimates.GENERATED_ROWS + row} of the iterator"
        case RepeatPlanner():
            return origin(planner.upstream, [Span(fragment.parent)], row)
        case SpanPlanner():
            return origin(planner.upstream, [fragment.origin_as(Span)], row)
        case FixOrderPlanner():
            return origin(planner.upstream, fragment.origin_as(list), row)
        case FlatMapPlanner():
            spans = [Span(fragment.parent)]
            _, parents = planner.op.apply(planner.upstream.read(spans, None), planner.context)
            return origin(planner.upstream, spans, int(planner.device.download(parents)[row]))
        case ConcatPlanner():
            ((source, spans),) = planner.reads([Span(fragment)])
            return origin(source, spans, row)
        case StreamingMixPlanner():
            return origin(*planner.source_of(fragment, row))
        case UniformShufflePlanner():
            return origin(planner.upstream, *planner.source_of(fragment, row))
        case MixPlanner():
            ((source, spans),), _ = planner.reads(Span(fragment, row, row + 1))
            return origin(source, spans, 0)
    return f"a row from {planner.op}"
