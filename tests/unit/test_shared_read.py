from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from raywarden.platform.shared_read import SharedRead
from raywarden.sandbox.processes import wait_for


def test_those_who_ask_during_a_read_share_the_next_one():
    shared, reads, may_finish = SharedRead(), [], Event()

    def read(questions):
        reads.append(sorted(questions))
        assert may_finish.wait(30)
        return len(reads)

    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(shared.ask, "a", read)
        wait_for(lambda: reads, "the first read")
        later = [pool.submit(shared.ask, question, read) for question in "bcd"]
        wait_for(lambda: len(shared._questions) == 3, "the others to ask")
        may_finish.set()
    assert [each.result() for each in (first, *later)] == [1, 2, 2, 2]
    assert reads == [["a"], ["b", "c", "d"]]


def test_a_failed_read_is_no_answer_and_does_not_spoil_the_next():
    shared = SharedRead()
    with pytest.raises(ZeroDivisionError):
        shared.ask(0, lambda questions: 1 / questions[0])
    assert shared.ask(2, lambda questions: 1 / questions[0]) == 0.5
