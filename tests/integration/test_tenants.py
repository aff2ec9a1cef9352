"""What a team can see and do with `edit` and KubeRay's rights in its own namespace."""

import json

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.tenant import Tenant, from_secret, let_it_act, metric


def rows(tenant, *name):
    return json.loads(tenant.cli("status", *name, "-o", "json").stdout)


def await_row(tenant, phase, *name):
    return wait_for(
        lambda: next((r for r in rows(tenant, *name) if r["phase"] == phase), None), phase
    )


@pytest.mark.slow
def test_a_deletion_that_waits_says_why_on_the_cluster_and_its_owner(tenant):
    member = tenant.as_member()
    cluster = tenant.launch(
        operator.create_cluster_for(tenant.kube, tenant.owner()), hold_head=True
    )
    assert await_row(tenant, "Active", "rayservice/app")["cluster"] == cluster.name
    member.delete(api.RAY_CLUSTERS, cluster.body)
    for name in (cluster.name, "app"):
        said = tenant.event(name, "RedisCleanupWaiting", "is still Terminating")["message"]
        assert all(part in said for part in ("It is released by 20", "cleanup=retain"))
    let_it_act(tenant.box)
    assert [event["count"] for event in tenant.events(cluster.name, "RedisCleanupWaiting")] == [1]
    for words in (
        ["app"],
        ["RayService", "app"],
        ["rayservices.ray.io/app"],
        [f"raycluster/{cluster.name}"],
    ):
        assert "is still Terminating" in tenant.cli("explain", *words).stdout
    assert "no RayJob is named app" in tenant.cli("explain", "rayjob/app").stderr
    assert tenant.cli("explain", "pod/app").returncode == 2
    tenant.end_head(cluster)
    tenant.wait_until_clean(cluster)
    assert rows(tenant) == []


def test_an_owed_claim_is_seen_and_retried_after_its_cluster_has_gone(tenant, servers):
    tenant.as_member()
    tenant.secret("redis", password="wrong")
    cluster = tenant.start(
        redis=servers.redis(password="right"), redisPassword=from_secret("redis")
    )
    wait_for(lambda: [row["purgeable"] for row in rows(tenant)] == ["False"], "the preflight")
    tenant.delete("ray")
    tenant.wait_until_gone(cluster)
    assert "refused the credentials" in await_row(tenant, "Owed")["lastError"]
    assert "Next: another attempt" in tenant.cli("explain", "ray").stdout

    claim = tenant.claims()[0]
    later = {"status": {"nextAttempt": "2100-01-01T00:00:00Z"}}
    path = api.CLAIMS.path(names.SYSTEM_NAMESPACE, claim.name)
    wait_for(
        lambda: (
            tenant.kube.request("PATCH", path, later)
            and not let_it_act(tenant.box)
            and tenant.claims()[0].status.next_attempt > "2099"
        ),
        "it to rest",
    )
    tenant.patch(api.SECRETS, "redis", {"stringData": {"password": "right"}})
    assert tenant.cli("retry", "ray").returncode == 0
    tenant.wait_until_clean(cluster)


def test_retained_state_is_listed_and_purged_on_request(tenant, drop):
    tenant.as_member()
    owner = tenant.owner(
        "RayJob", annotations={Annotation.CLEANUP: "retain", Annotation.RETAIN_FOR: "7d"}
    )
    cluster = tenant.launch(operator.create_cluster_for(tenant.kube, owner))
    tenant.delete(cluster.name)
    tenant.wait_until_gone(cluster)
    row = await_row(tenant, "Retained")
    assert (row["ageSeconds"] < 600, row["expiresAt"] > "20", row["mode"]) == (True, True, "retain")
    assert "6d23h" in tenant.cli("status").stdout
    assert "--purge-retained would purge it" in tenant.cli("retry", "rayjob/app").stderr
    # The sweep finds a request whose event is lost.
    drop(lambda _, event: event["type"] not in (names.REVISIT_TYPE, names.PING_TYPE))
    assert tenant.cli("retry", "rayjob/app", "--purge-retained", "--yes").returncode == 0
    tenant.wait_until_clean(cluster)


@pytest.mark.slow
def test_retained_state_ends_by_itself_after_a_warning(tenant):
    cluster = tenant.start(annotations={Annotation.CLEANUP: "retain", Annotation.RETAIN_FOR: "8s"})
    tenant.delete("ray")
    warning = tenant.event("ray", "RedisCleanupWaiting", "will be purged at")
    tenant.wait_until_clean(cluster)
    (purged,) = tenant.events("ray", "RedisCleanupSucceeded")
    assert (warning["type"], warning["firstTimestamp"] < purged["firstTimestamp"]) == (
        "Warning",
        True,
    )


def test_one_tenant_cannot_see_or_retry_anothers_state(tenant, live):
    victim, storage = Tenant(live), f"shared-{tenant.namespace}"
    kept = victim.start(
        "secret-project",
        storage=storage,
        annotations={Annotation.CLEANUP: "retain"},
        hold_head=True,
    )
    own = tenant.start(storage=storage, hold_head=True)
    member = tenant.as_member()
    victim.delete(kept.name)
    theirs = victim.claim_in(kept, "Retained")
    victim.end_head(kept)
    # An unclaimed sharer keeps our claim owed, with a cause that names it.
    unswitched = victim.manifest("secret-sharer", address="")
    variables = {
        "RAY_REDIS_ADDRESS": live.redis.address,
        "RAY_external_storage_namespace": f"b-{storage}",
    }
    container = unswitched["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    victim.kube.create(api.RAY_CLUSTERS, unswitched)
    owed = tenant.start("owed", storage=f"b-{storage}")
    tenant.delete("owed")
    tenant.claim_in(owed, "Owed", "secret-sharer")
    assert "a cluster in another namespace" in await_row(tenant, "Owed")["lastError"]

    answers = [
        tenant.cli(*words) for words in (["status"], ["explain", "ray"], ["explain", "owed"])
    ]
    shown = json.dumps(
        [tenant.all(api.VIEWS), tenant.all(api.EVENTS), [each.stdout for each in answers]]
    )
    assert [each.returncode for each in answers] == [0, 0, 0]
    assert ("secret-" in shown, victim.namespace in shown) == (False, False)
    for words in (
        ["status", "-A"],
        ["explain", theirs.name],
        ["forget", "--yes", "owed"],
        ["retry", "--purge-retained", "--yes", theirs.name],
    ):
        assert tenant.cli(*words).returncode == 1
    with pytest.raises(api.KubeError, match="forbidden"):
        member.get(api.VIEWS, victim.namespace, theirs.name)

    # Even a view that an administrator lets them forge asks for nothing.
    forged = tenant.create(api.VIEWS, theirs.name, spec=theirs.stored["spec"])
    member.patch(
        api.VIEWS, forged, {"metadata": {"labels": {names.REQUEST_LABEL: "purge-retained"}}}
    )
    wait_for(
        lambda: not tenant.get(api.VIEWS, theirs.name)["metadata"].get("labels"), "the request"
    )
    assert ([each.status.phase for each in victim.claims(kept.name)], own.is_intact) == (
        ["Retained"],
        True,
    )


def test_check_says_what_it_may_not_see(tenant):
    tenant.as_member()
    done = tenant.cli("check")
    assert ("not allowed to see" in done.stdout, "missing" in done.stdout, done.returncode) == (
        True,
        False,
        0,
    )


def test_uninstalling_a_cluster_with_its_redis_is_calm(tenant, live, servers):
    service = tenant.service()
    redis = servers.behind(service)
    cluster = tenant.start(redis=redis, address="redis")
    tenant.condition(cluster, "True", "KeysFound")
    tenant.kube.delete(api.SERVICES, service)
    tenant.delete("ray")
    redis.stop()
    tenant.wait_until_gone(cluster)
    claim = tenant.claim_in(cluster, "Owed", "does not exist")
    long_ago = {"status": {"since": "2020-01-01T00:00:00Z"}}
    tenant.kube.request("PATCH", api.CLAIMS.path(names.SYSTEM_NAMESPACE, claim.name), long_ago)
    let_it_act(live)
    (event,) = tenant.events("ray")
    assert (event["type"], "probably been uninstalled" in event["message"]) == ("Normal", True)
    sweep = live.knative.functions["sweep"].urls[0]
    assert metric(sweep, "raywarden_oldest_claim_age_seconds", phase="Owed") < 3600
    assert "Route: none, because its Service does not exist" in tenant.cli("explain", "ray").stdout
    tenant.as_member()
    assert "Route: none, because its Service does not exist" in tenant.cli("explain", "ray").stdout
