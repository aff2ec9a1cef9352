"""Trouble is found while the cluster lives, by the route that the purge would take."""

import json

import pytest

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import uid_of
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import context_for, deliverer, revisit, watch_event
from tests.support.tenant import from_secret, head_container, head_pod, let_it_act, metric


def wrong_password(tenant, servers):
    redis = servers.redis(password="right")
    tenant.secret("redis", password="wrong")
    manifest = tenant.manifest(address=redis.address, redisPassword=from_secret("redis"))
    mended = {"stringData": {"password": "right"}}
    return redis, manifest, lambda _: tenant.patch(api.SECRETS, "redis", mended)


def untrusted_certificate(tenant, servers):
    redis = servers.tls(mutual=False)
    tenant.secret("tls", ca=servers.tls(mutual=False).pems["RAY_REDIS_CA_CERT"])
    manifest = tenant.manifest(address=redis.address)
    head_container(manifest).update(
        env=[{"name": "RAY_REDIS_CA_CERT", "value": "/tls/ca"}],
        volumeMounts=[{"name": "tls", "mountPath": "/tls"}],
    )
    head_pod(manifest)["volumes"] = [{"name": "tls", "secret": {"secretName": "tls"}}]
    mended = {"stringData": {"ca": redis.pems["RAY_REDIS_CA_CERT"]}}
    return redis, manifest, lambda _: tenant.patch(api.SECRETS, "tls", mended)


def no_unlink(tenant, servers):
    redis = servers.redis()
    redis.client.execute_command("ACL", "SETUSER", "default", "-unlink")
    allow = ("ACL", "SETUSER", "default", "+unlink")
    return (
        redis,
        tenant.manifest(address=redis.address),
        lambda _: redis.client.execute_command(*allow),
    )


def keys_elsewhere(tenant, servers):
    redis = servers.redis()
    manifest = tenant.manifest(address=redis.address)
    return redis, manifest, lambda cluster: operator.write_state(redis.client, cluster.storage)


@pytest.mark.parametrize("route", ["auto", "job"])
@pytest.mark.parametrize(
    ("set_up", "reason", "remedy"),
    [
        (wrong_password, "CredentialsRefused", "Correct the password"),
        (untrusted_certificate, "UntrustedCertificate", "Point RAY_REDIS_CA_CERT at"),
        (no_unlink, "CommandDenied", "Allow this user SCAN, TYPE, HSCAN and UNLINK"),
        (keys_elsewhere, "NoKeys", "write that one in the RayCluster"),
    ],
)
@pytest.mark.slow
def test_trouble_is_a_warning_until_it_is_mended(manual, servers, set_up, reason, remedy, route):
    redis, manifest, mend = set_up(manual, servers)
    manifest["metadata"]["annotations"][names.Annotation.ROUTE] = route
    cluster = manual.launch(manifest, redis, wait=False, has_state=set_up is not keys_elsewhere)
    deliver = deliverer(manual, preflight="all")
    manual.condition(cluster, "False", reason, deliver)
    assert manual.event("ray", "RedisCleanupAtRisk", remedy)["type"] == "Warning"
    mend(cluster)
    found = manual.condition(cluster, "True", "KeysFound", deliver)
    assert redis.client.info()["run_id"][:12] in found.message
    assert (manual.claims()[0].status.last_error, len(manual.all(api.JOBS))) == ("", route == "job")


def test_a_risk_shows_in_every_place(tenant, live, servers):
    redis, manifest, _ = wrong_password(tenant, servers)
    cluster = tenant.launch(manifest, redis)
    tenant.condition(cluster, "False", "CredentialsRefused")
    (row,) = json.loads(tenant.cli("status", "-o", "json").stdout)
    assert (row["purgeable"], "refused the credentials" in row["lastError"]) == ("False", True)
    assert "Purgeable: False (CredentialsRefused at " in tenant.cli("explain", "ray").stdout
    listed = live.plane.kubectl("get", "-n", names.SYSTEM_NAMESPACE, "redisclaim", row["claim"])
    headings, cells = (line.split() for line in listed.splitlines())
    assert cells[headings.index("PURGEABLE")] == "False"
    sweep = live.knative.functions["sweep"].urls[0]
    wait_for(lambda: metric(sweep, "raywarden_claims_at_risk"), "the metric")


def test_it_writes_nothing_and_costs_nothing_at_rest(tenant, servers):
    redis = servers.redis()
    cluster = tenant.start(redis=redis)
    tenant.condition(cluster, "True", "KeysFound")
    let_it_act(tenant.box, sweeps=1)

    def counters():
        info = redis.client.info()
        return info["total_connections_received"], tenant.claims()[0].stored

    before = counters()
    let_it_act(tenant.box, sweeps=4)
    assert counters() == before
    ran = {
        name.removeprefix("cmdstat_")
        for name, stats in redis.client.info("commandstats").items()
        if stats["calls"]
    }
    assert ("scan" in ran, ran & {"unlink", "del", "exec"}, tenant.events("ray")) == (
        True,
        set(),
        [],
    )


def test_a_head_that_turns_ready_is_checked_for_its_keys(manual):
    handler = FinalizerCleanup(context_for(manual.box, "finalizer-cleanup"))
    cluster = manual.start(wait=False, has_state=False)
    name = cluster.head["metadata"]["name"]

    def set_ready(status):
        conditions = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        pod = manual.patch(api.PODS, name, conditions, "/status")
        # A real event comes from the API server's cache, and so never ahead of it.
        manual.kube.cached_after(api.PODS, pod, labels="", namespace=manual.namespace)
        handler(watch_event("update", pod))
        return manual.claims()[0].purgeable.reason

    assert set_ready("False") == "SignedIn"
    operator.write_state(cluster.redis, cluster.storage)
    assert set_ready("True") == "KeysFound"


def test_a_redis_that_is_not_up_yet_holds_up_nothing_and_warns_nobody(manual, servers):
    redis = servers.redis()
    redis.stop()
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest(address=redis.address))
    deliverer(manual, preflight="all")()
    found = manual.claims()[0].purgeable
    assert (found.status, found.reason, manual.events("ray"), manual.all(api.JOBS)) == (
        "Unknown",
        "Unreachable",
        [],
        [],
    )
    assert manual.get(api.RAY_CLUSTERS, "ray")["metadata"]["finalizers"] == [names.FINALIZER]


def test_one_job_serves_all_equal_settings(manual, servers):
    redis = servers.unlisted(password="right")
    alike = [
        manual.start(name, redis=redis, wait=False, redisPassword={"value": "right"})
        for name in "abc"
    ]
    other = manual.start("d", redis=redis, wait=False, redisPassword={"value": "wrong"})
    deliverer(manual, preflight="off")(*"abcd")
    deliver, jobs = deliverer(manual, preflight="all"), set()

    def look():
        deliver(*"abcd")
        jobs.update(map(uid_of, manual.all(api.JOBS)))

    for cluster in alike:
        manual.condition(cluster, "True", "KeysFound", look)
    assert len(jobs) == 2
    manual.condition(other, "False", "CredentialsRefused", look)
    assert [manual.events(name) for name in "abc"] == [[], [], []]


@pytest.mark.parametrize(("mode", "reason"), [("direct", "NotChecked"), ("off", "")])
def test_it_can_be_limited(manual, servers, mode, reason):
    manual.start(redis=servers.unlisted(), wait=False)
    FinalizerCleanup(context_for(manual.box, "finalizer-cleanup", preflight=mode))(revisit(manual))
    assert (manual.claims()[0].purgeable.reason, manual.all(api.JOBS)) == (reason, [])


def test_what_only_the_head_can_know_is_said(tenant):
    manifest = tenant.manifest()
    manifest["spec"]["headGroupSpec"]["rayStartParams"] = {"redis-password": "$(vault read x)"}
    tenant.launch(manifest)
    tenant.event("ray", "RedisCleanupAtRisk", "redis-password has shell syntax")
