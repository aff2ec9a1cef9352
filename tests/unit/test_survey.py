"""The sweep revisits what is out of line, deadlines first, and nothing else."""

from collections import Counter

import pytest
from msgspec.structs import replace

from raywarden.cleanup.decide.record import with_all_recorded
from raywarden.cleanup.decide.step import next_step
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import body_of
from raywarden.cleanup.model.history import noting_heads_ended
from raywarden.cleanup.model.views import view_digest
from raywarden.platform import names
from raywarden.platform.kube.environment import Environment, Unreadable
from raywarden.platform.names import Function
from raywarden.platform.redis.addresses import Address
from raywarden.platform.settings import Settings
from raywarden.platform.times import format_time
from raywarden.ray.fault_tolerance import State, head_digest
from raywarden.sandbox.standins import operator
from raywarden.sweep import outlines
from raywarden.sweep.decide import Revisit, Survey, Urgency
from raywarden.sweep.pace import Backlog, Pace
from raywarden.worker_groups.baseline import BASELINE, Baseline, watched_digest
from tests.support import snapshots
from tests.unit.test_decide import TABLE

NOW = 1_000_000
CLEANUP, DEADLINE, GUARD = "finalizer_cleanup", "cleanup_deadline", "worker_group_guard"


def outlined(metadata, status, *, groups=("small-group",), head="head", name="ray"):
    cluster = operator.cluster_manifest("team", name, "redis")
    cluster["metadata"] |= {
        "uid": "uid",
        "generation": 1,
        "finalizers": [names.FINALIZER],
        "labels": {names.CLAIMED_LABEL: "true"},
    }
    claim = body_of(Claim.draft(cluster, State(Address("redis"), "uid"), NOW - 60), "home")
    claim["spec"]["headPods"] = [{"name": "head", "uid": "head"}]
    claim["spec"]["knownHeads"] = [{"name": "head", "ip": "10.0.0.1"}]
    claim["status"] |= {"observedHead": head_digest(cluster), "nextAttempt": format_time(NOW + 9)}
    claim["status"] |= status
    if "deletionTimestamp" in metadata:
        claim["spec"]["deletedAt"], claim["status"]["waitReported"] = (
            metadata["deletionTimestamp"],
            True,
        )
    claim["status"]["published"] = view_digest(Claim.read(claim), Settings())
    baseline = BASELINE.holding(Baseline([], watched_digest(cluster)), cluster, None)
    owner = {"kind": "RayCluster", "name": name, "uid": "uid"}
    identity = {"name": "head", "namespace": "team", "uid": head, "ownerReferences": [owner]}
    heads = [outlines.of_head({"metadata": identity})] if head else []
    cluster["metadata"] |= metadata
    cluster["spec"]["workerGroupSpecs"] = [{"groupName": each} for each in groups]
    known = [outlines.of_claim(claim)], heads, [outlines.of_baseline(baseline)]
    return outlines.of_cluster(cluster), known


def surveyed(*fleet, now=NOW, rested=None, is_gone=False):
    survey = Survey(Settings(), now, rested)
    for _, known in fleet:
        survey.add(*known)
    for cluster, _ in () if is_gone else fleet:
        survey.add_cluster(cluster)
    return [revisit.function for revisit in survey.finish()], survey.resting


def revisited(metadata, status, *, is_gone=False, **options):
    """The same whether or not an earlier sweep found the cluster in line."""
    changed = outlined(metadata, status, **options)
    found = surveyed(changed, is_gone=is_gone)[0]
    assert surveyed(changed, is_gone=is_gone, rested=surveyed(outlined({}, {}))[1])[0] == found
    return found


def deleted(ago):
    return {"deletionTimestamp": format_time(NOW - ago)}


@pytest.mark.parametrize(
    ("metadata", "status", "options", "expected"),
    [
        ({}, {}, {}, []),
        ({"finalizers": []}, {}, {}, [CLEANUP]),
        ({"labels": {}}, {}, {}, [CLEANUP]),
        ({"generation": 2}, {}, {}, []),
        ({}, {"observedHead": "before an edit"}, {}, [CLEANUP]),
        ({"annotations": {"raywarden.dev/cleanup": "retain"}}, {}, {}, [CLEANUP]),
        ({"annotations": {"unrelated": "x"}}, {}, {}, []),
        ({}, {"nextAttempt": format_time(NOW)}, {}, [CLEANUP]),
        ({}, {"nextAttempt": format_time(NOW - 599), "routine": True}, {}, []),
        ({}, {"nextAttempt": format_time(NOW - 600), "routine": True}, {}, [CLEANUP]),
        ({}, {"nextAttempt": "", "routine": True}, {}, [CLEANUP]),
        ({"labels": {}}, {"nextAttempt": format_time(NOW), "routine": True}, {}, [CLEANUP]),
        ({}, {}, {"head": "new"}, [CLEANUP]),
        ({}, {}, {"groups": ()}, [GUARD]),
        (deleted(299), {}, {}, [CLEANUP]),
        (deleted(300), {}, {}, [DEADLINE, CLEANUP]),
        (deleted(1), {"failed": True}, {}, [DEADLINE, CLEANUP]),
        ({}, {}, {"is_gone": True}, [CLEANUP]),
        ({}, {"phase": "Owed"}, {"is_gone": True}, []),
        ({}, {"phase": "Owed"}, {"is_gone": True, "head": None}, [CLEANUP]),
        ({}, {"phase": "Owed", "job": {"name": "j"}}, {"is_gone": True}, [CLEANUP]),
        ({}, {"phase": "Retained"}, {"is_gone": True, "head": None}, []),
    ],
)
def test_what_is_revisited(metadata, status, options, expected):
    assert revisited(metadata, status, **options) == expected


def test_a_decision_that_crashes_costs_only_a_revisit(monkeypatch):
    monkeypatch.setattr("raywarden.sweep.decide.next_step", lambda *_: 1 / 0)
    assert revisited({}, {}) == [CLEANUP]


def turns(*groups, now=NOW):
    """Each group is a server, a number of owed claims that are due, and their status."""
    survey = Survey(Settings(), now)
    for number, (server, count, status) in enumerate(groups):
        for name in (f"{number}-{each}" for each in range(count)):
            cluster = {"metadata": {"namespace": "team", "name": name, "uid": name}}
            draft = Claim.draft(cluster, State(Address(server), name), NOW - 60)
            claim = body_of(noting_heads_ended(draft, NOW - 60), "home")
            claim["status"] |= {"phase": "Owed", "nextAttempt": format_time(NOW - 1)} | status
            claim["status"]["published"] = view_digest(Claim.read(claim), Settings())
            survey.add([outlines.of_claim(claim)])
    return [revisit.name for revisit in survey.finish()]


QUEUED = {"queued": True}


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([("a", 500, QUEUED)], {"0": 1}),
        ([("a", 500, QUEUED), ("b", 500, QUEUED)], {"0": 1, "1": 1}),
        ([("a", 500, {})], {"0": 8}),
        ([("a", 500, QUEUED), ("a", 3, {})], {"0": 1, "1": 3}),
        ([("a", 30, QUEUED | {"job": {"name": "j", "uid": "j"}})], {"0": 30}),
        ([("a", 30, QUEUED | {"nextAttempt": format_time(NOW + 9)})], {}),
    ],
)
def test_claims_on_one_server_take_turns(groups, expected):
    assert Counter(name.partition("-")[0] for name in turns(*groups)) == expected


def test_every_claim_gets_its_turn():
    sweeps = (turns(("a", 5, QUEUED), now=NOW + 15 * each) for each in range(60))
    assert len({name for (name,) in sweeps}) == 5


def test_a_cluster_at_rest_is_not_judged_again_until_its_claim_is_due(monkeypatch):
    cluster = outlined({}, {})
    _, rested = surveyed(cluster)
    monkeypatch.setattr("raywarden.sweep.decide.next_step", lambda *_: 1 / 0)
    assert surveyed(cluster, rested=rested, now=NOW + 8) == ([], rested)
    assert surveyed(cluster, rested=rested, now=NOW + 9) == ([CLEANUP], {})


@pytest.mark.parametrize(("count", "sent"), [(99, 0), (100, 100)])
def test_routine_looks_go_together(count, sent):
    due = {"nextAttempt": format_time(NOW), "routine": True}
    fleet = [outlined({}, due, name=f"ray-{number}") for number in range(count)]
    assert len(surveyed(*fleet)[0]) == sent


@pytest.mark.parametrize("name", [name for name, (known, _) in TABLE.items() if known.cluster])
def test_an_outline_leads_to_the_step_that_the_whole_cluster_does(name):
    def step_for(cluster):
        known = replace(TABLE[name][0], cluster=cluster, manifest=None)
        return type(next_step(with_all_recorded(known), snapshots.NOW))

    whole = TABLE[name][0].cluster
    assert step_for(outlines.of_cluster(whole).unpacked()) is step_for(whole)


def test_an_outline_has_a_bound():
    cluster = operator.cluster_manifest("team", "ray", "redis")
    marks = {f"raywarden.dev/{number}": "x" * 1000 for number in range(1000)}
    cluster["metadata"] |= {
        "labels": marks,
        "annotations": marks | {names.Annotation.DRAIN: "x" * 10**5},
    }
    cluster["spec"]["headGroupSpec"]["rayStartParams"] = marks
    assert len(outlines.of_cluster(cluster).packed) < 5000


def test_a_service_is_looked_at_often_after_a_change_and_then_with_all_the_others():
    pace = Pace(Settings())
    revisit = Revisit(Urgency.SERVE, Function.SERVE_CONFIG, "RayService", "team", "app")
    sent = [second for second in range(30, 1000, 15) if pace.is_due(revisit, 3000 + second)]
    assert sent == [30, 45, 60, 75, 105, 150, 300, 600, 900]
    assert pace.is_due(revisit._replace(version="a new head"), 4000)


@pytest.mark.parametrize(("count", "is_queued"), [(32, False), (33, True)])
def test_revisits_count_as_queued_until_a_probe_behind_them_is_answered(count, is_queued):
    backlog, function = Backlog(), Function.FINALIZER_CLEANUP
    *first, later = (Revisit(Urgency.DUE, function, "", "", str(n)) for n in range(count + 1))
    assert backlog.follow(first, NOW) == [(function, 1)] * is_queued
    # The first probe may have been lost.
    assert backlog.follow([later], NOW) == [(function, 2)] * is_queued
    backlog.passed(Function.CLEANUP_DEADLINE, 2)
    assert set(map(backlog.has, first)) == {is_queued}
    backlog.passed(function, 1)
    assert (any(map(backlog.has, first)), backlog.has(later)) == (False, is_queued)
    backlog.passed(function, 2)
    assert (backlog.has(later), backlog.follow([], NOW)) == (False, [])


def test_no_deadline_is_held_back_and_nothing_for_a_function_that_never_answers():
    backlog, function = Backlog(), Function.FINALIZER_CLEANUP
    many = [Revisit(Urgency.DUE, function, "", "", str(number)) for number in range(40)]
    backlog.follow(many, NOW)
    assert (backlog.has(many[0]), backlog.has(many[0]._replace(urgency=Urgency.DEADLINE))) == (
        True,
        False,
    )
    assert (backlog.follow(many[:1], NOW + 121), backlog.has(many[0])) == ([], False)


def test_a_head_whose_variables_would_take_long_to_expand_is_given_up():
    env = [{"name": "A"}] * 1000 + [{"name": f"B{n}", "value": "$(A)" * 4000} for n in range(40)]
    env.append({"name": "C", "value": "".join(f"$(B{n})" for n in range(40))})
    with pytest.raises(Unreadable, match="too many"):
        Environment({"env": env}, {}, None).get("C")
