"""The reasons not to purge, and their order."""

import pytest

from raywarden.cleanup.decide import checks
from raywarden.cleanup.decide.step import next_step
from raywarden.cleanup.model import steps
from raywarden.cleanup.model.claim_parts import Obstacle
from raywarden.cleanup.model.sharers import Need
from raywarden.platform.redis.errors import InUse
from tests.support.situations import (
    BY_JOB,
    FOUND,
    HELD,
    OURS,
    RETAIN,
    RETAINED,
    STRANGER,
    UNREAD,
    UNSEEN,
    needed,
    pinned,
)
from tests.support.snapshots import ASKED, NOW, head, snapshot

YES, UNKNOWN = True, False
OBJECTIONS = [
    (snapshot(facts=FOUND), (checks.live_cluster, YES)),
    (snapshot(1, annotations=RETAIN, facts=FOUND), (checks.retained_state, YES)),
    (snapshot(is_gone=True, claim=RETAINED, facts=FOUND), (checks.retained_state, YES)),
    (snapshot(is_gone=True, claim=UNSEEN | {"attached": False}), (checks.no_last_word, YES)),
    (snapshot(1, pods=(head(),), facts=FOUND), (checks.own_head, YES)),
    (snapshot(is_gone=True, pods=(head(owner=""),), facts=FOUND), (checks.own_head, YES)),
    *((snapshot(1, facts=needed(need)), (checks.sharer, YES)) for need in Need),
    (snapshot(1), (checks.sharer, UNKNOWN)),
    (snapshot(1, facts=ASKED | {"is_confirmed": False}), (checks.sharer, UNKNOWN)),
    (snapshot(1, claim={"unswitched": True}, facts=ASKED), (checks.unswitched, UNKNOWN)),
    (snapshot(1, claim=HELD, facts=FOUND), (checks.possible_restore, YES)),
    (snapshot(1, claim=HELD | {"purge_asked": True}, facts=FOUND), None),
    (pinned(OURS, STRANGER), (checks.stranger, YES)),
    (snapshot(1, facts=ASKED), (checks.stranger, UNKNOWN)),
    (snapshot(1, facts=UNREAD), (checks.stranger, UNKNOWN)),
    (pinned(), (checks.writer, UNKNOWN)),
    (pinned(OURS), None),
    (snapshot(1, facts=ASKED | {"failure": InUse()}), (checks.writer, YES)),
    (snapshot(300, facts=FOUND), (checks.writer, UNKNOWN)),
    (snapshot(1, facts=FOUND | {"asked_at": NOW + 5}), (checks.writer, UNKNOWN)),
    (snapshot(1, facts=FOUND), None),
    (snapshot(is_gone=True, facts=ASKED | {"keys": 0}), None),
]


@pytest.mark.parametrize(("known", "expected"), OBJECTIONS)
def test_the_first_objection(known, expected):
    assert checks.first_objection(known, known.claims[0], NOW) == expected


def test_the_table_has_every_check():
    assert {expected[0] for _, expected in OBJECTIONS if expected} == {*checks.CHECKS}


@pytest.mark.parametrize("answer", [True, None])
@pytest.mark.parametrize(("annotations", "facts"), [({}, FOUND), (BY_JOB, ASKED)])
def test_a_check_that_the_decision_does_not_know_keeps_the_keys(
    monkeypatch, answer, annotations, facts
):
    monkeypatch.setattr(checks, "CHECKS", [*checks.CHECKS, lambda *_: answer])
    step = next_step(snapshot(1, annotations=annotations, facts=facts), NOW)
    assert (type(step), step.claim.status.obstacle) == (steps.StayOwed, Obstacle.UNKNOWN)
