import queue
import threading

from raywarden.platform.work_queue import WorkQueue


class Gate:
    """Work that says when it has begun, and ends when it is let through."""

    def __init__(self):
        self.begun, self.open = queue.Queue(), threading.Event()

    def __call__(self, item):
        self.begun.put(item)
        return self.open.wait(30)

    def rest(self, work):
        self.open.set()
        assert work.wait_until_empty(30)
        return list(self.begun.queue)


def blocked(**how):
    gate = Gate()
    work = WorkQueue(gate, **{"threads": 1, "most": 10} | how)
    work.put("first", "first")
    gate.begun.get(timeout=30)
    return gate, work


def test_a_key_keeps_its_place_and_its_newest_item():
    gate, work = blocked()
    for key, version in (("a", 1), ("b", 1), ("a", 3), ("a", 2)):
        assert work.put(key, f"{key}{version}", version=version)
    assert gate.rest(work) == ["a3", "b1"]


def test_it_is_bounded_in_count_and_in_bytes():
    gate, work = blocked(most=3, most_bytes=100)
    puts = (("a", 60), ("b", 60), ("a", 100), ("c", 0), ("d", 0))
    assert [work.put(key, key, size=size) for key, size in puts] == [True, False, True, True, False]
    assert gate.rest(work) == ["a", "c"]
    assert work.put("b", "b", size=100)


def test_in_order_a_key_waits_for_itself_and_holds_up_no_other():
    gate, work = blocked(threads=3, in_order=True)
    work.put("first", "again")
    work.put("other", "other")
    assert gate.begun.get(timeout=30) == "other"
    assert gate.rest(work) == ["again"]


def test_otherwise_news_reaches_work_that_is_under_way():
    gate, work = blocked(threads=2)
    work.put("first", "again")
    assert gate.begun.get(timeout=30) == "again"
    gate.rest(work)


def test_a_failure_is_tried_again_and_then_given_up():
    tries, lost = [], []

    def fail(item):
        tries.append(item)
        raise RuntimeError

    work = WorkQueue(fail, threads=2, most=5, most_bytes=1, pauses=(0, 0.01), give_up=lost.append)
    work.put("a", "a", size=1)
    assert work.wait_until_empty(30)
    assert (tries, lost, work.put("b", "b", size=1)) == (["a"] * 3, ["a"], True)
    work.close(30)


def test_hurry_does_not_wait_out_a_pause():
    tried = threading.Event()
    work = WorkQueue(lambda _: tried.set(), threads=1, most=5, pauses=(3600,))
    work.put("a", "a")
    assert tried.wait(30)
    work.hurry()
    assert work.wait_until_empty(30)
