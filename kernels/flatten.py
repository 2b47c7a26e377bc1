"""The host planner for taking items in turn from several open rows."""

from typing import Any

import numpy as np

from .kernel import on_host


@on_host
def open_rows(lengths: Any, free: Any) -> Any:
    """Return the turn at which each row is opened; turn ``t`` belongs to slot ``t % slots``.

    ``free`` holds the turn from which each slot is free, and is updated. As in tf.data's
    ``interleave``, a slot spends one turn on finding that its row has ended.
    """
    opened = np.empty(len(lengths), np.int64)
    for row, length in enumerate(lengths):
        slot = free.argmin()
        opened[row] = free[slot]
        free[slot] += (length + 1) * len(free)
    return opened
