"""The one rule by which threads and Jobs are shared out."""

import pytest

from raywarden.platform.redis.errors import Busy
from raywarden.platform.redis.visits import Visits
from raywarden.platform.shares import JOBS, THREADS, Work, crowd


def many(count, server="a", namespace="x", is_late=False):
    """A name that is None is another for each."""
    return [Work(server or f"s{n}", namespace or f"n{n}", is_late) for n in range(count)]


@pytest.mark.parametrize(
    ("share", "running", "wanted", "whose"),
    [
        (THREADS, many(7), Work("a", "x", False), None),
        (THREADS, many(8), Work("a", "y", False), "that Redis"),
        (THREADS, many(8), Work("b", "x", False), None),
        (THREADS, many(8, is_late=True), Work("a", "y", False), None),
        (THREADS, many(8, is_late=True), Work("a", "y", True), "that Redis"),
        (THREADS, many(16, server=None), Work("b", "x", False), "namespace x"),
        (THREADS, many(16, server=None), Work("b", "y", False), None),
        (THREADS, many(18, None, None), Work("b", "y", True), "raywarden"),
        (THREADS, many(18, None, None), Work("s1", "y", False), "raywarden"),
        (THREADS, many(25, None, None), Work("b", "y", False), None),
        (THREADS, many(26, None, None), Work("b", "y", False), "raywarden"),
        (JOBS, many(10), Work("a", "x", False), "namespace x"),
        (JOBS, many(19, namespace=None), Work("a", "y", False), None),
        (JOBS, many(20, namespace=None), Work("a", "y", False), "that Redis"),
        (JOBS, many(1, is_late=True), Work("a", "y", True), "that Redis"),
    ],
)
def test_who_is_in_the_way(share, running, wanted, whose):
    found = crowd(share, running, wanted)
    assert (found and found.cause.partition(" already")[0]) == whose


def test_a_visit_that_sleeps_gives_its_place_to_a_deletion(monkeypatch):
    monkeypatch.setattr("raywarden.platform.shares.THREADS", THREADS._replace(timely=1, late=1))
    visits, timely = Visits(), Work("a", "x", False)
    with visits.place(timely) as first:
        with pytest.raises(Busy), visits.place(timely):
            pass
        visits.linger(first)
        with visits.place(timely) as second, pytest.raises(Busy):
            visits.linger(second)
    assert (visits.has_queue("a"), visits.has_queue("b")) == (True, False)
