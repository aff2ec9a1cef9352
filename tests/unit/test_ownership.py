"""Whose state it is, by the rows of Ray's NODE table."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raywarden.ray.nodes import decode_head
from raywarden.ray.ownership import HeadRecord, KnownHead, NodeTable, OwnHeads, Verdict, any_head_of
from raywarden.sandbox.standins.operator import node_row
from tests.support.snapshots import row, table

ENDED = 1000
OWN = OwnHeads((any_head_of("ray"), KnownHead("ray-head-a", "10.0.0.1")), ENDED, began_at=400)
OURS = row("ray-head-a", 500)

TABLE = {
    "only ours": ([OURS, row("ray-head-a", 600)], Verdict.OURS),
    "ours, by a fast clock": ([row("ray-head-a", 5000)], Verdict.OURS),
    "ours, on an operator that sets no instance": (
        [HeadRecord("", "ray-head-a", "10.0.0.1", 500)],
        Verdict.OURS,
    ),
    "ours on the host's network": ([HeadRecord("", "node-1", "10.0.0.1", 500)], Verdict.UNSURE),
    "a namesake before ours began": ([row("ray-head-b", 100, "10.9.9.9")], Verdict.NOT_OURS),
    "no head at all": ([], Verdict.UNSURE),
    "a predecessor": ([row("old-head-b", 100), OURS], Verdict.UNSURE),
    "a predecessor, and none of ours": ([row("old-head-b", 100)], Verdict.NOT_OURS),
    "one of ours that was not seen": ([OURS, row("ray-head-b", 900, "10.0.0.2")], Verdict.UNSURE),
    "a successor": ([OURS, row("new-head-b", 2000)], Verdict.TAKEN_OVER),
    "a successor, and none of ours": ([row("new-head-b", 2000)], Verdict.TAKEN_OVER),
    "a stranger while ours still ran": ([OURS, row("laptop", 700)], Verdict.TAKEN_OVER),
    "and then ours again": ([OURS, row("laptop", 700), row("ray-head-a", 800)], Verdict.UNSURE),
    "the same manifest elsewhere": (
        [OURS, row("ray-head-a", 2000, "10.9.9.9")],
        Verdict.TAKEN_OVER,
    ),
}


@pytest.mark.parametrize("situation", TABLE)
def test_the_verdict(situation):
    rows, expected = TABLE[situation]
    assert OWN.judge(table(*rows)).verdict is expected


def test_a_table_that_is_not_whole_is_never_ours():
    assert OWN.judge(NodeTable((OURS,), "is too long")).forbids_a_purge
    assert OWN.judge(NodeTable((OURS,), has_odd_rows=True)).verdict is Verdict.UNSURE
    with_stranger = NodeTable((OURS, row("laptop", 700)), has_odd_rows=True)
    assert OWN.judge(with_stranger).verdict is Verdict.TAKEN_OVER


def test_a_writer_after_our_end_makes_an_earlier_stranger_the_owner():
    contested, earlier = OwnHeads(OWN.known, ENDED, True), row("old-head-b", 100)
    ownership = contested.judge(table(earlier, OURS))
    assert (ownership.verdict, ownership.stranger) == (Verdict.TAKEN_OVER, earlier)
    assert contested.judge(table(OURS)).verdict is Verdict.OURS


def test_a_row_gives_a_head_and_no_worker():
    assert decode_head(node_row("pod", "::1", 12.5)) == HeadRecord("pod", "pod", "::1", 12.5)
    assert decode_head(node_row("pod", "::1", 12.5, is_head=False)) is None


@given(st.binary(max_size=40), st.integers(0, 60))
def test_a_damaged_row_is_refused_or_can_be_shown(junk, cut):
    try:
        head = decode_head(node_row("pod", "10.0.0.1", 1e9)[:cut] + junk)
    except ValueError:
        return
    assert head is None or head.as_json()["started"].endswith("Z")
