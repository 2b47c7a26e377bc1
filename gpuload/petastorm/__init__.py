"""petastorm's readers and PyTorch loaders, on gpuload's Parquet reader. It needs no Spark.

A script moves over by importing from ``gpuload.petastorm`` in place of ``petastorm``. Rows are
decoded on the host, one at a time; ``gpuload.read_parquet`` is the fast way to plain Parquet.
"""

from .errors import NoDataAvailableError
from .pytorch import BatchedDataLoader, DataLoader, decimal_friendly_collate
from .reader import make_batch_reader, make_reader
from .transform import TransformSpec

__all__ = [
    "BatchedDataLoader",
    "DataLoader",
    "NoDataAvailableError",
    "TransformSpec",
    "decimal_friendly_collate",
    "make_batch_reader",
    "make_reader",
]
