"""raywarden's defaults beside KubeRay's, whose own cleanup is on."""

import os

import pytest

from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.ray import kuberay_job
from raywarden.sandbox.processes import wait_for
from tests.kuberay.team import PATIENCE, only_on
from tests.support.tenant import let_it_act

# Each round deletes a sharer and a user of retained state. SURVIVAL_ROUNDS=20 is the long run.
ROUNDS = int(os.environ.get("SURVIVAL_ROUNDS", "2"))


def headless(team, name, **settings):
    """Without the dashboard, which takes most of a head's start."""
    manifest = team.cluster(name, **settings)
    manifest["spec"]["headGroupSpec"]["rayStartParams"]["include-dashboard"] = "false"
    return manifest


def nodes(team, storage):
    """The ids in Ray's NODE table, in either layout. A live head never writes them again."""
    client = team.box.redis.client
    single = client.hscan_iter(storage, match=f"{storage}@NODE:*")
    return set(client.hkeys(f"RAY{storage}@NODE")) | {field for field, _ in single}


def start(team, manifests):
    """Until each head has registered."""
    storages = [storage for storage, _ in manifests]
    before = [nodes(team, storage) for storage in storages]
    for cluster in [team.apply(manifest) for _, manifest in manifests]:
        team.await_state(cluster)
    for storage, earlier in zip(storages, before, strict=True):
        wait_for(lambda s=storage, e=earlier: nodes(team, s) - e, "a head to register", PATIENCE)


def pause(box, is_paused):
    for name in ("finalizer_cleanup", "cleanup_deadline"):
        box.knative.functions[name].pause(is_paused)


@only_on
@pytest.mark.timeout(300 + 100 * ROUNDS)
def test_shared_and_retained_state_survives(team):
    shared, retained = f"{team.namespace}-shared", f"{team.namespace}-retained"
    start(team, [(shared, headless(team, "keeper", storage=shared))])
    with team.history(api.PODS) as pods:
        for number in range(ROUNDS):
            # The first retains, and the others are plain successors.
            wish = {} if number else {Annotation.CLEANUP: "retain"}
            manifests = [
                (shared, headless(team, f"a{number}", storage=shared)),
                (retained, headless(team, f"b{number}", storage=retained, annotations=wish)),
            ]
            start(team, manifests)
            written = nodes(team, shared) | nodes(team, retained)
            leaving, is_stopped = [f"a{number}", f"b{number}"], number % 2 == 0
            try:
                pause(team.box, is_stopped)
                for name in leaving:
                    team.delete(name)
                if is_stopped:
                    wait_for(lambda n=leaving: not any(map(team.heads, n)), "the heads", PATIENCE)
                    wait_for(lambda n=leaving: all(was_refused(team, e) for e in n), "the operator")
            finally:
                pause(team.box, False)
            for name in leaving:
                team.await_gone(name)
            wait_for(lambda n=leaving: not any(map(team.heads, n)), "the heads", PATIENCE)
            let_it_act(team.box)
            assert written <= nodes(team, shared) | nodes(team, retained)
    assert [pod for _, pod in pods if kuberay_job.is_its_pod(pod)] == []
    assert team.all(api.EVENTS, fields="reason=RedisStateLost") == []


def was_refused(team, name):
    """The oldest operator only logs it."""
    logs = (team.box.directory / "logs").glob("pod.kuberay-system.*.log")
    lines = (line for log in logs for line in log.read_text().splitlines())
    marks = (f"{name}-redis-cleanup", "raywarden holds this Job back")
    return any(all(mark in line for mark in marks) for line in lines)


@only_on
@pytest.mark.parametrize("cascade", ["Background", "Foreground"])
def test_an_ordinary_deletion_gains_no_warning(team, cascade):
    claim = team.run(headless(team, "ray"))
    team.delete("ray", cascade)
    team.await_clean(claim)
    wait_for(lambda: not team.all(api.JOBS), "the placeholder to go")
    # The oldest operator complains of any head without a memory request.
    fields = "type=Warning,involvedObject.kind=RayCluster,reason!=RayConfigError"
    warnings = team.all(api.EVENTS, fields=fields)
    assert [event["message"] for event in warnings] == []
