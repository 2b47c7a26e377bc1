"""petastorm's schemas."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple


class UnischemaField(NamedTuple):
    """A field's type and codec. ``None`` in its shape is a length that varies."""

    name: str
    numpy_dtype: Any
    shape: tuple[int | None, ...]
    codec: Any = None
    nullable: bool = False


class Unischema:
    """Fields by name: in the mapping ``fields``, and as attributes.

    >>> import numpy as np
    >>> schema = Unischema("Points", [UnischemaField(axis, np.float32, ()) for axis in "xyz"])
    >>> list(schema.create_schema_view([schema.z, "x.*"]).fields)
    ['x', 'z']
    """

    def __init__(self, name: str, fields: Iterable[UnischemaField]) -> None:
        self._name, self.fields = name, {field.name: field for field in fields}

    def __getattr__(self, name: str) -> UnischemaField:
        try:
            return vars(self)["fields"][name]
        except KeyError:
            raise AttributeError(f"the schema has no field {name!r}") from None

    def create_schema_view(self, fields: Iterable[UnischemaField | str]) -> "Unischema":
        """Keep these fields, and those whose whole name one of these regexes matches."""
        given = [fields] if isinstance(fields, str | UnischemaField) else list(fields)
        for field in given:
            if isinstance(field, UnischemaField) and field.name not in self.fields:
                raise ValueError(f"there is no field {field.name!r} among {list(self.fields)}")
        chosen = filter(name_pattern(given).fullmatch, self.fields)
        return Unischema(self._name, (self.fields[name] for name in chosen))

    def __repr__(self) -> str:
        fields = "".join(f"    {field},\n" for field in self.fields.values())
        return f"Unischema({self._name!r}, [\n{fields}])"


def name_pattern(fields: Iterable[UnischemaField | str]) -> re.Pattern[str]:
    """One pattern for the names that these fields and regexes choose."""
    choices = []
    for field in [fields] if isinstance(fields, str | UnischemaField) else fields:
        if not isinstance(field, str | UnischemaField):
            raise ValueError(f"a field is chosen by UnischemaField or regex, not by {field!r}")
        choices.append(field if isinstance(field, str) else re.escape(field.name))
    return re.compile("|".join(choices))
