"""How far a prefetcher runs ahead of its consumer."""

from queue import Empty, SimpleQueue

import pytest

from gpuload.runtime.prefetch import Prefetcher, wait_for_room
from gpuload.threads import Cores

PATIENCE = 30  # Seconds. Only a failing test waits so long.


class Source:
    """Numbers, each of which is its own weight."""

    def __init__(self, *items):
        self.items, self.made = items, SimpleQueue()

    def ahead(self, items=None, **options):
        ahead = Prefetcher(items or self.each(), 2, Cores(1), "test", int, **options)
        ahead.start()
        return ahead

    def each(self):
        for item in self.items:
            self.made.put(item)
            yield item

    def comes(self, *expected):
        assert tuple(self.made.get(timeout=PATIENCE) for _ in expected) == expected
        with pytest.raises(Empty):
            self.made.get(timeout=0.02)


def test_items_count_against_the_depth_by_their_weight():
    source = Source(1, 0, 2, 0, 1, 1, 1)
    ahead = source.ahead()
    source.comes(1, 0, 2)
    assert (next(ahead), next(ahead)) == (1, 0)
    source.comes()
    assert next(ahead) == 2
    source.comes(0, 1, 1)
    assert list(ahead) == [0, 1, 1, 1]


def test_a_source_may_do_the_work_that_needs_no_room_early():
    def items():
        for _ in range(3):
            source.made.put("planned")
            wait_for_room()
            source.made.put("filled")
            yield 2

    source = Source()
    ahead = source.ahead(items(), begins_early=True)
    source.comes("planned", "filled", "planned")
    assert next(ahead) == 2
    source.comes("filled", "planned")
    assert list(ahead) == [2, 2]
