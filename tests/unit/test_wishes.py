"""A wish to keep state outlasts a slip, a tool and a late edit."""

import math

import pytest
from msgspec.structs import replace

from raywarden.cleanup.decide.record import recorded
from raywarden.cleanup.decide.retention import expires_at, retained_on_request
from raywarden.cleanup.decide.step import next_step
from raywarden.cleanup.model.claim_parts import Phase, Ref
from raywarden.cleanup.model.policy import decide_policy
from raywarden.cleanup.model.wishes import recorded_annotations, remembered
from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.settings import Settings
from raywarden.platform.times import DAY, format_time
from tests.support.snapshots import NOW, snapshot

CLEANUP, FOR = str(Annotation.CLEANUP), str(Annotation.RETAIN_FOR)
RETAIN, PURGE = {CLEANUP: "retain"}, {CLEANUP: "best-effort"}
FOR_EVER = math.inf


def kept_for(cluster, owner=None, **settings):
    return decide_policy(cluster, owner or {}, Settings(**settings)).keeps_for


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"annotations": {FOR: "7d"}}, 7 * DAY),
        ({"annotations": {FOR: "off"}}, FOR_EVER),
        ({"annotations": {FOR: "7d"} | PURGE}, 0),
        ({"annotations": {FOR: "1M"} | RETAIN}, FOR_EVER),
        ({"annotations": {FOR: "a week"}}, FOR_EVER),
        ({"annotations": {"raywarden.dev/retain": "true"}}, FOR_EVER),
        ({"annotations": {"raywarden.dev/retain": "true"} | PURGE}, FOR_EVER),
        ({"annotations": {"raywarden.io/cleanup": "retain"}}, FOR_EVER),
        ({"annotations": {"raywarden.dev/Retain_For": "7d"}}, FOR_EVER),
        ({"annotations": {"ray.io/cleanup": "retain"}}, FOR_EVER),
        ({"labels": RETAIN}, FOR_EVER),
        ({"annotations": {"example.com/raywarden-owner": "a", "cleanup": "daily"}}, 0),
        ({"annotations": dict.fromkeys(names.OWN_ANNOTATIONS - {CLEANUP, FOR}, "")}, 0),
        ({"labels": dict.fromkeys(names.OWN_LABELS, "")}, 0),
    ],
)
def test_how_long_state_is_kept(metadata, expected):
    written = recorded_annotations({"metadata": metadata})
    assert kept_for(written) == kept_for({}, written) == expected


def test_a_mode_on_one_object_does_not_undo_a_retention_on_the_other():
    assert kept_for(PURGE, {FOR: "7d"}) == 7 * DAY


@pytest.mark.parametrize(
    ("was", "now", "default", "expected"),
    [
        ([RETAIN, {}], [{}, {}], 0, FOR_EVER),
        ([{}, RETAIN], [{}, {}], 0, FOR_EVER),
        ([{CLEANUP: "retian"}, {}], [{}, {}], 0, FOR_EVER),
        ([{FOR: "7d"}, {}], [{}, {}], 0, FOR_EVER),
        ([{FOR: "7d"}, {}], [{}, {}], DAY, 7 * DAY),
        ([RETAIN | {FOR: "off"}, {}], [RETAIN, {}], DAY, FOR_EVER),
        ([RETAIN | {FOR: "7d"}, {}], [RETAIN | {FOR: "1d"}, {}], 0, DAY),
        ([RETAIN, PURGE], [{}, PURGE], 0, FOR_EVER),
        ([RETAIN, {}], [PURGE, {}], 0, 0),
        ([RETAIN, {}], [{}, {CLEANUP: "strict"}], 0, 0),
        ([{}, RETAIN], [PURGE, {}], 0, 0),
        ([{CLEANUP: "strict"}, {}], [{}, {}], 0, 0),
    ],
)
def test_only_naming_another_mode_ends_retain(was, now, default, expected):
    settings = Settings(default_retain_for=default)
    once = remembered(was, now, settings)
    assert remembered(once, now, settings) == once
    assert kept_for(*once, default_retain_for=default) == expected


@pytest.mark.parametrize(
    ("claim", "now", "expected"),
    [
        ({"owner_annotations": {FOR: "30s"}}, {FOR: "30d"}, 30 * DAY),
        ({"owner_annotations": {FOR: "30d"}}, {FOR: "30s"}, 30 * DAY),
        ({"owner_annotations": RETAIN}, PURGE, FOR_EVER),
        ({"phase": Phase.OWED}, RETAIN, FOR_EVER),
        ({"owner_annotations": {FOR: "30s"}, "purge_asked": True}, {FOR: "30s"}, 0),
        ({"owner_annotations": {FOR: "30s"}, "purge_asked": True}, {FOR: "1d"}, DAY),
    ],
)
def test_an_owner_that_outlives_its_cluster_can_only_keep_more(claim, now, expected):
    known = snapshot(is_gone=True, claim={"owner": Ref("job", "job", kind="RayJob")} | claim)
    (own,) = known.claims
    owner = {"kind": "RayJob", "metadata": {"name": "job", "uid": "job", "annotations": now}}
    seen = recorded(replace(known, later_owners={own.name: owner}), own)
    assert seen.policy(known.settings).keeps_for == expected


@pytest.mark.parametrize(
    ("mode", "storage", "is_told"),
    [
        ("retain", {}, True),
        ("retain", {"deletionPolicy": "Retain"}, False),
        ("retain", {"claimName": "own"}, False),
        ("strict", {}, False),
    ],
)
def test_retain_on_a_volume_that_will_go_is_reported(mode, storage, is_told):
    known = snapshot(claim=False, annotations={Annotation.CLEANUP: mode})
    known.cluster["spec"]["gcsFaultToleranceOptions"] = {"backend": "rocksdb", "storage": storage}
    assert ("storage.deletionPolicy" in repr(next_step(known, NOW))) is is_told


@pytest.mark.parametrize(
    ("edit", "days_left"), [("1d", 30), ("7d", 30), ("31d", 30), ("90d", 84), ("off", None)]
)
def test_an_annotation_never_shortens_what_the_command_asked_for(edit, days_left):
    fields = {"phase": Phase.RETAINED, "deleted_at": format_time(NOW - 6 * DAY)}
    (claim,) = snapshot(
        is_gone=True, annotations={Annotation.RETAIN_FOR: "7d"}, claim=fields
    ).claims
    edited = retained_on_request(claim, 30 * DAY, Settings(), NOW).having(
        annotations={Annotation.RETAIN_FOR: edit}
    )
    assert expires_at(edited, Settings()) == (days_left and NOW + days_left * DAY)
