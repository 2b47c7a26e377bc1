"""Filling a cache on disk: alone as a pass reads its rows, or with the other ranks beforehand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..formats.cache import Contents, Entry, Folder, Manifest, UnwritableError
from ..formats.files import Lock
from ..formats.uses import Running
from ..ops.op import Op
from . import cache_layout
from .cache_reader import Reader
from .fragments import Fragment, Span, edges_of
from .memo import LazyList
from .planner import Planner
from .provenance import Provenance, functions_of


class Writer(Reader):
    """Holds the folder's lock until its pass ends, or the next pass finds every fragment written.

    What it leaves unfinished stays for the next writer with the same key.
    """

    def __init__(
        self, folder: Folder, lock: Lock, key: str, provenance: Provenance, upstream: Planner[Op]
    ) -> None:
        super().__init__(folder, provenance.verified)
        self._lock, self._key, self._provenance, self._upstream = lock, key, provenance, upstream
        self._sources = LazyList(lambda: cache_layout.numbered(upstream.fragments(0)))
        self._worth_keeping = upstream.traits.stable
        self._running = Running(functions_of(upstream.node))
        if upstream.traits.stable:
            list(self._sources)
            self._adopt()

    def fragments(self) -> Iterator[Fragment]:
        return (source.derived(number, source.size) for number, source in enumerate(self._sources))

    def entries_for(self, numbers: Sequence[int]) -> list[Entry]:
        if missing := [n for n in dict.fromkeys(numbers) if n not in self.contents.entries]:
            self._write(missing)
        elif self._complete:
            self.close()
        return super().entries_for(numbers)

    def finish(self) -> None:
        if self._lock.is_locked:
            for numbers in self._blocks():
                self.entries_for(numbers)
            self.close()

    def share_the_work(self) -> None:
        """Write each block that no other rank has taken, then wait for those or take them over."""
        blocks = list(self._blocks())
        for wait in False, True:
            for numbers in blocks:
                if numbers[0] in self.contents.entries:
                    continue
                if claim := self.folder.claim(self._key, numbers[0], wait=wait):
                    with claim:
                        self._adopt(numbers[0])
                        if numbers[0] not in self.contents.entries:
                            self._write(numbers)

    @contextmanager
    def turn_to_publish(self) -> Iterator[None]:
        claim = self.folder.claim(self._key, len(self._sources.items), wait=True)
        assert claim is not None
        with claim:
            yield

    def publish(self, *, widened: bool = False) -> None:
        with self._writing():
            self.contents.sources |= self._provenance.new_sources(
                self.contents.sources, complete=True
            )
            pipeline = self._provenance.pipeline | {"cuts": cache_layout.division(self._upstream)}
            self.folder.publish(Manifest(pipeline, self.contents, self._provenance.hints, widened))

    def close(self) -> None:
        if self._lock.is_locked:
            try:
                if self._complete:
                    self.publish()
                    self._worth_keeping = False
            finally:
                self.leave(keep=self._worth_keeping)

    def leave(self, *, keep: bool) -> None:
        self._lock.release()
        self._running.close()
        self.folder.sweep(self._key if keep and self._worth_keeping else None)

    @property
    def _complete(self) -> bool:
        return self._sources.complete and len(self.contents.entries) == len(self._sources.items)

    def _blocks(self) -> Iterator[list[int]]:
        for spans in self._upstream.blocks(self.fragments()):
            yield [span.fragment.origin_as(int) for span in spans]

    def _adopt(self, first: int | None = None) -> None:
        for receipt in self.folder.receipts(self._key, first):
            self.add(receipt)

    def _write(self, numbers: list[int]) -> None:
        sources = [source for number in numbers if (source := self._sources.get(number))]
        spans, written = [Span(source.parent) for source in sources], Contents()
        block, file = self._upstream.read(spans, None), None
        written.sources = self._provenance.new_sources(self.contents.sources, complete=False)
        with self._writing():
            if block.rows:
                file, seal = self.folder.write(self._key, block)
                written.seals[file] = seal
            for number, each, first in zip(
                numbers, sources, edges_of(spans).tolist(), strict=False
            ):
                written.entries[number] = cache_layout.entry_of(each, file, first)
            if written.entries:
                self.folder.write_receipt(self._key, written)
        self.add(written)
        for number, each in zip(numbers, sources, strict=False):
            # Drop the origin, which for rows from a function holds those rows in memory.
            self._sources.items[number] = each.derived(None, each.size)
        self._sources.get(max(numbers) + 1)  # Finds the end, if an earlier pass did the listing.

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A build that has filled the disk gives the space back."""
        try:
            yield
        except UnwritableError:
            self._worth_keeping = False
            raise
