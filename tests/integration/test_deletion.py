"""The main path, and who else may need the state, through the bus on the real servers."""

import json
import secrets

import pytest

from raywarden.platform import names
from raywarden.platform.eventing.bus import new_event
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import (
    finalizers_of,
    is_deleting,
    label_of,
    name_of,
    version_of,
)
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import watch_event
from tests.support.servers import OTHER_IP
from tests.support.tenant import HOLD, RESUME, Tenant, from_secret, head_container, let_it_act, post


@pytest.fixture
def pinned():
    return f"shared-{secrets.token_hex(3)}"


def test_a_deleted_cluster_takes_its_keys_and_leaves_its_neighbours(tenant, live):
    cluster, neighbour = tenant.start(), tenant.start("neighbour")
    worker = operator.create_worker(tenant.kube, cluster.body, "small-group")
    assert label_of(tenant.get(api.RAY_CLUSTERS, "ray"), names.CLAIMED_LABEL)
    outcomes = []
    live.broker.tamper, before = (
        lambda _, m: outcomes.append(m.attributes) or [0],
        live.broker.tamper,
    )
    try:
        tenant.delete("ray")
        tenant.wait_until_clean(cluster)
        wanted = {
            "type": "dev.raywarden.outcome.RedisCleanupSucceeded",
            "namespace": tenant.namespace,
        }
        wait_for(lambda: any(wanted.items() <= each.items() for each in outcomes), "the outcome")
    finally:
        live.broker.tamper = before

    assert neighbour.is_intact
    wait_for(lambda: not tenant.get(api.PODS, name_of(worker)), "the worker to go")
    (event,) = tenant.events("ray")
    assert (event["type"], event["reason"]) == ("Normal", "RedisCleanupSucceeded")
    assert "Removed 5 keys" in event["message"]
    log = live.knative.functions["finalizer_cleanup"].log.read_text()
    lines = [json.loads(line) for line in log.splitlines() if cluster.uid in line]
    assert "RedisCleanupSucceeded" in [line.get("reason") for line in lines]


def test_no_keys_at_all_is_success(tenant):
    tenant.kube.create(api.RAY_CLUSTERS, tenant.manifest())
    wait_for(lambda: finalizers_of(tenant.get(api.RAY_CLUSTERS, "ray")), "the finalizer")
    tenant.delete("ray")
    tenant.event("ray", "RedisCleanupSucceeded", "None of Ray's keys are left")


@pytest.mark.parametrize("cascade", ["Background", "Foreground"])
def test_nothing_is_purged_while_the_head_exists(tenant, cascade):
    cluster = tenant.start(hold_head=True)
    tenant.delete("ray", cascade)
    tenant.claim_in(cluster, "Cleaning", "waiting for head pod")
    let_it_act(tenant.box)
    assert cluster.is_intact
    assert is_deleting(tenant.get(api.PODS, name_of(cluster.head)))
    tenant.end_head(cluster)
    tenant.wait_until_clean(cluster)


def test_a_head_that_lost_its_labels_still_counts(tenant):
    cluster = tenant.start(hold_head=True)
    tenant.patch(api.PODS, name_of(cluster.head), {"metadata": {"labels": None}})
    tenant.delete("ray")
    tenant.claim_in(cluster, "Cleaning", "waiting for head pod")
    let_it_act(tenant.box)
    assert cluster.is_intact
    tenant.end_head(cluster)
    tenant.wait_until_clean(cluster)


def test_an_orphaned_head_is_left_running_and_owed_for(tenant):
    cluster = tenant.start()
    tenant.delete("ray", "Orphan")
    tenant.wait_until_gone(cluster)
    tenant.claim_in(cluster, "Owed")
    let_it_act(tenant.box)
    assert cluster.is_intact
    assert not is_deleting(tenant.get(api.PODS, name_of(cluster.head)))
    tenant.end_head(cluster)
    tenant.wait_until_clean(cluster)


def test_an_upgrade_cleans_the_old_cluster_only(tenant):
    service = tenant.owner()
    old, new = (tenant.launch(operator.create_cluster_for(tenant.kube, service)) for _ in range(2))
    tenant.delete(old.name)
    tenant.wait_until_clean(old)
    assert new.is_intact
    tenant.delete("app", resource=api.RAY_SERVICES)
    tenant.wait_until_clean(new)
    assert tenant.get(api.RAY_SERVICES, "app") is None


def test_of_sharers_that_leave_in_turn_the_last_purges(tenant, live, pinned):
    other = Tenant(live)
    first, second = tenant.start(storage=pinned), other.start(storage=pinned)
    assert tenant.namespace not in other.event("ray", "SharedStorageNamespace")["message"]
    tenant.delete("ray")
    tenant.wait_until_gone(first)
    wait_for(lambda: not tenant.claims(), "the claim to be handed over")
    assert other.namespace not in tenant.event("ray", "RedisCleanupSkipped")["message"]
    assert second.is_intact
    other.delete("ray")
    other.wait_until_clean(second)


def test_sharers_that_leave_together_leave_nothing(tenant, pinned):
    first = tenant.start("a", storage=pinned)
    second = tenant.start("b", storage=pinned, hold_head=True)
    tenant.delete("b")
    tenant.delete("a")
    tenant.wait_until_gone(first)
    tenant.claim_in(first, "Owed", "head pod of RayCluster")
    assert second.is_intact
    tenant.end_head(second)
    tenant.wait_until_clean(second)
    tenant.wait_until_clean(first)


def test_a_sharers_orphaned_head_keeps_the_state(tenant, pinned):
    orphaning, last = tenant.start("a", storage=pinned), tenant.start("b", storage=pinned)
    tenant.delete("a", "Orphan")
    tenant.wait_until_gone(orphaning)
    tenant.delete("b")
    tenant.wait_until_gone(last)
    let_it_act(tenant.box)
    assert last.is_intact
    tenant.end_head(orphaning)
    tenant.wait_until_clean(orphaning)
    tenant.wait_until_clean(last)


@pytest.mark.parametrize("pins_the_uid", [False, True])
def test_a_sharer_without_a_claim_counts(tenant, drop, pinned, pins_the_uid):
    leaving = tenant.start(storage="" if pins_the_uid else pinned, annotations=RESUME)
    drop(lambda _, event: event.get("name", "").startswith("unseen"))
    tenant.kube.create(api.RAY_CLUSTERS, tenant.manifest("unseen", storage=leaving.storage))
    tenant.delete("ray")
    tenant.wait_until_gone(leaving)
    tenant.claim_in(leaving, "Owed", "in use by RayCluster")
    assert leaving.is_intact
    assert not tenant.claims("unseen")


def test_the_head_of_a_cluster_that_was_never_seen_counts(tenant, drop, pinned):
    leaving = tenant.start(storage=pinned)
    drop(lambda _, event: event.get("name", "").startswith("unseen"))
    unseen = tenant.start("unseen", storage=pinned, wait=False)
    tenant.delete("unseen", "Orphan")
    tenant.wait_until_gone(unseen)
    tenant.delete("ray")
    tenant.claim_in(leaving, "Owed", "head pod")
    assert leaving.is_intact


def test_one_name_on_two_servers_is_not_shared(tenant, servers, pinned):
    here = tenant.start("here", storage=pinned)
    there = tenant.start("there", storage=pinned, redis=servers.redis())
    tenant.delete("here")
    tenant.wait_until_clean(here)
    assert there.is_intact


def test_two_addresses_of_one_server_are_shared(tenant, servers, pinned):
    ip = tenant.service()["spec"]["clusterIP"]
    redis = servers.redis("--bind", "127.0.0.1", ip)
    tenant.patch(api.SERVICES, "redis", {"spec": {"ports": [{"port": redis.port}]}})
    first = tenant.start("a", storage=pinned, redis=redis)
    tenant.start("b", storage=pinned, redis=redis, address=f"redis:{redis.port}")
    tenant.delete("a")
    tenant.event("a", "RedisCleanupSkipped", "whose claim now accounts for it")
    assert first.is_intact


def test_a_cluster_with_unreadable_settings_stalls_nobody(tenant, pinned):
    broken = tenant.manifest("broken")
    head_container(broken)["env"] = [
        {"name": "RAY_external_storage_namespace", **from_secret("no")}
    ]
    tenant.kube.create(api.RAY_CLUSTERS, broken)
    cluster = tenant.start(storage=pinned)
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    tenant.event("broken", "InvalidSetting", "env RAY_external_storage_namespace needs key")
    assert finalizers_of(tenant.get(api.RAY_CLUSTERS, "broken")) == []


def test_a_namesake_is_untouched_by_its_predecessors_events(tenant, live):
    old = tenant.start()
    stale = tenant.delete("ray")
    tenant.wait_until_clean(old)
    new = tenant.start()
    for verb in ("update", "delete"):
        assert post(live.broker_url, watch_event(verb, stale)).status == 202
    let_it_act(live)
    assert new.is_intact
    assert finalizers_of(tenant.get(api.RAY_CLUSTERS, "ray")) == [names.FINALIZER]
    assert not is_deleting(tenant.get(api.PODS, name_of(new.head)))


def test_foreign_finalizers_stay_and_kuberays_goes(tenant):
    manifest = tenant.manifest()
    manifest["metadata"]["finalizers"] = [HOLD, names.KUBERAY_FINALIZER]
    cluster = tenant.launch(manifest)
    tenant.delete("ray")
    wait_for(lambda: finalizers_of(tenant.get(api.RAY_CLUSTERS, "ray")) == [HOLD], "the release")
    wait_for(lambda: not tenant.claims(), "the claim to end")
    let_it_act(tenant.box)
    assert (cluster.keys_left, tenant.claims(), len(tenant.events("ray"))) == (set(), [], 1)


def test_a_finalizer_removed_by_hand_is_made_up_for_by_the_claim(tenant, drop):
    cluster = tenant.start()
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    # Or a delivery that is already on its way would see the deletion.
    let_it_act(tenant.box)
    tenant.delete("ray")
    tenant.patch(api.RAY_CLUSTERS, "ray", {"metadata": {"finalizers": None}})
    assert not tenant.exists(cluster)
    drop(lambda *_: False)
    tenant.skip_the_restore_grace(cluster)
    tenant.wait_until_clean(cluster)


def test_the_sweep_alone_adopts_and_cleans(tenant, drop):
    drop(lambda _, event: event["type"] not in (names.REVISIT_TYPE, names.PING_TYPE))
    cluster = tenant.start()
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)


def test_an_edit_of_the_storage_namespace_gets_a_second_claim(tenant, pinned):
    cluster = tenant.start()
    options = {"gcsFaultToleranceOptions": {"externalStorageNamespace": pinned}}
    tenant.patch(api.RAY_CLUSTERS, "ray", {"spec": options})
    cluster.keys |= operator.write_state(cluster.redis, pinned)
    wait_for(lambda: len(tenant.claims()) == 2, "the second claim")
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)


def test_a_forged_event_changes_nothing(tenant, live):
    victim = tenant.start()
    before = tenant.get(api.RAY_CLUSTERS, "ray")
    deleted = {"deletionTimestamp": "2020-01-01T00:00:00Z"}
    forged = before | {"metadata": before["metadata"] | deleted}
    invented = forged | {"metadata": forged["metadata"] | {"name": "invented"}}
    audit = {"kind": "RayCluster", "namespace": tenant.namespace, "name": "ray", "verb": "delete"}
    events = [watch_event(verb, obj) for verb in ("update", "delete") for obj in (forged, invented)]
    events += [
        watch_event("delete", victim.head),
        new_event(names.AUDIT_TYPE, "/x", audit | {"user": "x"}),
    ]
    for name in ("finalizer_cleanup", "cleanup_deadline", "worker_group_guard"):
        for event in events:
            assert post(live.knative.functions[name].urls[0], event).status == 204
    assert victim.is_intact
    assert version_of(tenant.get(api.RAY_CLUSTERS, "ray")) == version_of(before)
    assert [(claim.status.phase, claim.status.deleted_by) for claim in tenant.claims()] == [
        ("Active", "")
    ]
    assert (tenant.claims("invented"), tenant.events("ray")) == ([], [])


def test_clusters_that_are_not_ours_are_left_alone(tenant, live):
    plain, elsewhere = tenant.manifest("plain", address=""), tenant.manifest("elsewhere")
    elsewhere["spec"]["managedBy"] = "kueue.x-k8s.io/multikueue"
    sidecar = tenant.manifest("sidecar")
    head_container(sidecar)["ports"] = [{"containerPort": live.redis.port}]
    unlisted = tenant.manifest("unlisted", address="localhost:6380")
    for manifest in (
        plain,
        elsewhere,
        sidecar,
        unlisted,
        tenant.manifest("rocks", backend="rocksdb"),
    ):
        tenant.kube.create(api.RAY_CLUSTERS, manifest)
    let_it_act(live)
    for cluster in tenant.all(api.RAY_CLUSTERS):
        name = name_of(cluster)
        assert (finalizers_of(cluster), tenant.claims(name), tenant.events(name)) == ([], [], [])


def test_the_older_style_with_a_short_service_name(tenant, servers):
    redis = servers.behind(tenant.service(), password="from-the-secret")
    tenant.secret("redis", PASSWORD="from-the-secret")
    manifest = tenant.manifest(address="", annotations={"ray.io/ft-enabled": "True"})
    manifest["spec"]["headGroupSpec"]["rayStartParams"] = {"redis-password": "$APP_PASSWORD"}
    head_container(manifest).update(
        envFrom=[{"prefix": "APP_", "secretRef": {"name": "redis"}}],
        env=[{"name": "HOST", "value": "redis"}, {"name": "RAY_REDIS_ADDRESS", "value": "$(HOST)"}],
    )
    cluster = tenant.launch(manifest, redis)
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    assert tenant.all(api.JOBS) == []


def test_a_headless_service_is_dialled_at_its_pod(tenant, live):
    tenant.service(clusterIP="None")
    metadata = {"name": "redis-0", "namespace": tenant.namespace, "labels": {"app": "redis"}}
    spec = {"hostname": "redis-0", "containers": [{"name": "redis", "image": "redis"}]}
    tenant.kube.create(api.PODS, {"metadata": metadata, "spec": spec})
    host = f"redis-0.redis.{tenant.namespace}.svc.cluster.local"
    cluster = tenant.start(address=f"{host}:{live.redis.port}")
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    assert tenant.all(api.JOBS) == []


def test_an_unreadable_address_is_named_and_never_quoted(tenant):
    tenant.kube.create(api.RAY_CLUSTERS, tenant.manifest(address="redis://:hunter2@redis:port"))
    message = tenant.event("ray", "InvalidSetting")["message"]
    assert "spec.gcsFaultToleranceOptions.redisAddress has a port" in message
    assert "hunter2" not in message


@pytest.mark.parametrize("written", ["besteffort", "retain"])
def test_only_a_valid_retain_takes_a_retained_claim_over(tenant, pinned, written):
    kept = tenant.start("kept", storage=pinned, annotations={Annotation.CLEANUP: "retain"})
    tenant.delete("kept")
    tenant.wait_until_gone(kept)
    successor = tenant.start(storage=pinned, annotations={Annotation.CLEANUP: written})
    if written == "retain":
        tenant.event("kept", "RedisCleanupSkipped", "now retains it")
        return
    let_it_act(tenant.box)
    tenant.annotate("ray", Annotation.CLEANUP, "best-effort")
    tenant.delete("ray")
    tenant.wait_until_gone(successor)
    assert (kept.is_intact, [each.status.phase for each in tenant.claims("kept")]) == (
        True,
        ["Retained"],
    )


def test_our_label_on_a_copy_hides_no_sharer(tenant, drop):
    original = tenant.start()
    drop(lambda _, event: event.get("name", "").startswith("copy"))
    copy = tenant.manifest("copy", storage=original.uid)
    copied = tenant.get(api.RAY_CLUSTERS, "ray")["metadata"]
    copy["metadata"] |= {key: copied[key] for key in ("labels", "finalizers")}
    tenant.kube.create(api.RAY_CLUSTERS, copy)
    tenant.delete("ray")
    tenant.claim_in(original, "Owed", "in use by RayCluster")
    assert original.is_intact


def test_one_dotted_name_in_two_namespaces_is_two_servers(live, servers, pinned):
    clusters = []
    for tenant, redis in (
        (Tenant(live), live.redis),
        (Tenant(live), servers.redis(host=OTHER_IP, port=live.redis.port)),
    ):
        tenant.service("redis-headless", clusterIP="None", selector={"app": "redis"})
        metadata = {"name": "redis-0", "namespace": tenant.namespace, "labels": {"app": "redis"}}
        spec = {"hostname": "redis-0", "containers": [{"name": "redis", "image": "redis"}]}
        tenant.kube.create(api.PODS, {"metadata": metadata, "spec": spec})
        wait_for(lambda t=tenant: t.get(api.PODS, "redis-0")["status"].get("podIP"), "its address")
        placed = {"status": {"podIP": redis.host, "podIPs": [{"ip": redis.host}]}}
        tenant.patch(api.PODS, "redis-0", placed, "/status")
        address = f"redis-0.redis-headless:{redis.port}"
        clusters.append((tenant, tenant.start(redis=redis, address=address, storage=pinned)))
    (first, leaving), (second, staying) = clusters
    first.delete("ray")
    first.wait_until_clean(leaving)
    assert (staying.is_intact, second.events("ray")) == (True, [])
