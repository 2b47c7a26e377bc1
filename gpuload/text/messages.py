"""The dotted columns of a list of structs, as the dicts that a chat template takes."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from ..columns.column import Column, as_lists
from ..columns.rows import to_objects
from ..columns.structs import Member
from ..devices import CPU
from ..errors import DataError
from .turns import Chat


def to_chats(name: str, columns: Mapping[str, Column]) -> list[Chat]:
    """Convert the compact host columns under ``name``. Null fields are left out."""
    members = {key: Member.of(key, column.field) for key, column in columns.items()}

    def values(name: str, columns: Mapping[str, Column], axes: int) -> list[Any]:
        """The value of ``name`` in each row, for columns that lie within ``axes`` lists."""
        if name in columns:
            return to_objects(name, columns[name])
        if axes and any(members[key].outer_axes[name.count(".")] <= axes for key in columns):
            fields: dict[str, dict[str, Column]] = {}
            for key, column in columns.items():
                fields.setdefault(key[len(name) + 1 :].split(".")[0], {})[key] = column
            return _structs({f: values(f"{name}.{f}", each, axes) for f, each in fields.items()})
        first, *others = lists = [as_lists(CPU, column) for column in columns.values()]
        if not all(np.array_equal(first.lengths, other.lengths) for other in others):
            raise DataError(f"the fields of {name!r} differ in length within a row")
        items = values(name, dict(zip(columns, (c.items for c in lists), strict=True)), axes + 1)
        rows: list[Any] = [items[a:b] for a, b in pairwise([0, *np.cumsum(first.lengths).tolist()])]
        for row in () if first.valid is None else np.flatnonzero(~first.valid):
            rows[row] = None
        return rows

    return [[message or {} for message in chat or ()] for chat in values(name, columns, 0)]


def _structs(fields: Mapping[str, list[Any]]) -> list[dict[str, Any] | None]:
    return [
        {field: value for field, value in zip(fields, row, strict=True) if value is not None}
        or None
        for row in zip(*fields.values(), strict=True)
    ]
