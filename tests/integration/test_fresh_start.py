"""No new head starts on a deleted cluster's state. The API server does the holding."""

import time

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import annotations_of, deleted_at, label_of, name_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import deliverer
from tests.support.tenant import RESUME, Tenant, head_container, let_it_act

FRESH = {Annotation.NEXT_START: "fresh"}


def refusal(tenant, cluster):
    """Of a head for that cluster. None if it would be let in."""
    try:
        path = api.PODS.path(tenant.namespace)
        tenant.kube.request("POST", path, operator.head_for(cluster), query={"dryRun": "All"})
    except api.KubeError as error:
        return str(error)
    return None


def successor(tenant, name="next", **settings):
    manifest = tenant.manifest(name, **({"storage": tenant.namespace} | settings))
    return tenant.kube.create(api.RAY_CLUSTERS, manifest)


def await_marked(tenant, name, resource=api.RAY_CLUSTERS):
    wait_for(lambda: label_of(tenant.get(resource, name), names.PINNED_LABEL), "its marks")


def test_a_head_waits_for_the_purge_and_nobody_else_does(tenant, live):
    old = tenant.start(storage=tenant.namespace, hold_head=True)
    tenant.delete("ray")
    new = successor(tenant)
    assert "raywarden holds this head" in wait_for(lambda: refusal(tenant, new), "the hold")
    assert tenant.event("next", "HeadHeld", "RayCluster ray was deleted")["type"] == "Normal"
    assert "its head waits until claim ray-" in tenant.cli("explain", "next").stdout

    stranger, indirect = Tenant(live), tenant.manifest("indirect", storage="x")
    head_container(indirect)["env"] = [{"name": "RAY_external_storage_namespace", "value": "$(A)"}]
    assert refusal(tenant, indirect | {"metadata": new["metadata"]})
    assert not refusal(tenant, successor(tenant, "unrelated", storage="another"))
    elsewhere = stranger.manifest(storage=tenant.namespace)
    assert not refusal(stranger, elsewhere | {"metadata": elsewhere["metadata"] | {"uid": "x"}})

    tenant.end_head(old)
    wait_for(lambda: not refusal(tenant, new), "the hold to end")
    assert old.keys_left == set()
    wait_for(
        lambda: names.WAITS_ANNOTATION not in annotations_of(tenant.get(api.RAY_CLUSTERS, "next")),
        "the nudge",
    )
    assert [event["type"] for event in tenant.events("next")] == ["Normal"]


@pytest.mark.parametrize("kind", ["RayCluster", "RayService", "RayJob"])
@pytest.mark.slow
def test_the_hold_needs_no_function_and_ends_by_itself(tenant, drop, kind):
    resource, annotations = (
        api.OWNERS.get(kind, api.RAY_CLUSTERS),
        FRESH | {Annotation.TIMEOUT: "6"},
    )
    if kind == "RayCluster":
        tenant.start("app", storage=tenant.namespace, annotations=annotations)
    else:
        owner = tenant.owner(kind, storage=tenant.namespace, annotations=annotations)
        tenant.launch(operator.create_cluster_for(tenant.kube, owner))
    await_marked(tenant, "app", resource)
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    let_it_act(tenant.box, sweeps=1)
    new = successor(tenant)
    assert not refusal(tenant, new)
    deadline = deleted_at(tenant.delete("app", resource=resource)) + 6
    assert f"deleted {kind} app" in wait_for(lambda: refusal(tenant, new), "the hold")
    wait_for(lambda: not refusal(tenant, new), "the hold to end")
    assert (time.time() >= deadline, bool(tenant.get(resource, "app"))) == (True, True)


def test_an_annotation_that_raywarden_has_not_seen_yet_holds_too(manual):
    manual.start(storage=manual.namespace, wait=False)
    deliverer(manual, default_next_start="resume")()
    manual.annotate("ray", Annotation.NEXT_START, " Fresh")
    manual.delete("ray")
    new = successor(manual)
    assert wait_for(lambda: refusal(manual, new), "the hold")


def test_the_fleets_default_holds_and_detaching_ends_that(manual):
    manual.start(storage=manual.namespace, wait=False, hold_head=True)
    deliverer(manual, default_next_start="fresh")()
    manual.delete("ray")
    deliverer(manual, default_next_start="fresh")()
    new = successor(manual)
    wait_for(lambda: refusal(manual, new), "the hold")
    assert manual.cli("detach", "--yes").returncode == 0
    wait_for(lambda: not refusal(manual, new), "the hold to end")


def test_a_deleted_service_holds_after_it_is_gone(tenant):
    owner = tenant.owner(storage=tenant.namespace)
    old = tenant.launch(operator.create_cluster_for(tenant.kube, owner), hold_head=True)
    await_marked(tenant, "app", api.RAY_SERVICES)
    tenant.annotate("app", Annotation.NEXT_START, "fresh", api.RAY_SERVICES)
    tenant.delete("app", resource=api.RAY_SERVICES)
    wait_for(lambda: not tenant.get(api.RAY_SERVICES, "app"), "the service to go")
    new = operator.create_cluster_for(tenant.kube, tenant.owner(storage=tenant.namespace))
    assert refusal(tenant, new)
    tenant.event("app", "HeadHeld", name_of(new))
    tenant.end_head(old)
    wait_for(lambda: not refusal(tenant, new), "the hold to end")
    assert old.keys_left == set()


def test_an_upgrade_and_a_heads_restart_are_not_held(tenant, drop):
    owner = tenant.owner(storage=tenant.namespace, annotations=FRESH)
    old = tenant.launch(operator.create_cluster_for(tenant.kube, owner))
    await_marked(tenant, old.name)
    assert not refusal(tenant, old.body)
    new = tenant.launch(operator.create_cluster_for(tenant.kube, owner))
    wait_for(
        lambda: not label_of(tenant.get(api.RAY_CLUSTERS, old.name), names.PINNED_LABEL),
        "the sharing to be seen",
    )
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    tenant.delete(old.name)
    let_it_act(tenant.box)
    assert not refusal(tenant, new.body)
    drop(lambda *_: False)
    tenant.wait_until_gone(old)
    await_marked(tenant, new.name)
    assert (new.is_intact, tenant.events(new.name, "HeadHeld")) == (True, [])


@pytest.mark.parametrize("is_mended", [True, False])
@pytest.mark.slow
def test_after_a_failed_purge_the_hold_lasts_until_the_deadline(tenant, servers, is_mended):
    redis, seconds = servers.redis(), 120 if is_mended else 8
    annotations = FRESH | {Annotation.TIMEOUT: str(seconds)}
    old = tenant.start(redis=redis, storage=tenant.namespace, annotations=annotations)
    redis.client.execute_command("ACL", "SETUSER", "default", "-scan")
    tenant.delete("ray")
    tenant.wait_until_gone(old)
    new = successor(tenant, "ray", address=redis.address)
    assert "deleted RayCluster ray" in refusal(tenant, new)
    if is_mended:
        redis.client.execute_command("ACL", "SETUSER", "default", "+scan")
    wait_for(lambda: not refusal(tenant, new), "the hold to end")
    assert old.keys_left == (set() if is_mended else old.keys)
    if not is_mended:
        tenant.launch(new, redis, has_state=False, wait=False)
        assert tenant.event("ray", "HeadHeld", "is not held any longer")["type"] == "Warning"


def test_strict_holds_past_the_deadline(tenant, servers):
    annotations = FRESH | {Annotation.TIMEOUT: "1", Annotation.CLEANUP: "strict"}
    tenant.start(
        redis=servers.redis(password="x"), storage=tenant.namespace, annotations=annotations
    )
    tenant.delete("ray")
    new = successor(tenant)
    tenant.event("ray", "RedisCleanupDeadlineExceeded")
    assert refusal(tenant, new)
    tenant.annotate("ray", Annotation.NEXT_START, "resume")
    wait_for(lambda: not refusal(tenant, new), "the hold to end")


def test_a_head_that_got_past_the_hold_is_a_sharer(manual):
    deliver = deliverer(manual)
    old = manual.start(storage=manual.namespace, annotations=FRESH, wait=False)
    deliver()
    manual.end_head(old)
    manual.delete("ray")
    head = operator.head_for(successor(manual))
    head["metadata"]["labels"][names.RAY_NODE_TYPE_LABEL] = "not-yet"
    labels = {"metadata": {"labels": {names.RAY_NODE_TYPE_LABEL: "head"}}}
    manual.patch(api.PODS, name_of(manual.kube.create(api.PODS, head)), labels)
    deliver()
    assert (old.is_intact, manual.claims()[0].status.phase) == (True, "Owed")


def test_a_cluster_that_came_just_before_the_deletion_is_a_sharer(manual):
    deliver, old = deliverer(manual), manual.start(storage=manual.namespace, wait=False)
    deliver()
    manual.end_head(old)
    wait_for(lambda: time.time() % 1 < 0.2, "a second to begin")
    successor(manual)
    deliver("next")
    manual.delete("ray")
    deliver()
    assert (old.is_intact, manual.claims()) == (True, [])


def test_under_resume_the_warning_names_the_annotation(tenant):
    old = tenant.start(storage=tenant.namespace, annotations=RESUME, hold_head=True)
    tenant.delete("ray")
    tenant.claim_in(old, "Cleaning")
    tenant.start("next", storage=tenant.namespace, has_state=False)
    assert tenant.event("next", "SharedStorageNamespace", "next-start=fresh")["type"] == "Warning"
