"""Hugging Face's class labels: integers whose names are in each file's footer."""

import json
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from .footers import File

_FEATURES = b"huggingface"


def warn_of_differences(files: Sequence[File], columns: Collection[str]) -> None:
    """Warn where a number names two classes. A file may know fewer classes than another."""
    notes = {(file.metadata.metadata or {}).get(_FEATURES): file for file in reversed(files)}
    known: dict[str, tuple[list[str], File]] = {}
    differing: dict[str, str] = {}
    for note, file in reversed(notes.items()):
        for column, names in _class_names(note):
            others, other = known.setdefault(column, (names, file))
            for number, (a, b) in enumerate(zip(others, names, strict=False)):
                if a != b and column in columns and column not in differing:
                    differing[column] = f"{number} is {a!r} in {other.path}, {b!r} in {file.path}"
            if len(names) > len(others):
                known[column] = names, file
    for column, difference in differing.items():
        warnings.warn(
            f"the class labels of {column!r} differ between files: {difference}. The numbers are "
            "read as they are stored. Give the files one numbering with datasets' "
            "align_labels_with_mapping, or leave the column out",
            stacklevel=4,
        )


def _class_names(note: bytes | None) -> list[tuple[str, list[str]]]:
    try:
        features = json.loads(note or b"")["info"]["features"].items()
        return [found for name, feature in features for found in _labels(name, feature)]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []  # The note is no part of the data, so one of another form says nothing.


def _labels(name: str, feature: Any) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):
        yield from _labels(name, feature[0])
    elif not isinstance(feature.get("_type"), str):
        for key, child in feature.items():
            yield from _labels(f"{name}.{key}", child)
    elif feature["_type"] == "ClassLabel":
        yield name, list(feature.get("names") or ())
    elif "feature" in feature:
        yield from _labels(name, feature["feature"])
