"""When a ping is followed by a sweep, on a clock that only sweeps and rests move."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest

from raywarden.sweep.rests import Rests


@pytest.mark.parametrize(
    ("durations", "starts"),
    [
        pytest.param([1, 1, 1, 1], [0, 1, 6, 11], id="a flood takes a fifth of the time"),
        pytest.param([3, 0.5, 0.5], [0, 3, 5.5], id="a slow first sweep earns no rest"),
        pytest.param([0.5, 0.5, 4, 0.5], [0, 0.5, 3, 7], id="nor does a slow one later"),
        pytest.param([4, 4, 4], [0, 4, 14], id="a rest ends before the next ping is due"),
    ],
)
def test_every_ping_gets_its_sweep_after_a_rest(durations, starts):
    passed, began = [], []

    def sweep():
        began.append(sum(passed))
        passed.append(durations[len(began) - 1])

    rests = Rests(lambda: sum(passed), passed.append)
    for _ in durations:
        rests.ping(sweep)
    assert began == starts


def test_all_pings_during_a_sweep_share_one_more_and_hold_one_thread():
    has_begun, may_end, sweeps = threading.Event(), threading.Event(), []

    def sweep():
        has_begun.set()
        sweeps.append(may_end.wait(30))

    rests = Rests()
    with ThreadPoolExecutor(3) as pool:
        pool.submit(rests.ping, sweep)
        assert has_begun.wait(30)
        pings = [pool.submit(rests.ping, sweep) for _ in range(20)]
        list(islice(as_completed(pings, 30), 19))
        may_end.set()
    assert sweeps == [True, True]


def test_a_sweep_that_fails_keeps_out_no_later_one():
    rests = Rests()
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            rests.ping(lambda: 1 / 0)
