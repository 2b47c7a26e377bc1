"""gpuload's exceptions, and the argument checks that several modules share."""

import operator
from collections.abc import Collection
from typing import Any


class Error(Exception):
    """The base of every error that is not about an argument."""


class DataError(Error):
    """The data is damaged, or cannot be what the pipeline asks of it."""


class RowError(DataError):
    """One row of a block is at fault. Whoever knows where that row came from says so."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def __str__(self) -> str:
        return self.problem


class StateError(Error):
    """A saved state or a cache does not belong to this pipeline."""


class DeviceError(Error):
    """The device is missing, unusable or out of memory."""


class CacheBusyError(Error):
    """Another loader is writing this cache."""


def whole(name: str, value: Any, least: int | None = 1) -> int:
    """Return ``value`` as an int, if it is a whole number of at least ``least``."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def function(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} needs a function, not {value!r}")
    return value
