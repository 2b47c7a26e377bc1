"""``parallel`` maps in order, on the cores that its loader has free."""

import random
import threading
import weakref
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from gpuload import threads


def meeting(count):
    """Work that ends only if so many threads do it at once."""
    barrier = threading.Barrier(count, timeout=30)
    return lambda _: barrier.wait()


@pytest.mark.parametrize("seed", range(10))
def test_nested_maps_keep_their_order_and_give_every_core_back(seed):
    draw = random.Random(seed)
    cores = threads.Cores(draw.randint(1, 6))
    lists = [[draw.random() for _ in range(draw.randint(0, 9))] for _ in range(draw.randint(1, 9))]
    with threads.allowed(cores.count, cores=cores):
        found = threads.parallel(lambda items: threads.parallel(str, items), lists)
    assert found == [[str(item) for item in items] for items in lists]
    assert cores.free == cores.count - 1


def test_the_gil_is_passed_on_once_in_a_turn(monkeypatch):
    cores, now, sleeps = threads.Cores(2), [0], []
    clock = SimpleNamespace(perf_counter=lambda: now[0], sleep=lambda _: sleeps.append(now[0]))
    monkeypatch.setattr(threads, "time", clock)
    for now[0] in 1, 1, 1.001, 1.002, 1.003, 2:
        cores.pass_gil()
    assert sleeps == [1, 1.002, 2]


@pytest.mark.parametrize("seconds, busy, helpers", [(1, 0, 3), (1, 2, 1), (1, 5, 0), (1e-6, 0, 0)])
def test_native_work_borrows_the_free_cores_that_it_is_worth(seconds, busy, helpers):
    def work(count, argument):
        seen.append((count, argument, cores.free))
        raise KeyError

    cores, seen = threads.Cores(4), []
    cores.take(busy)
    with threads.allowed(4, cores=cores), pytest.raises(KeyError):
        threads.with_free_cores(seconds, work, "jobs")
    assert seen == [(helpers, "jobs", 3 - busy - helpers)] and cores.free == 3 - busy


def test_the_earliest_items_error_is_raised():
    meet = meeting(3)

    def fail(item):
        meet(item)
        raise ValueError(item)

    with threads.allowed(3), pytest.raises(ValueError, match="0"):
        threads.parallel(fail, range(3))


def test_with_no_core_free_the_caller_does_it_all_and_nothing_is_kept():
    cores, item = threads.Cores(2), {0}
    cores.take()
    with threads.allowed(2, cores=cores):
        found = threads.parallel(lambda item: (threading.current_thread(), item), [item] * 5)
    assert found == [(threading.current_thread(), item)] * 5
    kept = weakref.ref(item)
    del item, found
    assert kept() is None


def test_a_helper_joins_when_another_thread_begins_to_wait():
    cores, meet, answers = threads.Cores(2), meeting(2), SimpleQueue()
    other = threading.Thread(target=cores.get, args=[answers], daemon=True)
    cores.take()

    def work(item):
        if item == 0:
            other.start()
        return meet(item)

    with threads.allowed(2, cores=cores):
        assert sorted(threads.parallel(work, range(2))) == [0, 1]
    answers.put(None)
    other.join()


def test_a_helper_makes_room_after_its_item():
    cores, meet, has_left = threads.Cores(2), meeting(2), threading.Event()
    caller, give = threading.current_thread(), cores.give
    cores.give = lambda: (give(), has_left.set())

    def work(item):
        if item < 2:
            meet(item)
            if threading.current_thread() is caller:
                assert has_left.wait(30)
            else:
                cores.take()  # As another stage does when it wakes.
        return threading.current_thread()

    with threads.allowed(2, cores=cores):
        assert threads.parallel(work, range(9))[2:] == [caller] * 7


def test_threads_that_are_asked_for_need_no_core():
    with threads.allowed(1, cores=threads.Cores(1)):
        assert sorted(threads.parallel(meeting(4), range(4), 4)) == [0, 1, 2, 3]
