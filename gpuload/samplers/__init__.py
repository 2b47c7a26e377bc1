"""gluon-nlp's samplers, for a torch ``DataLoader`` or any loop that fetches samples by index.

Lengths are a list, or a NumPy or CuPy array, of ints or of equally long tuples. A shuffled sampler
gives a new order in every pass; ``set_epoch`` chooses the next one.
"""

from .bounded_budget import BoundedBudgetSampler
from .fixed_bucket import FixedBucketSampler
from .parts import ShardedIterator, SplitSampler
from .schemes import BucketScheme, ConstWidthBucket, ExpWidthBucket, LinearWidthBucket
from .sorting import SortedBucketSampler, SortedSampler

__all__ = [
    "BoundedBudgetSampler",
    "BucketScheme",
    "ConstWidthBucket",
    "ExpWidthBucket",
    "FixedBucketSampler",
    "LinearWidthBucket",
    "ShardedIterator",
    "SortedBucketSampler",
    "SortedSampler",
    "SplitSampler",
]
