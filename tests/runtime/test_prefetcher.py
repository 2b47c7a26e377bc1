"""How far a prefetcher runs ahead of its consumer."""

from queue import Empty, SimpleQueue

import pytest

from gpuload.runtime.prefetch import Prefetcher
from gpuload.threads import Cores

PATIENCE = 30  # Seconds. Only a failing test waits so long.


def test_markers_do_not_count_against_the_depth():
    marker, made = object(), SimpleQueue()
    items = [0, marker, 1, marker, 2, 3]

    def source():
        for item in items:
            made.put(item)
            yield item

    def comes(expected):
        assert [made.get(timeout=PATIENCE) for _ in expected] == expected
        with pytest.raises(Empty):
            made.get(timeout=0.02)

    ahead = Prefetcher(source(), 2, Cores(1), "test", lambda item: int(item is not marker))
    ahead.start()
    comes([0, marker, 1])
    assert next(ahead) == 0
    comes([marker, 2])
    assert next(ahead) is marker
    comes([])
    assert list(ahead) == items[2:]
