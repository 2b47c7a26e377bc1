"""Real text that every machine has: the source of Python's own library."""

import os
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LONGEST = 1024
_NOT_THE_LIBRARY = {"dist-packages", "site-packages", "test", "tests"}


def paragraphs() -> pa.Table:
    """A row for each run of lines between blank ones. Its first bytes are its ``tokens``."""
    root = Path(sysconfig.get_path("stdlib"))
    found = [
        (path.relative_to(root).as_posix(), text[:LONGEST])
        for path in _sources(root)
        for text in re.split(rb"\n\s*\n", path.read_bytes())
        if text.strip()
    ]
    if not found:
        raise FileNotFoundError(f"this Python keeps no source files in {root}")
    files, texts = zip(*found, strict=True)
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    tokens = pa.ListArray.from_arrays(offsets, np.frombuffer(b"".join(texts), np.uint8))
    return pa.table({"id": np.arange(len(texts)), "file": files, "tokens": tokens})


def _sources(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - _NOT_THE_LIBRARY)
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def write(table: pa.Table, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "python-library.parquet"
    pq.write_table(table, path, row_group_size=8192)
    return path
