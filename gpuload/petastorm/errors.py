"""The errors that petastorm scripts catch as ``RuntimeError``."""

from ..errors import DataError


class NoDataAvailableError(DataError, RuntimeError):
    """There are more shards than row groups."""


class PetastormMetadataError(DataError, RuntimeError):
    """The dataset has no petastorm schema, or one that is not safe to read."""
