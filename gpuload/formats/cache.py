"""The format of a cache on disk: Arrow IPC files, and a manifest whose arrival publishes them."""

import json
import re
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..columns import arrow
from ..columns.block import Block
from ..columns.column import Column, Values
from ..columns.gather import compact
from ..devices import CPU
from ..errors import DataError, Error, StateError
from ..schema import Field
from .files import publish

VERSION = 2
MANIFEST = "gpuload-manifest.json"
LOCK = "gpuload.lock"
_OURS = re.compile(r"gpuload-[0-9a-f]{32}\.arrow(\.draft)?")


class Entry(NamedTuple):
    """A fragment: where its rows are, and how it was planned, so that blocks stay as they were."""

    file: str | None  # None if it has no rows.
    first: int
    rows: int
    nbytes: int
    group: int
    turn: int


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.version = path, VERSION
        self._mapped: dict[str, pa.RecordBatch] = {}

    def manifest(self) -> tuple[dict[str, str], list[Entry]] | None:
        """The identity of the pipeline that filled the folder, and its fragments."""
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            if manifest["version"] not in range(1, VERSION + 1):
                raise StateError(
                    f"the cache in {self.path} has format {manifest['version']}, and this gpuload "
                    f"reads up to {VERSION}; upgrade gpuload, or use another path"
                )
            self.version = manifest["version"]
            return manifest["pipeline"], [Entry(*entry) for entry in manifest["pieces"]]
        except FileNotFoundError:
            return None
        except NotADirectoryError:
            raise ValueError(f"cache needs a folder, and {self.path} is a file") from None
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(MANIFEST, error) from error

    def publish(self, pipeline: dict[str, str], entries: list[Entry]) -> None:
        text = json.dumps({"version": VERSION, "pipeline": pipeline, "pieces": entries})
        self._write(MANIFEST, lambda file: file.write(text.encode()))

    def sweep(self) -> None:
        """Delete the files that gpuload wrote and no manifest names. Hold the lock to do this."""
        try:
            kept = {entry.file for entry in (self.manifest() or ({}, []))[1]}
        except DataError:
            return
        for path in self.path.iterdir():
            if _OURS.fullmatch(path.name) and path.name not in kept:
                path.unlink(missing_ok=True)

    def write(self, block: Block) -> str:
        columns = block.to(CPU).columns()
        arrays = {name: arrow.to_arrow(_storable(column)) for name, column in columns.items()}
        shapes = json.dumps({name: field.shape for name, field in block.schema.items()})
        batch = pa.record_batch(arrays, metadata={"gpuload.shapes": shapes})

        def write(file: Any) -> None:
            with pa.ipc.new_file(file, batch.schema) as writer:
                writer.write_batch(batch)

        name = f"gpuload-{uuid.uuid4().hex}.arrow"
        self._write(name, write)
        return name

    def _write(self, name: str, write: Any) -> None:
        try:
            publish(self.path / name, write)
        except OSError as error:
            raise Error(
                f"the cache in {self.path} cannot be written ({error}); free some space, or use "
                "another path"
            ) from error

    def map(self, name: str) -> pa.RecordBatch:
        """Once mapped, a file stays readable even if a rebuild deletes it."""
        if name not in self._mapped:
            try:
                with pa.memory_map(str(self.path / name)) as file:
                    batch = pa.ipc.open_file(file).get_batch(0)
                batch.validate()
            except (OSError, pa.ArrowException) as error:
                raise self._damaged(name, error) from error
            self._mapped[name] = batch
        return self._mapped[name]

    def read(self, name: str, start: int, stop: int, wanted: frozenset[str] | None) -> Block:
        batch = self.map(name)
        shapes = json.loads(batch.schema.metadata[b"gpuload.shapes"])
        names = [column for column in shapes if wanted is None or column in wanted]
        table = pa.table(batch.slice(start, stop - start).select(names))
        block = Block.from_arrow(table, str(self.path / name))
        return block.conformed(
            {n: Field(f.type, tuple(shapes[n])) for n, f in block.schema.items()}
        )

    def _damaged(self, name: str, error: Exception) -> DataError:
        return DataError(
            f"the cache file {self.path / name} is damaged or missing ({error}); "
            "pass on_stale='rebuild', or delete the folder"
        )


def _storable(column: Column) -> Column:
    """Overlapping windows become Arrow list views, which take no more room than the rows."""
    if isinstance(column, Values):
        return column
    if column.is_bytes or column.step != 1 or column.lengths.sum() <= len(column.items):
        return compact(CPU, column)
    return replace(column, items=_storable(column.items))
