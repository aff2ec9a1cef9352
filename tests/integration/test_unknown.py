"""Evidence that is missing, old or too large keeps the keys, and what remains stays listed."""

import time

import pytest

from raywarden.cleanup.apply.step import apply
from raywarden.cleanup.model import steps
from raywarden.cleanup.observe.credentials import open_session
from raywarden.cleanup.observe.step import observe, read
from raywarden.cleanup.reconcile import reconcile
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, name_of, text
from raywarden.platform.names import Annotation
from raywarden.platform.redis.errors import Busy
from raywarden.platform.times import format_time
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import claimed, context_for, deliverer, make_due, see_off
from tests.support.servers import OTHER_IP
from tests.support.tenant import RESUME, Tenant, from_secret, head_container, metric

both_routes = pytest.mark.parametrize("route", ["auto", "job"])


@pytest.fixture
def deliver(manual):
    return deliverer(manual)


def owed_because(tenant, cluster):
    (claim,) = tenant.claims_of(cluster)
    assert (claim.status.phase, cluster.is_intact) == ("Owed", True)
    return claim.status.last_error


@both_routes
def test_a_later_head_keeps_the_state_of_a_uid_too(manual, deliver, route):
    cluster = claimed(manual, deliver, annotations={Annotation.ROUTE: route})
    operator.write_state(cluster.redis, cluster.storage, "elsewhere-head-x", "10.1.2.3")
    see_off(manual, deliver, cluster)
    assert "taken the state over" in owed_because(manual, cluster)


def test_a_later_head_is_found_among_100_000_rows(manual, deliver, servers):
    cluster = claimed(manual, deliver, redis=servers.redis(), storage="many")
    worker = operator.node_row("worker", "10.0.0.9", time.time(), is_head=False)
    cluster.redis.hset("RAYmany@NODE", mapping=dict.fromkeys(range(100_000), worker))
    operator.write_state(cluster.redis, "many", "elsewhere-head-x", "10.1.2.3")
    see_off(manual, deliver, cluster)
    assert "elsewhere-head-x" in owed_because(manual, cluster)


@both_routes
def test_a_table_that_may_not_be_read_keeps_the_keys(manual, deliver, servers, route):
    cluster = claimed(manual, deliver, redis=servers.redis(), annotations={Annotation.ROUTE: route})
    cluster.redis.execute_command("ACL", "SETUSER", "default", "-hscan")
    see_off(manual, deliver, cluster)
    assert "needs HSCAN" in owed_because(manual, cluster)
    cluster.redis.execute_command("ACL", "SETUSER", "default", "+hscan")
    make_due(manual)
    wait_for(lambda: deliver() and not cluster.keys_left, "the purge")


def test_state_that_our_head_never_ran_on_is_kept_and_listed(manual, deliver):
    client, storage = manual.box.redis.client, manual.namespace
    keys = operator.write_state(client, storage, "quiet-head-x", "10.1.2.3")
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest(storage=storage))
    deliver()
    manual.delete("ray")
    deliver()
    (claim,) = manual.claims()
    assert (claim.status.phase, client.exists(*keys)) == ("Owed", len(keys))
    assert "no head of this cluster ever ran on it" in claim.status.last_error


def test_a_restored_head_without_an_owner_keeps_the_originals_state(manual, deliver):
    original, copy = claimed(manual, deliver), Tenant(manual.box)
    pod = operator.head_for(original.body)
    del pod["metadata"]["ownerReferences"]
    pod["metadata"]["namespace"] = copy.namespace
    manual.kube.create(api.PODS, pod)
    see_off(manual, deliver, original)
    assert "head pod of" in owed_because(manual, original)

    # Its cluster, restored later and with a new UID, answers for that state too.
    body = copy.kube.create(api.RAY_CLUSTERS, copy.manifest())
    deliverer(copy)()
    deliverer(copy)()
    assert {c.spec.storage_namespace for c in copy.claims()} == {
        original.uid,
        body["metadata"]["uid"],
    }
    assert copy.events("ray", "HeadHeld") == []


def test_a_sharer_whose_address_cannot_be_read_counts(manual, deliver):
    cluster = claimed(manual, deliver, storage=manual.namespace, annotations=RESUME)
    sharer = manual.manifest("sharer", "$(HOST)", storage=manual.namespace)
    head_container(sharer)["env"] = [{"name": "HOST", **from_secret("missing")}]
    manual.kube.create(api.RAY_CLUSTERS, sharer)
    see_off(manual, deliver, cluster)
    assert "in use by RayCluster" in owed_because(manual, cluster)


@pytest.mark.parametrize("is_one_server", [True, False])
@pytest.mark.slow
def test_a_sighting_from_before_two_failovers_tells_nothing(manual, servers, is_one_server):
    deliver, first = deliverer(manual, preflight="all"), servers.redis()
    second = servers.replica_of(first)
    third = servers.replica_of(second) if is_one_server else servers.redis()
    # The identities must show the servers up at the same time, and uptime has whole seconds.
    wait_for(lambda: third.client.info()["uptime_in_seconds"] >= 2, "the servers to age")
    address = f"external.test:{first.port}"
    claimed(manual, deliver, "sharer", redis=first, address=address, storage="pinned")
    wait_for(lambda: deliver("sharer") and manual.claims("sharer")[0].spec.server, "its preflight")
    if is_one_server:
        second.client.replicaof("NO", "ONE")
        promoted = second.client.info()["master_replid"]
        wait_for(lambda: third.client.info()["master_replid"] == promoted, "the first failover")
        third.client.replicaof("NO", "ONE")
        first.stop()
        third.client.config_set("port", first.port)
        third.port, third.address = first.port, first.address
        third.client = first.client
    ours = claimed(manual, deliver, redis=third, storage="pinned", has_state=not is_one_server)
    manual.end_head(ours)
    manual.delete("ray")
    wait_for(lambda: deliver("ray", "sharer") and not manual.exists(ours), "the release")
    assert bool(third.client.exists("RAYpinned@NODE")) == is_one_server


def test_a_copy_on_the_old_server_stays_listed(manual, deliver, servers):
    ip = manual.service()["spec"]["clusterIP"]
    old = servers.redis("--bind", "127.0.0.1", ip)
    new = servers.redis(host=OTHER_IP, port=old.port)
    manual.patch(api.SERVICES, "redis", {"spec": {"ports": [{"port": old.port}]}})
    wait_for(lambda: new.client.info()["uptime_in_seconds"] >= 2, "the servers to age")
    cluster = claimed(manual, deliver, redis=old, address=f"redis:{old.port}")
    operator.write_state(new.client, cluster.storage, name_of(cluster.head))

    def point_at(server, away):
        away.client.config_set("bind", away.host)
        server.client.config_set("bind", f"{server.host} {ip}")

    point_at(new, old)
    see_off(manual, deliver, cluster)
    assert ("a copy may be left" in owed_because(manual, cluster), new.client.dbsize()) == (True, 0)
    point_at(old, new)
    make_due(manual)
    deliver()
    assert (cluster.keys_left, manual.claims()) == (set(), [])


@pytest.mark.parametrize("has_restarted", [True, False])
def test_a_redis_that_restarts_empty_ends_the_claim_if_its_pod_shows_that(
    manual, deliver, servers, has_restarted
):
    redis = servers.behind(manual.service())
    metadata = {"name": "redis", "namespace": manual.namespace, "labels": {"app": "redis"}}
    spec = {"containers": [{"name": "redis", "image": "redis"}]}
    manual.kube.create(api.PODS, {"metadata": metadata, "spec": spec})
    wait_for(lambda: text(manual.get(api.PODS, "redis"), "status", "podIP"), "its pod")
    cluster = claimed(manual, deliver, redis=redis, address="redis")
    redis.stop()
    servers.behind(manual.get(api.SERVICES, "redis"))
    (status,) = manual.get(api.PODS, "redis")["status"]["containerStatuses"]
    status["state"]["running"]["startedAt"] = format_time(time.time() - (not has_restarted) * 900)
    manual.patch(api.PODS, "redis", {"status": {"containerStatuses": [status]}}, "/status")
    see_off(manual, deliver, cluster)
    expected = "RedisCleanupSkipped" if has_restarted else "RedisCleanupFailed"
    assert [event["reason"] for event in manual.events("ray")] == [expected]
    assert len(manual.claims()) == (not has_restarted)


def test_state_without_the_switch_is_listed_until_it_is_gone(manual, deliver):
    manifest, client = manual.manifest(address=""), manual.box.redis.client
    given = {
        "RAY_REDIS_ADDRESS": manual.box.redis.address,
        "RAY_external_storage_namespace": manual.namespace,
    }
    head_container(manifest)["env"] = [{"name": k, "value": v} for k, v in given.items()]
    manual.kube.create(api.RAY_CLUSTERS, manifest)
    keys = operator.write_state(client, manual.namespace, "ray-head-x")
    deliver()
    assert finalizers_of(manual.get(api.RAY_CLUSTERS, "ray")) == []
    manual.delete("ray")
    deliver()
    assert ([c.status.phase for c in manual.claims()], client.exists(*keys)) == (
        ["Owed"],
        len(keys),
    )
    client.delete(*keys)
    make_due(manual)
    deliver()
    assert manual.claims() == []


def test_a_cluster_with_no_room_for_marks_gets_its_finalizer(manual, deliver):
    annotations = {Annotation.CLEANUP: "strict", "example.com/large": "x" * (256 * 1024 - 60)}
    claimed(manual, deliver, storage=manual.namespace, annotations=annotations)
    assert finalizers_of(manual.get(api.RAY_CLUSTERS, "ray")) == [names.FINALIZER]


def test_state_that_was_kept_for_a_sharer_and_then_goes_is_reported(tenant, live):
    leaving, staying = (tenant.start(name, storage=tenant.namespace) for name in ("ray", "heir"))
    tenant.condition(staying, "True", "KeysFound")
    tenant.delete("ray")
    tenant.event("ray", "RedisCleanupSkipped", "Kept")
    # As after another's purge: the live head writes KV again, and nothing else.
    leaving.redis.delete(*(key for key in leaving.keys if not key.endswith(b"@KV")))
    assert tenant.event("heir", "RedisStateLost", "NODE table has gone")["type"] == "Warning"
    tenant.condition(staying, "True", "StateLost")
    urls = {name: each.urls[0] for name, each in live.knative.functions.items()}
    wait_for(lambda: metric(urls["sweep"], "raywarden_lost_states"), "the gauge")
    assert metric(urls["finalizer_cleanup"], "raywarden_outcomes_total", reason="RedisStateLost")


def test_a_purge_removes_only_the_keys_that_were_judged(manual, deliver):
    cluster, context = claimed(manual, deliver), context_for(manual.box, "finalizer-cleanup")
    snapshot = observe(context, manual.namespace, "ray")
    session, (claim,) = open_session(context), snapshot.claims
    read(context, session, snapshot, steps.NeedKeys(claim))
    # As when another claim of that name has had its turn.
    session.close()
    with pytest.raises(Busy):
        apply(context, session, snapshot, steps.Purge(claim))
    assert cluster.is_intact


def test_a_dry_run_rehearses_the_purge_of_a_cluster_that_it_never_claimed(manual):
    manifest = manual.manifest()
    manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
    cluster = manual.launch(manifest, wait=False)
    manual.end_head(cluster)
    manual.delete("ray")
    context = context_for(manual.box, "finalizer-cleanup", dry_run=True)
    rehearsed = reconcile(context, observe(context, manual.namespace, "ray"))
    assert [each.status.settled for each in rehearsed.claims] == [True]
    assert (cluster.is_intact, manual.claims()) == (True, [])
