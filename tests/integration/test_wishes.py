"""State that somebody asked to keep stays, whatever becomes of the asking."""

import json
import shlex
import time

import pytest

from raywarden.cleanup.decide.retention import expires_at
from raywarden.cleanup.messages.causes import purge_command
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, name_of
from raywarden.platform.names import Annotation
from raywarden.platform.settings import Settings
from raywarden.platform.times import DAY
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.command import raywarden
from tests.support.in_process import claimed, deliverer, make_due, see_off
from tests.support.restore import restored
from tests.support.tenant import Tenant

RETAIN = {Annotation.CLEANUP: "retain"}


@pytest.fixture
def deliver(manual):
    return deliverer(manual)


def phases(tenant, name="ray"):
    return [claim.status.phase for claim in tenant.claims(name)]


def run_for(tenant, deliver, owner):
    cluster = tenant.launch(operator.create_cluster_for(tenant.kube, owner), wait=False)
    deliver(cluster.name)
    deliver(name_of(owner), kind=owner["kind"])
    return cluster


def test_retain_for_alone_retains(manual, deliver):
    cluster = claimed(manual, deliver, annotations={Annotation.RETAIN_FOR: "7d"})
    see_off(manual, deliver, cluster)
    left = expires_at(manual.claims()[0], Settings()) - time.time()
    assert (cluster.is_intact, round(left / DAY)) == (True, 7)


@pytest.mark.parametrize("then", [None, "best-effort"])
def test_retain_outlasts_its_annotation_until_another_mode_is_named(manual, deliver, then):
    cluster = claimed(manual, deliver, annotations=RETAIN)
    for mode in (None, then):
        manual.annotate("ray", Annotation.CLEANUP, mode)
        deliver()
    manual.event("ray", "InvalidSetting", "will still be retained")
    see_off(manual, deliver, cluster)
    assert cluster.keys_left == (set() if then else cluster.keys)


def test_a_slip_that_gets_past_admission_retains(manual, deliver):
    # KubeRay's copy of an owner's annotations is let in.
    manifest = operator.cluster_for(manual.owner("RayJob"))
    manifest["metadata"]["annotations"] = {"raywarden.dev/retain": "true"}
    cluster = manual.launch(manifest, wait=False)
    deliver(cluster.name)
    manual.event(cluster.name, "InvalidSetting", "'raywarden.dev/retain' is not one of")
    see_off(manual, deliver, cluster)
    assert (cluster.is_intact, phases(manual, cluster.name)) == (True, ["Retained"])


def test_a_longer_retention_on_an_owner_counts_after_its_cluster_has_gone(manual, deliver):
    job = manual.owner("RayJob", annotations=RETAIN | {Annotation.RETAIN_FOR: "2s"})
    cluster = run_for(manual, deliver, job)
    see_off(manual, deliver, cluster)
    first = expires_at(manual.claims(cluster.name)[0], Settings())
    manual.annotate("app", Annotation.RETAIN_FOR, "30d", api.RAY_JOBS)
    wait_for(lambda: deliver(cluster.name) and time.time() > first + 1, "the first time to pass")
    left = expires_at(manual.claims(cluster.name)[0], Settings()) - time.time()
    assert (cluster.is_intact, round(left / DAY)) == (True, 30)
    # What the owner still says does not undo a later word.
    assert manual.cli("retry", "--purge-retained", "--yes", "rayjob/app").returncode == 0
    deliver(cluster.name)
    assert (cluster.keys_left, phases(manual, cluster.name)) == (set(), [])


def test_a_cluster_that_went_while_raywarden_was_uninstalled_is_retained(manual, deliver):
    kept, purged = claimed(manual, deliver), claimed(manual, deliver, "purged")
    assert manual.cli("detach", "--yes").returncode == 0
    manual.annotate("ray", Annotation.CLEANUP, "retain")
    for cluster in (kept, purged):
        manual.delete(cluster.name)
    wait_for(lambda: not manual.all(api.PODS), "the heads to go")
    # As KubeRay's own cleanup would.
    purged.redis.delete(*purged.keys)
    deliver("ray", "purged")
    manual.event("ray", "RedisCleanupSkipped", "went while raywarden was uninstalled")
    assert (kept.is_intact, phases(manual), phases(manual, "purged")) == (True, ["Retained"], [])
    assert manual.events("purged", "RedisStateLost") == []


def test_another_namespace_may_use_retained_state_and_never_ends_its_claim(manual, deliver):
    storage, other = manual.namespace, Tenant(manual.box)
    kept = claimed(manual, deliver, storage=storage, annotations=RETAIN)
    see_off(manual, deliver, kept)
    elsewhere = deliverer(other)
    user = claimed(other, elsewhere, storage=storage, annotations=RETAIN)
    make_due(manual)
    deliver()
    other.annotate("ray", Annotation.CLEANUP, "best-effort")
    see_off(other, elsewhere, user)
    assert (kept.is_intact, phases(manual), phases(other)) == (True, ["Retained"], [])


def test_a_claim_without_its_labels_still_protects_and_gets_them_back(tenant, drop):
    kept = tenant.start("kept", storage=tenant.namespace, annotations=RETAIN)
    tenant.delete("kept")
    backup = tenant.claim_in(kept, "Retained").stored
    tenant.wait_until_gone(kept)
    assert tenant.cli("forget", "--yes", "kept").returncode == 0
    drop(lambda _, event: event.get("kind") == "RedisClaim")
    bare = restored(backup)
    del bare["metadata"]["labels"]
    tenant.kube.create(api.CLAIMS, bare)
    plain = tenant.start(storage=tenant.namespace)
    tenant.delete("ray")
    tenant.event("ray", "RedisCleanupSkipped", "is retained for")
    drop(lambda *_: False)
    tenant.claim_in(kept, "Retained")
    assert (kept.is_intact, plain.is_intact) == (True, True)


def test_a_restored_claim_whose_cluster_never_comes_is_retained(manual):
    deliver = deliverer(manual, restore_grace=1)
    cluster = claimed(manual, deliver)
    backup = manual.claims()[0].stored
    see_off(manual, deliver, cluster)
    operator.write_state(cluster.redis, cluster.storage, name_of(cluster.head))
    manual.kube.create(api.CLAIMS, restored(backup))
    wait_for(lambda: deliver() and phases(manual) == ["Retained"], "the grace to end")
    assert cluster.is_intact


def test_a_cluster_that_was_restored_without_owners_finds_its_own_by_label(manual, deliver):
    manifest = operator.cluster_for(manual.owner())
    del manifest["metadata"]["ownerReferences"]
    manual.annotate("app", Annotation.CLEANUP, "retain", api.RAY_SERVICES)
    cluster = manual.launch(manifest, wait=False)
    deliver(cluster.name)
    see_off(manual, deliver, cluster)
    assert cluster.is_intact


@pytest.mark.parametrize("kind", ["RayService", "RayJob"])
def test_a_suspended_owner_keeps_its_pinned_state_until_it_is_deleted(manual, deliver, kind):
    owner, resource = manual.owner(kind, storage=manual.namespace), api.OWNERS[kind]
    cluster = run_for(manual, deliver, owner)
    manual.patch(resource, "app", {"spec": {"suspend": True}})
    see_off(manual, deliver, cluster)
    manual.event(cluster.name, "RedisCleanupSkipped", f"still pinned by {kind} app")
    see_off(manual, deliver, claimed(manual, deliver, "visitor", storage=manual.namespace))
    deliver("app", kind=kind)
    assert (cluster.is_intact, phases(manual, cluster.name)) == (True, ["Owed"])
    assert finalizers_of(manual.get(resource, "app")) == [names.FINALIZER]

    manual.delete("app", resource=resource)
    deliver("app", kind=kind)
    assert manual.claims(cluster.name)[0].status.holds_heads_until
    deliver(cluster.name)
    assert (cluster.keys_left, phases(manual, cluster.name)) == (set(), [])


def test_a_job_that_retries_starts_fresh(manual, deliver):
    cluster = run_for(manual, deliver, manual.owner("RayJob", storage=manual.namespace))
    see_off(manual, deliver, cluster)
    assert cluster.keys_left == set()


@pytest.mark.parametrize("is_retained", [True, False])
def test_a_jobs_pod_that_starts_late_waits_for_the_checks(manual, deliver, is_retained):
    cluster = claimed(manual, deliver, annotations={Annotation.ROUTE: "job"})
    manual.end_head(cluster)
    manual.delete("ray")
    deliver()
    if is_retained:
        manual.annotate("ray", Annotation.CLEANUP, "retain")
    # No function runs meanwhile, as when they are cold.
    wait_for(lambda: waits(manual), "the Job's pod to wait for its go-ahead")
    assert cluster.is_intact
    wait_for(lambda: deliver() and not manual.exists(cluster), "the release")
    assert cluster.keys_left == (cluster.keys if is_retained else set())


def waits(tenant):
    logs = (tenant.box.directory / "logs").glob(f"pod.{tenant.namespace}.*purge*.log")
    return any("Waiting for finalizer_cleanup" in log.read_text() for log in logs)


def test_the_command_in_a_warning_asks_who_needs_the_state(manual, deliver):
    cluster = claimed(manual, deliver, storage=manual.namespace)
    command = shlex.split(purge_command(manual.claims()[0]))[1:]

    def run(*more):
        return raywarden(
            *command, "--watch=never", *more, env={"KUBECONFIG": str(manual.kubeconfig)}
        )

    assert run().returncode == 5
    manual.annotate("ray", Annotation.CLEANUP, "retain")
    see_off(manual, deliver, cluster)
    refused = run("-o", "json")
    assert (refused.returncode, cluster.is_intact) == (5, True)
    assert "retains it" in json.loads(refused.stdout)["message"]
    assert (run("--ignore-claims").returncode, cluster.keys_left) == (0, set())

    make_due(manual)
    deliver()
    manual.event("ray", "RedisStateLost", "its keys have gone")
    assert json.loads(manual.cli("status", "-o", "json").stdout)[0]["phase"] == "Lost"
