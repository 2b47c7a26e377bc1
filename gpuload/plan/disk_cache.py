"""``cache(path)``: who writes the folder, and when it counts as finished."""

from collections.abc import Iterator
from itertools import count, groupby
from typing import TYPE_CHECKING, cast

from ..columns.block import Block, concat
from ..errors import CacheBusyError, DataError, Error, StateError
from ..formats.cache import LOCK, Entry, Folder
from ..formats.files import locked
from ..formats.identity import differs, identity, to_store
from ..ops.cache import DiskCache
from ..ops.op import Op, Wanted
from ..ops.window import Window
from .fragments import Fragment, Span, edges_of
from .memo import MEMO, LazyList
from .planner import Planner, Spans

if TYPE_CHECKING:
    from filelock import BaseFileLock

_CHANGES = {"data": "its data has", "steps": "its steps have", "code": "a function's code has"}


class DiskCachePlanner(Planner[DiskCache]):
    """A fragment's origin is its number, which means the same to the writer and to every reader."""

    def may_read_early(self) -> bool:
        return type(self.context.peek(self.node)) is _Reader

    def list_fragments(self, number: int) -> Iterator[Fragment]:
        return self.context.held(self.node, self._open).fragments()

    def stream(self, spans: Spans, wanted: Wanted) -> Iterator[Block]:
        with MEMO.exclusive(session := self.context.held(self.node, self._open)):
            entries = session.entries_for([span.fragment.origin_as(int) for span in spans])
        parts: list[tuple[str, int, int]] = []
        for span, entry in zip(spans, entries, strict=True):
            self.record(span.fragment, entry.rows)
            if entry.file and span.rows:
                start, stop = entry.first + span.start, entry.first + span.end
                if parts and parts[-1][::2] == (entry.file, start):
                    start = parts.pop()[1]
                parts.append((entry.file, start, stop))
        blocks = [session.folder.read(*part, wanted).to(self.device) for part in parts]
        yield concat(self.device, blocks)

    def _open(self) -> "_Reader":
        folder, pipeline = Folder(self.op.path), identity(self.upstream.node.ops())
        if (reader := self._finished(folder, pipeline)) is not None:
            return reader
        try:
            self.op.path.mkdir(parents=True, exist_ok=True)
            lock = locked(self.op.path / LOCK, wait=self.context.world_size > 1)
        except TimeoutError:
            raise CacheBusyError(
                f"another loader is writing the cache in {self.op.path}; let it finish its pass, "
                "or use another path"
            ) from None
        except OSError as error:
            raise Error(f"the cache in {self.op.path} cannot be written: {error}") from error
        try:
            if (reader := self._finished(folder, pipeline)) is not None:
                lock.release()
                return reader
            writer = _Writer(folder, to_store(pipeline), lock, self.upstream)
            if (
                self.context.world_size > 1
            ):  # A rank reads only its share, and the others are waiting.
                writer.fill()
            return writer
        except BaseException:
            if lock.is_locked:
                folder.sweep()
                lock.release()
            raise

    def _finished(self, folder: Folder, pipeline: dict[str, str]) -> "_Reader | None":
        try:
            if (manifest := folder.manifest()) is None:
                return None
            changed = [
                text for key, text in _CHANGES.items() if differs(key, manifest[0], pipeline)
            ]
            if not changed or self.op.on_stale == "replay":
                self._warn_of_joined_series(folder)
                return _Reader(folder, manifest[1])
        except DataError:
            if self.op.on_stale != "rebuild":
                raise
        if self.op.on_stale == "error":
            raise StateError(
                f"the cache in {self.op.path} is stale: {changed[0]} changed. Pass "
                "on_stale='rebuild' to fill it anew, or 'replay' to read it as it is"
            )
        return None

    def _warn_of_joined_series(self, folder: Folder) -> None:
        by_series = any(isinstance(op, Window) and op.rule.columns for op in self.node.ops())
        if folder.version == 1 and by_series:
            self.warn(
                f"the cache in {folder.path} may be wrong",
                "it was written by a release whose windows could join two series; delete that "
                "folder, and the next pass rebuilds it",
            )


class _Reader:
    def __init__(self, folder: Folder, entries: list[Entry]) -> None:
        self.folder, self.entries = folder, dict(enumerate(entries))
        for entry in entries:
            if entry.file:
                folder.map(entry.file)

    def fragment(self, number: int) -> Fragment | None:
        entry = self.entries.get(number)
        return entry and Fragment(number, entry.nbytes, entry.rows, entry.group, entry.turn)

    def fragments(self) -> Iterator[Fragment]:
        number = 0
        while (fragment := self.fragment(number)) is not None:
            yield fragment
            number += 1

    def entries_for(self, numbers: list[int]) -> list[Entry]:
        if not self.entries.keys() >= set(numbers):
            raise StateError(f"the cache in {self.folder.path} was replaced; open the dataset anew")
        return [self.entries[number] for number in numbers]

    def close(self) -> None:
        pass


class _Writer(_Reader):
    """Holds the lock until its pass ends, or until the next pass finds every fragment written."""

    def __init__(
        self, folder: Folder, pipeline: dict[str, str], lock: "BaseFileLock", upstream: Planner[Op]
    ) -> None:
        super().__init__(folder, [])
        self.pipeline, self.lock, self.upstream = pipeline, lock, upstream
        folder.sweep()
        self.sources = LazyList(lambda: _numbered(upstream.fragments(0)))
        if upstream.traits.stable:
            list(self.sources)

    def fragment(self, number: int) -> Fragment | None:
        source = self.sources.get(number)
        return source and source.derived(number, source.size)

    def entries_for(self, numbers: list[int]) -> list[Entry]:
        if missing := [number for number in dict.fromkeys(numbers) if number not in self.entries]:
            sources = [source for number in missing if (source := self.sources.get(number))]
            spans = [Span(source.parent) for source in sources]
            block = self.upstream.read(spans, None)
            file = self.folder.write(block) if block.rows else None
            for number, each, first in zip(
                missing, sources, edges_of(spans).tolist(), strict=False
            ):
                labels = cast(tuple[int, int], (each.group, each.turn))
                self.entries[number] = Entry(file, first, Span(each).rows, each.nbytes, *labels)
                self.sources.items[number] = each.derived(None, each.size)  # It may carry its rows.
            self.sources.get(max(missing) + 1)  # Finds the end, if an earlier pass did the listing.
        elif self._complete:
            self.close()
        return super().entries_for(numbers)

    @property
    def _complete(self) -> bool:
        return self.sources.complete and len(self.entries) == len(self.sources.items)

    def fill(self) -> None:
        for spans in self.upstream.blocks(self.fragments()):
            self.entries_for([span.fragment.origin_as(int) for span in spans])
        self.close()

    def close(self) -> None:
        if not self.lock.is_locked:
            return
        try:
            if self._complete:
                self.folder.publish(self.pipeline, [e for _, e in sorted(self.entries.items())])
        finally:
            self.folder.sweep()
            self.lock.release()


def _numbered(fragments: Iterator[Fragment]) -> Iterator[Fragment]:
    """Replace groups and turns by integers, which a manifest can hold."""
    groups = count()
    for turn, (_, in_pass) in enumerate(groupby(fragments, lambda each: each.turn)):
        for _, in_group in groupby(in_pass, lambda each: each.group):
            group = next(groups)
            yield from (Fragment(each, each.nbytes, each.size, group, turn) for each in in_group)
