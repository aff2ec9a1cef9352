"""The sweep revisits what is out of line, deadlines first, and nothing else."""

from collections import Counter

import pytest

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import body_of
from raywarden.cleanup.model.history import noting_heads_ended
from raywarden.cleanup.model.views import view_digest
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.redis.addresses import Address
from raywarden.platform.settings import Settings
from raywarden.platform.times import format_time
from raywarden.ray.fault_tolerance import State, head_digest
from raywarden.sandbox.standins import operator
from raywarden.sweep.decide import Revisit, Survey, Urgency
from raywarden.sweep.handler import Sweep
from raywarden.worker_groups.baseline import Baseline, revision_holding, watched_digest

NOW = 1_000_000
CLEANUP, DEADLINE, GUARD = "finalizer_cleanup", "cleanup_deadline", "worker_group_guard"


def revisited(metadata, status, *, groups=("small-group",), head="head", is_gone=False):
    cluster = operator.cluster_manifest("team", "ray", "redis")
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
    survey = Survey(Settings(), NOW)
    survey.add_claim(claim)
    survey.add_baseline(revision_holding(Baseline([], watched_digest(cluster)), cluster, None))
    if head:
        owner = {"kind": "RayCluster", "name": "ray", "uid": "uid"}
        identity = {"name": "head", "namespace": "team", "uid": head}
        survey.add_head({"metadata": identity | {"ownerReferences": [owner]}})
    cluster["metadata"] |= metadata
    cluster["spec"]["workerGroupSpecs"] = [{"groupName": name} for name in groups]
    if not is_gone:
        survey.add_cluster(cluster)
    return [revisit.function for revisit in survey.finish()]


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
            survey.add_claim(claim)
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


def test_a_service_is_revisited_before_serving_can_stop_the_pod_that_times_its_drift():
    sweep = Sweep(Context(Settings(serve_grace=240, serve_cache_expiry=240), None, None))
    revisit = Revisit(Urgency.SERVE, names.Function.SERVE_CONFIG, "RayService", "team", "app")
    sent = [second for second in range(0, 100, 15) if sweep._is_due(revisit, NOW + second)]
    assert sent == [0, 30, 60, 90]
