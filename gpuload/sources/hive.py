"""Hive keys: columns whose values are in folder names."""

import re
from collections.abc import Sequence

import pyarrow as pa

from ..errors import DataError
from .discovery import Found

_INTEGER = re.compile(r"-?[0-9]{1,19}")


def key_types(found: Sequence[Found]) -> dict[str, pa.DataType]:
    values: dict[str, set[str | None]] = {}
    for each in found:
        for key, value in each.keys.items():
            values.setdefault(key, set()).add(value)
    return {key: pa.int64() if _integers(texts) else pa.string() for key, texts in values.items()}


def _integers(texts: set[str | None]) -> bool:
    numbers = texts - {None, "NULL"}  # DuckDB has spelt a null key so.
    return bool(numbers) and all(
        text and _INTEGER.fullmatch(text) and abs(int(text)) < 2**63 for text in numbers
    )


def key_values(found: Sequence[Found], key: str, type: pa.DataType) -> pa.Array:
    """The key's value for each file."""
    texts = [each.keys.get(key) for each in found]
    if type != pa.string():
        texts = [None if text == "NULL" else text for text in texts]
    try:
        return pa.array(texts, pa.string()).cast(type)
    except pa.ArrowException as error:
        raise DataError(
            f"column {key!r} is stored as {type}, but the folder of {found[0].path} gives it "
            f"another kind of value ({error}); leave it out"
        ) from error
