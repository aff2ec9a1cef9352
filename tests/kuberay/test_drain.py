"""Retiring a worker group under the real operator, with real work on real Ray.

A cluster takes half a minute to start, so each test tells a long story on one.
"""

import json
import re
import time
from contextlib import contextmanager

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import (
    annotations_of,
    entries,
    name_of,
    text,
    true_condition,
    uid_of,
)
from raywarden.sandbox.node.pod_network import PROXIED
from raywarden.sandbox.processes import wait_for
from raywarden.worker_groups.account import ACCOUNT
from raywarden.worker_groups.consent import READY
from raywarden.worker_groups.holds import QUIET_FOR
from tests.kuberay.pools import Pools, group
from tests.kuberay.team import PATIENCE, only_off, switch_cleanup
from tests.support.tenant import let_it_act, metric

pytestmark = only_off
BATCH = 200


@pytest.fixture
def pools(live, cleanup):
    return Pools(live)


@contextmanager
def guard_killed(box):
    guard = box.knative.functions["worker_group_guard"]
    guard.pause()
    try:
        yield
    finally:
        guard.pause(False)


def restarts(pod):
    return {c["name"]: c["restartCount"] for c in entries(pod, "status", "containerStatuses")}


def give_it_time_to_go(pools):
    """Longer than an empty node stays, and then a whole look."""
    time.sleep(QUIET_FOR + 2)
    let_it_act(pools.box)


def errors(notes):
    return [each["error"] for each in notes if "error" in each]


def test_no_task_is_lost_with_tokens_and_tls_though_plain_consent_loses_one(pools):
    spec = pools.declare(group("new"), group("old"), group("doomed", slot=0))
    spec["headGroupSpec"]["template"]["metadata"] = {"annotations": {PROXIED: "true"}}
    pools.secure()
    pools.commit()
    old, new = name_of(pools.worker("old")), name_of(pools.worker("new"))
    pools.drive("tasks", "old")
    assert pools.note("old")["pod"] == old
    pools.note("old.short", lambda each: each["result"]["pod"] == old)

    def planned():
        shown = pools.cli("drain", "ray", "old", "--dry-run", "-o", "json")
        assert "Cannot show" not in shown.stderr
        return "task long_task" in json.loads(shown.stdout)["pods"][0]["running"]

    wait_for(planned, "the preview to show the task", PATIENCE)
    pools.commit(without="old", drain="old")
    pools.progress(pools.worker("old"), "Draining")
    # The two tasks that were under way may still end there.
    since = len(pools.notes("old.short")) + 2
    wait_for(lambda: len(pools.notes("old.short")) > since + 30, "more tasks", PATIENCE)
    assert pools.notes("old.long") == []

    # The node's last task ends while the guard is away, and nobody reads its result for now.
    pools.signal("old.later")
    with guard_killed(pools.box):
        pools.signal("old.release")
        since_the_end = len(pools.notes("old.short")) + 20
        wait_for(lambda: len(pools.notes("old.short")) > since_the_end, "more tasks", PATIENCE)
    pools.progress(pools.workers("old")[0], "Draining", "objects that can still be read")
    give_it_time_to_go(pools)
    pools.signal("old.read")
    assert pools.note("old.long") == {"result": old}
    assert pools.await_drained("old")["type"] == "Normal"
    pools.signal("old.stop")
    assert errors(pools.notes("old.short")) == []
    assert {each["result"]["pod"] for each in pools.notes("old.short")[since:]} == {new}
    guard = pools.box.knative.functions["worker_group_guard"].urls[0]
    assert metric(guard, "raywarden_drained_pods_total", result="empty") >= 1

    pools.drive("tasks", "doomed")
    pools.note("doomed")
    pools.commit(without="doomed", allow_removal="doomed")
    assert "error" in pools.note("doomed.long")


def test_a_serve_app_moves_with_no_failed_request(pools):
    spec = pools.declare(group("old"), group("unused"))
    pools.commit()
    old = name_of(pools.worker("old"))
    # Before the first job, when no hold can be placed.
    pools.worker("unused")
    pools.commit(without="unused", drain="unused")
    assert pools.await_drained("unused")["type"] == "Normal"
    pools.drive("serve", "old")
    assert pools.note("requests") == {"result": old}

    # The new group has yet to start, so the replica must stay until its successor runs.
    spec["workerGroupSpecs"].append(group("new"))
    pools.commit()
    done = pools.cli("drain", "ray", "old", "--yes", "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["result"]) == (0, "drained"), done.stderr
    assert ("SERVE_REPLICA" in done.stderr, "never ends" in done.stderr) == (True, False)
    assert pools.workers("old") == []
    since = len(pools.notes("requests"))
    wait_for(lambda: len(pools.notes("requests")) > since + 10, "more requests", PATIENCE)
    assert errors(pools.notes("requests")) == []
    assert pools.notes("requests")[-1] == {"result": name_of(pools.worker("new"))}


@pytest.mark.thorough
def test_an_actor_keeps_its_pod_through_every_restart_until_a_timeout_passes(pools):
    pools.declare(group("stuck"), group("crashing"), is_fault_tolerant=True)
    pools.commit()
    stuck, crashing = pools.worker("stuck"), pools.worker("crashing")
    for name in ("stuck", "crashing"):
        pools.drive("actor", name)
    for name in ("stuck", "crashing"):
        pools.note(f"{name}.actor")
    started = pools.cli("drain", "ray", "stuck", "crashing", "--yes", "--no-wait")
    assert started.returncode == 0, started.stderr
    pools.progress(stuck, "Draining", "keeper-stuck")
    first = pools.progress(crashing, "Draining", "keeper-crashing")
    # As Argo CD's self-heal would.
    assert "[stuck, crashing] are being drained" in pools.sync().stderr

    # The container comes back as a new node, and the actor with it, while the guard is away.
    with guard_killed(pools.box):
        pools.drive("crash", "crashing")
        wait_for(lambda: restarts(pools.workers("crashing")[0])["ray-worker"], "it", PATIENCE)
        before = len(pools.notes("crashing.actor"))
        pools.drive("actor", "crashing")
        wait_for(lambda: len(pools.notes("crashing.actor")) > before, "the actor", PATIENCE)
    assert pools.progress(crashing, "Draining", "keeper", besides=first.nodes).restarts == 1
    pools.event("ray", "WorkerGroupDraining", f"{name_of(stuck)} (actors keeper-stuck")
    explained = pools.cli("explain", "ray").stdout
    assert f"{name_of(stuck)} (stuck) is Draining: actors keeper" in explained
    assert re.search(r"Detached actor keeper-stuck of job \w{8} has run for \d+[sm]", explained)

    head = pools.await_ready("ray")
    pools.kube.delete(api.PODS, head)
    pools.progress(stuck, "Unknown")
    wait_for(lambda: uid_of(pools.await_ready("ray")) != uid_of(head), "a new head", PATIENCE)
    pools.progress(stuck, "Draining", "keeper-stuck")
    pools.progress(crashing, "Draining", "keeper-crashing")

    # After all that, a drain still ends by itself once its work does, and owns up to the crash.
    pools.drive("block", "stuck")
    # The sandbox has no `kubectl exec`, so a job runs what that would.
    explained = pools.cli("explain", "ray").stdout
    pools.submit(
        re.search(r"by itself. To end it: kubectl exec .* -- (.*crashing.*)", explained)[1]
    )
    ended = pools.await_drained("crashing")
    assert ended["type"] == "Warning"
    assert "its node ended by itself: actors keeper-crashing" in ended["message"]
    let_it_act(pools.box)
    assert pools.is_kept(stuck)
    pools.note("blocked")
    running = re.compile(r"Task Keeper.block of job \w{8} has run for \d+[sm]")
    wait_for(lambda: running.search(pools.cli("explain", "ray").stdout), "the task to show")
    forced = pools.cli("drain", "ray", "stuck", "--yes", "--timeout=1s", "-o", "json")
    assert json.loads(forced.stdout)["result"] == "forced", forced.stderr
    lost = f"{name_of(stuck)} (actors keeper-stuck; tasks Keeper.block"
    assert lost in pools.await_drained("stuck")["message"]
    pools.assert_ray_is_left_clean()
    pools.commit()


@pytest.mark.thorough
def test_a_slice_stays_whole_for_what_one_host_owns_under_kubernetes_tokens(pools):
    pools.declare(group("slice") | {"numOfHosts": 2}, autoscaler="v2")
    pools.take_kubernetes_tokens()
    pools.commit()

    def ready_hosts():
        hosts = pools.workers("slice")
        return sum(bool(true_condition(each, "Ready")) for each in hosts) == 2 and hosts

    hosts = wait_for(ready_hosts, "both hosts", PATIENCE)
    pools.drive("nested", "slice")
    owner = pools.get(api.PODS, pools.note("nested")["pod"])
    assert f"ServiceAccount {ACCOUNT}" in pools.cli("drain", "ray", "slice", "--yes").stderr
    pools.create(api.SERVICE_ACCOUNTS, ACCOUNT)
    pools.commit(without="slice", drain="slice")
    pools.progress(owner, "Draining", "that its workers own")
    give_it_time_to_go(pools)
    assert [pools.is_kept(each) for each in hosts] == [True, True]
    assert [each.is_released for each in pools.baseline().holds.values()] == [False, False]
    pools.signal("nested.read")
    assert pools.note("nested.result") == {"result": name_of(pools.await_ready("ray"))}
    assert pools.await_drained("slice")["type"] == "Normal"
    pools.assert_ray_is_left_clean()


@pytest.mark.thorough
def test_a_pod_that_recreate_misses_across_an_operator_upgrade_still_goes(pools):
    spec = pools.declare(group("old"))
    spec["upgradeStrategy"] = {"type": "Recreate"}
    pools.commit()
    wait_for(lambda: pools.workers("old") and pools.all(api.REVISIONS), "the pod and the baseline")
    (head,) = pools.heads("ray")
    version = "ray.io/kuberay-version"
    switch_cleanup(pools.box, "down")
    with guard_killed(pools.box):
        pools.annotate(name_of(head), version, "v1.6.0", api.PODS)
        pools.commit(without="old")
        switch_cleanup(pools.box, "off")
        wait_for(lambda: annotations_of(pools.heads("ray")[0])[version] != "v1.6.0", "the operator")
        assert pools.is_kept(pools.workers("old")[0])
    pools.event("ray", "WorkerGroupRemoved", "as the Recreate strategy allows")
    wait_for(lambda: not pools.workers("old"), "the pod to go", PATIENCE)
    assert pools.is_kept(head)


@pytest.mark.parametrize("version", [pytest.param("v1", marks=pytest.mark.thorough), "v2"])
def test_no_result_is_lost_and_the_autoscaler_scales_other_groups(pools, version):
    others = group("during", 0), group("after", 0)
    spec = pools.declare(group("old", batch=2), *others, autoscaler=version)
    spec["headGroupSpec"]["rayStartParams"]["resources"] = json.dumps(json.dumps({"batch": 2}))
    pools.commit()
    old = pools.worker("old")
    pools.drive("tasks", "old")
    pools.note("old")
    pools.drive("batch", str(BATCH))
    pools.note("batch", lambda each: each["pod"] == name_of(old))
    head = pools.await_ready("ray")
    log = pools.box.directory / f"logs/pod.{pools.namespace}.{name_of(head)}.autoscaler.log"

    def rounds():
        return log.read_text().count("Fetched pod data")

    if version == "v1":
        groups = list(spec["workerGroupSpecs"])
        assert "autoscaler v1 would stop" in pools.sync(without="old", drain="old").stderr
        spec["workerGroupSpecs"] = groups
        groups[0]["template"]["spec"]["schedulingGates"] = [{"name": names.DRAIN_GATE}]
        pools.commit()
        wait_for(lambda: annotations_of(pools.get(api.RAY_CLUSTERS, "ray")).get(READY), "the mark")
    # The autoscaler sees the removal first, as it would while the guard starts from zero.
    with guard_killed(pools.box):
        pools.commit(without="old", drain="old")
        seen = rounds()
        wait_for(lambda: rounds() >= seen + 2, "the autoscaler to see it", PATIENCE)
    pools.progress(old, "Draining")
    pools.drive("once", "during")
    assert pools.note("during.once") == {"result": name_of(pools.worker("during"))}
    pools.signal("old.release")
    assert pools.note("old.long") == {"result": name_of(old)}
    pools.signal("old.stop")
    pools.signal("batch.release")
    wait_for(lambda: pools.notes("batch.ended"), "the batch to end", PATIENCE)
    pools.progress(old, "Draining", "objects that can still be read")
    give_it_time_to_go(pools)
    pools.signal("batch.read")
    wait_for(lambda: len(pools.notes("batch.results")) == BATCH, "every result", PATIENCE)
    assert errors(pools.notes("batch.results")) == []
    assert {"result": name_of(old)} in pools.notes("batch.results")
    assert pools.await_drained("old")["type"] == "Normal"

    done = pools.cli("drain", "ray", "during", "--yes", "-o", "json")
    assert json.loads(done.stdout)["result"] == "drained", done.stderr
    pools.drive("once", "after")
    assert pools.note("after.once") == {"result": name_of(pools.worker("after"))}
    assert errors(pools.notes("old.short")) == []
    latest = pools.get(api.PODS, name_of(head))
    assert (restarts(latest), text(latest, "status", "phase")) == (
        {"ray-head": 0, "autoscaler": 0},
        "Running",
    )
