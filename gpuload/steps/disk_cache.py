"""``cache(path)``: who writes the folder, and when it counts as finished."""

import os
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import Any

from ..columns.block import Block, concat
from ..context import Context
from ..errors import CacheBusyError, DataError, Error, StateError
from ..formats.files import locked
from ..schema import Schema
from .cache import check_cacheable
from .cache_folder import LOCK, Entry, Folder
from .pieces import Listing, Piece, Span, edges_of
from .step import Derived, Step, Wanted, identity, note_count
from .window import Window

_CHANGES = {"data": "its data has", "steps": "its steps have", "code": "a function's code has"}


class DiskCache(Derived):
    """A piece's origin is its number, which means the same to the writer and to every reader."""

    def __init__(self, upstream: Step, path: str | os.PathLike[str], on_stale: str) -> None:
        check_cacheable(upstream)
        self.path = Path(path).expanduser().absolute()
        self.on_stale = on_stale
        super().__init__(upstream, "cache()", stable=True, streamed=False)

    def output(self, schema: Schema) -> Schema | None:
        return None if self.on_stale == "replay" else schema

    def stamp(self) -> None:
        return None  # The folder may outlive a change that the files' stamps would show.

    def _session(self, run: Context) -> "_Reader":
        return run.held(self, partial(self._open, run))

    def list_pieces(self, run: Context, epoch: int) -> Iterator[Piece]:
        session = self._session(run)
        for number in count():
            if (piece := session.piece(number)) is None:
                return
            yield piece

    def read(self, run: Context, spans: Sequence[Span], wanted: Wanted) -> Block:
        session = self._session(run)
        with self.memo.lock:
            entries = session.entries_for(run, [span.piece.origin for span in spans])
        parts: list[tuple[str, int, int]] = []
        for span, entry in zip(spans, entries, strict=True):
            note_count(self, span.piece, entry.rows)
            if entry.file and span.rows:
                start, stop = entry.first + span.start, entry.first + span.end
                if parts and parts[-1][::2] == (entry.file, start):
                    start = parts.pop()[1]
                parts.append((entry.file, start, stop))
        blocks = [session.folder.read(*part, wanted).to(run.device) for part in parts]
        return concat(run.device, blocks)

    def _open(self, run: Context) -> "_Reader":
        folder, pipeline = Folder(self.path), identity(self.upstream)
        if (reader := self._finished(folder, pipeline)) is not None:
            return reader
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = locked(self.path / LOCK, wait=run.world_size > 1)
        except TimeoutError:
            raise CacheBusyError(
                f"another loader is writing the cache in {self.path}; let it finish its pass, "
                "or use another path"
            ) from None
        except OSError as error:
            raise Error(f"the cache in {self.path} cannot be written: {error}") from error
        try:
            if (reader := self._finished(folder, pipeline)) is not None:
                lock.release()
                return reader
            writer = _Writer(folder, pipeline, lock, self.upstream, run)
            if run.world_size > 1:  # A rank reads only its share, and the others are waiting.
                writer.fill(run)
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
            changed = [text for key, text in _CHANGES.items() if manifest[0][key] != pipeline[key]]
            if not changed or self.on_stale == "replay":
                self._warn_of_joined_series(folder)
                return _Reader(folder, manifest[1])
        except DataError:
            if self.on_stale != "rebuild":
                raise
        if self.on_stale == "error":
            raise StateError(
                f"the cache in {self.path} is stale: {changed[0]} changed. Pass "
                "on_stale='rebuild' to fill it anew, or 'replay' to read it as it is"
            )
        return None

    def _warn_of_joined_series(self, folder: Folder) -> None:
        by_series = any(isinstance(step, Window) and step.rule.columns for step in self.walk())
        if folder.version == 1 and by_series and not self.memo.own:
            self.memo.own = "warned"
            warnings.warn(
                f"the cache in {self.path} was written by a release whose windows could join two "
                "series; delete that folder, and the next pass rebuilds it",
                stacklevel=2,
            )


class _Reader:
    def __init__(self, folder: Folder, entries: list[Entry]) -> None:
        self.folder, self.entries = folder, dict(enumerate(entries))
        for entry in entries:
            if entry.file:
                folder.map(entry.file)

    def piece(self, number: int) -> Piece | None:
        entry = self.entries.get(number)
        return entry and Piece(number, entry.nbytes, entry.rows, entry.group, entry.lap)

    def entries_for(self, run: Context, numbers: list[int]) -> list[Entry]:
        if not self.entries.keys() >= set(numbers):
            raise StateError(f"the cache in {self.folder.path} was replaced; open the dataset anew")
        return [self.entries[number] for number in numbers]

    def close(self) -> None:
        pass


class _Writer(_Reader):
    """Holds the lock until its pass ends, or until the next pass finds every piece written."""

    def __init__(
        self, folder: Folder, pipeline: dict[str, str], lock: Any, upstream: Step, run: Context
    ) -> None:
        super().__init__(folder, [])
        self.pipeline, self.lock, self.upstream = pipeline, lock, upstream
        folder.sweep()
        self.listing = Listing(_numbered(upstream.pieces(run, 0)))
        if upstream.traits.stable:
            list(self.listing)

    def piece(self, number: int) -> Piece | None:
        piece = self.listing.get(number)
        return piece and piece.wrapped(origin=number)

    def entries_for(self, run: Context, numbers: list[int]) -> list[Entry]:
        missing = [number for number in dict.fromkeys(numbers) if number not in self.entries]
        if missing:
            pieces = [piece for number in missing if (piece := self.listing.get(number))]
            sources = [Span(piece.origin) for piece in pieces]
            block = self.upstream.read(run, sources, None)
            file = self.folder.write(block) if block.rows else None
            firsts = edges_of(sources).tolist()
            for number, piece, source, first in zip(missing, pieces, sources, firsts, strict=False):
                plan: Any = piece.nbytes, piece.group, piece.lap
                self.entries[number] = Entry(file, first, source.rows, *plan)
                piece.rows, piece.origin = source.rows, None  # The origin may hold the rows.
            self.listing.get(
                max(missing) + 1
            )  # Finds the end, where an earlier pass did the listing.
        elif self._complete:
            self.close()
        return super().entries_for(run, numbers)

    @property
    def _complete(self) -> bool:
        return self.listing.complete and len(self.entries) == len(self.listing.items)

    def fill(self, run: Context) -> None:
        pieces = (piece.wrapped(origin=number) for number, piece in enumerate(self.listing))
        for spans in self.upstream.blocks(pieces):
            self.entries_for(run, [span.piece.origin for span in spans])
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


def _numbered(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Replace groups and laps by integers, which a manifest can hold."""
    groups = count()
    for lap, (_, in_lap) in enumerate(groupby(pieces, lambda piece: piece.lap)):
        for _, in_group in groupby(in_lap, lambda piece: piece.group):
            group = next(groups)
            yield from (piece.wrapped(group=group, lap=lap) for piece in in_group)
