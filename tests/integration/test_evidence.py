"""No stranger's state is purged, and no leak is called a success."""

import itertools
import json
import secrets

import pytest

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import body_of
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.soak.chaos import repeating
from tests.support.command import raywarden
from tests.support.in_process import claimed, deliverer, see_off
from tests.support.restore import restored
from tests.support.tenant import RESUME, Tenant, from_secret, head_container, let_it_act

both_routes = pytest.mark.parametrize("route", ["auto", "job"])


@pytest.fixture
def pinned():
    return f"pinned-{secrets.token_hex(3)}"


def watches(redis):
    return redis.client.info("commandstats").get("cmdstat_watch", {}).get("calls", 0)


@both_routes
def test_a_state_that_a_later_head_has_used_is_kept(tenant, pinned, route):
    annotations = {Annotation.ROUTE: route, Annotation.CLEANUP: "strict"}
    cluster = tenant.start(storage=pinned, annotations=annotations)
    operator.write_state(cluster.redis, pinned, "elsewhere-head-x", "10.1.2.3")
    tenant.delete("ray")
    tenant.wait_until_gone(cluster)
    tenant.event(
        "ray", "RedisCleanupSkipped", "taken the state over: 'elsewhere-head-x' at 10.1.2.3"
    )
    claim = tenant.claim_in(cluster, "Owed", "elsewhere-head-x")
    assert (cluster.is_intact, claim.status.obstacle) == (True, "TakenOver")


@both_routes
@pytest.mark.slow
def test_an_earlier_head_that_still_writes_keeps_the_state_even_once_it_stops(
    tenant, live, pinned, route
):
    client, failures = live.redis.client, []
    operator.write_state(client, pinned, "elsewhere-head-x", "10.1.2.3")
    cluster = tenant.start(storage=pinned, annotations={Annotation.ROUTE: route})
    with repeating(
        itertools.repeat(0.2), lambda: client.hincrby(f"RAY{pinned}@KV", "beat"), failures
    ):
        tenant.delete("ray")
        tenant.event("ray", "RedisCleanupFailed", "a live Ray head is still writing")
    tenant.claim_in(cluster, "Owed", "taken the state over")
    assert (cluster.is_intact, tenant.exists(cluster), failures) == (True, False, [])


@both_routes
@pytest.mark.parametrize("has_predecessor", [False, True])
@pytest.mark.slow
def test_only_a_table_with_strangers_costs_a_watch(tenant, servers, pinned, route, has_predecessor):
    redis = servers.redis()
    if has_predecessor:
        operator.write_state(redis.client, pinned, "earlier-head-x", "10.1.2.3")
    cluster = tenant.start(redis=redis, storage=pinned, annotations={Annotation.ROUTE: route})
    tenant.delete("ray")
    tenant.wait_until_gone(cluster)
    assert cluster.keys_left == set()
    if has_predecessor or route == "job":
        assert bool(watches(redis)) == has_predecessor


def test_the_head_of_a_sharer_that_left_first_is_no_stranger(tenant, pinned):
    first, later = (tenant.start(name, storage=pinned) for name in ("first", "later"))
    tenant.delete("later")
    wait_for(lambda: not tenant.claims_of(later), "the hand-over")
    tenant.delete("first")
    tenant.wait_until_clean(first)


def test_purge_and_orphans_name_the_last_head(tenant, servers):
    redis = servers.redis()
    keys = operator.write_state(redis.client, "left", "theirs-head-b")
    redis.client.hset("RAYleft@NODE", "a", operator.node_row("ours-head-a", "127.0.0.1", 1e9))
    (row,) = json.loads(tenant.cli("orphans", "--address", redis.address, "-o", "json").stdout)
    assert (row["lastHead"]["name"], row["lastHead"]["ip"]) == ("theirs-head-b", "127.0.0.1")
    assert row["lastHead"]["started"] in tenant.cli("orphans", "--address", redis.address).stdout
    purge = ("purge", "--address", redis.address, "--storage-namespace=left", "--watch=never")
    refused = raywarden(*purge, "--own-head=ours-head-a=127.0.0.1")
    assert (refused.returncode, "theirs-head-b" in refused.stderr) == (6, True)
    assert raywarden(*purge, "--own-heads-ended=yesterday").returncode == 2
    assert all(map(redis.client.exists, keys))
    assert raywarden(*purge, "--own-head=theirs-head-b=127.0.0.1").returncode == 0


@pytest.mark.slow
def test_a_head_without_the_switch_keeps_its_state(tenant, servers):
    redis = servers.redis()
    tenant.create(api.CONFIG_MAPS, "ray", data={"RAY_REDIS_ADDRESS": redis.address})
    manifest = tenant.manifest("live", address="")
    head_container(manifest)["envFrom"] = [{"configMapRef": {"name": "ray"}}]
    tenant.kube.create(api.RAY_CLUSTERS, manifest)
    operator.write_state(redis.client, "default")
    tenant.event("live", "RedisCleanupAtRisk", "storage namespace 'default'")
    assert json.loads(tenant.cli("orphans", "--address", redis.address, "-o", "json").stdout) == []

    leaving = tenant.start(redis=redis, storage="default", annotations=RESUME)
    tenant.delete("ray")
    tenant.claim_in(leaving, "Owed", f"in use by RayCluster {tenant.namespace}/live")
    assert (leaving.is_intact, tenant.claims("live")[0].spec.unswitched) == (True, True)


def test_orphans_spares_what_a_running_head_got_from_its_command(tenant, servers):
    redis, cluster = servers.redis(), tenant.start(address="", wait=False, has_state=False)
    operator.write_state(redis.client, "exported", name_of(cluster.head))
    assert json.loads(tenant.cli("orphans", "--address", redis.address, "-o", "json").stdout) == []


def test_two_services_may_be_one_server(live, servers, pinned):
    tenants = [Tenant(live), Tenant(live)]
    addresses = [each.service()["spec"]["clusterIP"] for each in tenants]
    redis = servers.redis("--bind", *addresses, host=addresses[0], port=6379)
    leaving, staying = (t.start(redis=redis, address="redis", storage=pinned) for t in tenants)
    tenants[0].delete("ray")
    tenants[0].event("ray", "RedisCleanupSkipped", "whose claim now accounts for it")
    assert leaving.is_intact
    tenants[1].delete("ray")
    tenants[1].wait_until_clean(staying)


@both_routes
@pytest.mark.slow
def test_an_address_that_leads_to_another_server_is_no_success(tenant, servers, route):
    ip = tenant.service()["spec"]["clusterIP"]
    first = servers.redis("--bind", "127.0.0.1", ip)
    tenant.patch(api.SERVICES, "redis", {"spec": {"ports": [{"port": first.port}]}})
    cluster = tenant.start(redis=first, address=f"redis:{first.port}")
    tenant.condition(cluster, "True", "KeysFound")
    first.client.config_set("bind", "127.0.0.1")
    second = servers.redis(host=ip, port=first.port)
    for key, value in ((Annotation.CLEANUP, "strict"), (Annotation.ROUTE, route)):
        tenant.annotate("ray", key, value)
    tenant.delete("ray")
    tenant.wait_until_gone(cluster)
    message = tenant.event("ray", "RedisCleanupFailed")["message"]
    assert all(each.client.info()["run_id"][:12] in message for each in (first, second))
    tenant.claim_in(cluster, "Owed", "last seen on")
    assert (cluster.is_intact, tenant.events("ray", "RedisCleanupSucceeded")) == (True, [])

    second.stop()
    first.client.config_set("bind", f"127.0.0.1 {ip}")
    tenant.wait_until_clean(cluster)


def test_a_restart_with_the_data_is_no_trouble_for_sharers(tenant, servers, pinned):
    redis = servers.redis("--appendfsync", "always")
    clusters = [tenant.start(name, redis=redis, storage=pinned, hold_head=True) for name in "ab"]
    for cluster in clusters:
        tenant.condition(cluster, "True", "KeysFound")
    redis.stop()
    redis.start()
    for cluster in clusters:
        tenant.delete(cluster.name)
    tenant.end_head(clusters[0])
    tenant.claim_in(clusters[0], "Owed", "head pod of RayCluster")
    tenant.end_head(clusters[1])
    for cluster in clusters:
        tenant.wait_until_clean(cluster)
        assert tenant.events(cluster.name, "RedisCleanupFailed") == []


@pytest.mark.parametrize("hidden", [("-info",), ("-@dangerous", "-@transaction")])
def test_an_empty_replica_proves_nothing(manual, servers, hidden):
    replica = servers.replica_of(servers.redis())
    replica.client.execute_command("ACL", "SETUSER", "default", *hidden)
    manifest = manual.manifest(address=replica.address, annotations={Annotation.TIMEOUT: "2"})
    manual.kube.create(api.RAY_CLUSTERS, manifest)
    deliver = deliverer(manual, preflight="off")
    deliver()
    manual.delete("ray")
    deliver()
    assert "is a read-only replica" in manual.claims()[0].status.last_error
    wait_for(lambda: deliver() and not manual.get(api.RAY_CLUSTERS, "ray"), "the release")
    assert (manual.claims()[0].status.phase, manual.events("ray", "RedisCleanupSucceeded")) == (
        "Owed",
        [],
    )


@pytest.mark.parametrize("keeps_status", [False, True])
def test_a_claim_that_is_restored_before_its_cluster_waits_for_it(live, pinned, keeps_status):
    tenant = Tenant(live)
    cluster = tenant.start(storage=pinned)
    backup = tenant.claims()[0].stored
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    operator.write_state(cluster.redis, pinned, name_of(cluster.head))

    live.kube.create(api.CLAIMS, restored(backup, keeps_status=keeps_status))
    tenant.claim_in(cluster, "Owed", "may yet be restored from a backup")
    tenant.event("ray", "RedisCleanupSkipped", "nothing is purged before")
    let_it_act(live)
    successor = tenant.start(storage=pinned, has_state=False)
    wait_for(lambda: not tenant.claims_of(cluster), "the hand-over")
    assert cluster.is_intact
    tenant.delete("ray")
    tenant.wait_until_gone(successor)
    assert cluster.keys_left == set()


def test_the_wait_for_a_restore_ends(manual, pinned):
    deliver, cluster = deliverer(manual, restore_grace=2), manual.start(storage=pinned, wait=False)
    deliver()
    manual.patch(api.RAY_CLUSTERS, "ray", {"metadata": {"finalizers": None}})
    manual.delete("ray")
    wait_for(lambda: not manual.all(api.PODS), "the head to go")
    deliver()
    assert (cluster.is_intact, manual.claims()[0].status.obstacle) == (True, "PossibleRestore")
    wait_for(lambda: deliver() and not manual.claims(), "the purge")
    assert cluster.keys_left == set()


@pytest.mark.slow
def test_a_retained_claim_survives_a_restore_into_a_new_namespace(tenant, live, servers):
    redis = servers.behind(tenant.service())
    cluster = tenant.start(redis=redis, address="redis", annotations={Annotation.CLEANUP: "retain"})
    tenant.delete("ray")
    backup = tenant.claim_in(cluster, "Retained").stored
    tenant.wait_until_gone(cluster)
    assert tenant.cli("forget", "--yes", "ray").returncode == 0
    for holder in (backup["spec"], backup["spec"]["service"]):
        holder["namespaceUID"] = "as-it-was-before"
    live.kube.create(api.CLAIMS, restored(backup))
    tenant.claim_in(cluster, "Retained")
    let_it_act(live)
    assert (cluster.is_intact, len(tenant.claims())) == (True, 1)
    assert tenant.cli("retry", "--purge-retained", "--yes", "ray").returncode == 0
    tenant.wait_until_clean(cluster)


def test_a_restore_does_not_make_a_strangers_namespace_ours(manual, servers):
    cluster = manual.start(redis=servers.unlisted(), wait=False)
    deliver = deliverer(manual)
    deliver()
    body = manual.claims()[0].stored
    body["spec"] |= {"cluster": body["spec"]["cluster"] | {"name": "gone"}, "namespaceUID": "old"}
    body["metadata"]["name"] += "-gone"
    body["spec"]["headPods"], body["spec"]["claimUID"] = [], ""
    body["spec"]["purgeAsked"] = True
    manual.kube.create(
        api.CLAIMS, restored(body_of(Claim.read(restored(body)), names.SYSTEM_NAMESPACE))
    )
    for _ in range(2):
        wait_for(
            lambda: deliver("gone") and manual.claims("gone")[0].status.last_error, "an attempt"
        )
        (claim,) = manual.claims("gone")
        assert ("is gone" in claim.status.last_error, manual.all(api.JOBS)) == (True, [])
        assert manual.cli("forget", "--yes", claim.name).returncode == 0
        manual.kube.create(api.CLAIMS, restored(claim.stored))
    assert cluster.is_intact


@pytest.mark.parametrize("phase", ["Owed", "Retained"])
def test_deleting_a_claim_by_hand_leaves_an_event(tenant, live, servers, phase):
    mode = "retain" if phase == "Retained" else "best-effort"
    cluster = tenant.start(
        redis=servers.redis(password="unknown"), annotations={Annotation.CLEANUP: mode}
    )
    tenant.delete("ray")
    tenant.wait_until_gone(cluster)
    claim = tenant.claim_in(cluster, phase)
    live.plane.kubectl("delete", "-n", names.SYSTEM_NAMESPACE, "redisclaim", claim.name)
    said = tenant.event("ray", "RedisCleanupSkipped", f"{phase} claim {claim.name} was deleted")
    assert (cluster.storage in said["message"], cluster.is_intact, tenant.claims()) == (
        True,
        True,
        [],
    )


@pytest.mark.slow
def test_a_rotated_password_is_copied_before_its_namespace_goes(live, servers, drop):
    tenant, redis = Tenant(live), servers.redis(password="old")
    tenant.secret("redis", password="old")
    cluster = tenant.start(redis=redis, redisPassword=from_secret("redis"))
    tenant.condition(cluster, "True", "KeysFound")
    let_it_act(live, sweeps=1)
    # Nothing but the namespace's own event may bring the copy up to date.
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    redis.client.config_set("requirepass", "new")
    tenant.patch(api.SECRETS, "redis", {"stringData": {"password": "new"}})
    live.kube.request("DELETE", api.NAMESPACES.path("", tenant.namespace))
    wait_for(lambda: not tenant.get(api.SECRETS, "redis"), "the Secret to go", 90)
    drop(lambda *_: False)
    tenant.wait_until_clean(cluster)


def test_an_heirs_first_head_is_no_stranger_though_it_came_and_went_unseen(manual, monkeypatch):
    monkeypatch.setattr("raywarden.ray.ownership._CLOCK_SLACK", 0)
    deliver, shared = deliverer(manual), {"storage": manual.namespace, "annotations": RESUME}
    first = claimed(manual, deliver, "first", **shared)
    heir = manual.kube.create(api.RAY_CLUSTERS, manual.manifest(**shared))
    deliver()
    see_off(manual, deliver, first)
    deliver()
    assert (manual.claims("first"), first.is_intact) == ([], True)
    cluster = manual.launch(heir, wait=False)
    manual.end_head(cluster)
    see_off(manual, deliver, cluster)
    assert cluster.keys_left == set()
