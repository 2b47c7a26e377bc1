"""One schema for many files."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from ..errors import DataError
from ..schema import Field, Schema, promote
from .footers import File
from .layout import Layout

_UNNAMED_INDEX = "__index_level_", "__null_dask_index__"


class Catalog:
    """The columns that some files have between them. Only those asked for have to agree."""

    def __init__(self, files: Sequence[File], keys: Mapping[str, pa.DataType]) -> None:
        self._keys = keys
        # Writers guess at the types of a file without rows, so it has a say only on its own.
        with_rows = [file for file in files if file.metadata.num_rows or any(file.row_counts())]
        first_with: dict[Layout, File] = {}
        for file in with_rows or files:
            first_with.setdefault(file.layout, file)
        self._models = list(first_with.values())
        stored = (name for file in self._models for name in file.layout.leaves)
        self.names = list(dict.fromkeys([*stored, *keys]))

    @property
    def defaults(self) -> list[str]:
        """Every column but the unnamed index of a pandas or Dask frame."""
        return [name for name in self.names if not name.startswith(_UNNAMED_INDEX)]

    def schema(self, names: Iterable[str]) -> Schema:
        return Schema({name: self._field(name) for name in names})

    def _field(self, name: str) -> Field:
        having = [file for file in self._models if name in file.layout.leaves]
        if not having:
            return Field(self._keys[name])
        if len(having) < len(self._models) and name not in self._keys:
            lacking = next(file for file in self._models if name not in file.layout.leaves)
            raise DataError(
                f"column {name!r} is in {having[0].path} but not in {lacking.path}; "
                "pass columns= to read those that all files have"
            )
        common, model = having[0].layout.leaves[name].field, having[0]
        for file in having:
            field = file.layout.leaves[name].field
            file.layout.check(name, file.path)
            if (promoted := promote(common, field)) is None:
                raise DataError(
                    f"column {name!r} is {model.layout.leaves[name].field} in {model.path} but "
                    f"{field} in {file.path}; leave it out, or rewrite one of the files"
                )
            common, model = promoted, model if promoted == common else file
        return common
