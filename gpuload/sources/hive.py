"""Hive keys: columns whose values are in folder names."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..errors import DataError
from .discovery import Found

NULL_TEXTS = {None, "NULL"}  # DuckDB has spelt a null key so.

_INTEGER = re.compile(r"-?[0-9]{1,19}")


def key_types(found: Sequence[Found]) -> dict[str, pa.DataType]:
    values: dict[str, set[str | None]] = {}
    for each in found:
        for key, value in each.keys.items():
            values.setdefault(key, set()).add(value)
    return {key: pa.int64() if _integers(texts) else pa.string() for key, texts in values.items()}


def _integers(texts: set[str | None]) -> bool:
    numbers = texts - NULL_TEXTS
    values = {int(text) for text in numbers if text and _INTEGER.fullmatch(text)}
    # "007" and "7" are two names.
    return 0 < len(values) == len(numbers) and all(abs(value) < 2**63 for value in values)


def key_values(found: Sequence[Found], key: str, type: pa.DataType) -> pa.Array:
    """The key's value for each file."""
    texts = [each.keys.get(key) for each in found]
    if type != pa.string():
        texts = [None if text in NULL_TEXTS else text for text in texts]
    try:
        return _strings(texts).cast(type)
    except pa.ArrowException as error:
        raise DataError(
            f"column {key!r} is stored as {type}, but a folder such as {found[0].path}'s gives it "
            f"another kind of value ({error}); leave it out"
        ) from error


def _strings(texts: Sequence[str | None]) -> pa.Array:
    """``pa.array`` would import pandas, which takes longer than a small read."""
    encoded = [(text or "").encode() for text in texts]
    valid = np.packbits([text is not None for text in texts], bitorder="little")
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [pa.py_buffer(part) for part in (valid, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)
