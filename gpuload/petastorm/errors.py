"""The errors that petastorm scripts catch as ``RuntimeError``."""

from ..errors import DataError


class NoDataAvailableError(DataError, RuntimeError):
    """There are more shards than row groups.

    Examples:
        >>> import pandas as pd
        >>> from gpuload.petastorm import make_batch_reader
        >>> pd.DataFrame({"x": [1, 2]}).to_parquet("points.parquet")
        >>> make_batch_reader("points.parquet", cur_shard=0, shard_count=2)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        gpuload.petastorm.errors.NoDataAvailableError: ...
    """


class PetastormMetadataError(DataError, RuntimeError):
    """The dataset has no petastorm schema, or one that is not safe to read.

    Examples:
        >>> import pandas as pd
        >>> from gpuload.petastorm import make_reader
        >>> pd.DataFrame({"x": [1, 2]}).to_parquet("plain.parquet")
        >>> make_reader("plain.parquet")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        gpuload.petastorm.errors.PetastormMetadataError: ...
    """
