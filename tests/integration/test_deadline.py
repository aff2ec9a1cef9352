"""Deletion ends, the Event says why, and the claim sees to the rest."""

import secrets
import time

import pytest

from raywarden.platform import names
from raywarden.platform.context import until_fresh
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, is_deleting, name_of, text, version_of
from raywarden.platform.kube.watch import Watch
from raywarden.platform.names import Annotation
from raywarden.platform.times import WEEK, format_time
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.tenant import HOLD, RESUME, from_secret, head_container, let_it_act

BY_JOB = {Annotation.ROUTE: "job"}
QUOTAS = api.Resource("v1", "ResourceQuota", "resourcequotas")


def released_with_warning(tenant, cluster, reason, cause, waits_with=""):
    """Deletes the cluster, and checks that the Warning was stored before the cluster went.

    The deadline is brought forward only once the claim shows the cause, however long that takes.
    """
    ends = []
    watch = Watch(
        tenant.kube, api.RAY_CLUSTERS, lambda *change: ends.append(change), tenant.namespace
    )
    written = []
    events = Watch(
        tenant.kube, api.EVENTS, lambda _, event: written.append(event), tenant.namespace
    )
    try:
        tenant.delete(cluster.name)
        if reason == "RedisCleanupDeadlineExceeded":
            tenant.claim_in(cluster, "Cleaning", waits_with or cause)
            tenant.annotate(cluster.name, Annotation.TIMEOUT, "1")
        gone = wait_for(lambda: [obj for verb, obj in ends if verb == "DELETED"], "the release", 30)
        event = wait_for(lambda: [each for each in written if each["reason"] == reason], reason)[0]
    finally:
        watch.stop()
        events.stop()
    assert int(version_of(event)) < int(version_of(gone[0]))
    assert event["type"] == "Warning"
    for part in (cause, cluster.storage, "raywarden purge --address="):
        assert part in event["message"]
    tenant.claim_in(cluster, "Owed")


def test_redis_is_down_and_comes_back(tenant, servers):
    redis = servers.redis()
    cluster = tenant.start(redis=redis)
    redis.stop()
    released_with_warning(tenant, cluster, "RedisCleanupDeadlineExceeded", "connection refused")
    redis.start()
    tenant.wait_until_clean(cluster)
    tenant.event("ray", "RedisCleanupSucceeded")


def test_the_head_is_stuck_in_terminating(tenant):
    cluster = tenant.start(hold_head=True)
    cause = f"{name_of(cluster.head)} is still Terminating, with finalizers {HOLD}"
    released_with_warning(
        tenant, cluster, "RedisCleanupDeadlineExceeded", cause, "waiting for head"
    )
    assert cluster.is_intact
    tenant.end_head(cluster)
    tenant.wait_until_clean(cluster)


def test_the_jobs_pod_stays_pending(tenant):
    manifest = tenant.manifest(address="rediss://127.0.0.1:1", annotations=BY_JOB)
    tenant.secret("certificates", ca="x")
    head_container(manifest)["env"] = [{"name": "RAY_REDIS_CA_PATH", "value": "/tls"}]
    head_container(manifest)["volumeMounts"] = [{"name": "tls", "mountPath": "/tls"}]
    pod = manifest["spec"]["headGroupSpec"]["template"]["spec"]
    pod["volumes"] = [{"name": "tls", "secret": {"secretName": "absent"}}]
    cluster = tenant.launch(manifest)
    released_with_warning(tenant, cluster, "RedisCleanupDeadlineExceeded", "its pod is Pending")
    tenant.kube.delete(api.CLAIMS, tenant.claims()[0].stored)


@pytest.mark.parametrize("limited", ["pods", "count/jobs.batch"])
@pytest.mark.slow
def test_a_quota_refuses_the_job_or_its_pod(tenant, limited):
    cluster = tenant.start(annotations=BY_JOB)
    quota = tenant.create(QUOTAS, "none", spec={"hard": {limited: "0"}})
    wait_for(lambda: tenant.get(QUOTAS, "none")["status"].get("used"), "the quota")
    released_with_warning(tenant, cluster, "RedisCleanupDeadlineExceeded", "exceeded quota")
    tenant.kube.delete(QUOTAS, quota)
    tenant.wait_until_clean(cluster)


def test_the_job_is_deleted(tenant, servers):
    redis = servers.unlisted()
    cluster = tenant.start(redis=redis)
    redis.stop()
    tenant.delete("ray")
    wait_for(lambda: tenant.claims()[0].has_job, "the Job")
    tenant.kube.delete(api.JOBS, tenant.all(api.JOBS)[0])
    tenant.wait_until_gone(cluster)
    tenant.event("ray", "RedisCleanupFailed", "was deleted before it finished")
    redis.start()
    tenant.wait_until_clean(cluster)


@pytest.mark.parametrize("route", ["auto", "job"])
@pytest.mark.slow
def test_the_password_is_wrong_and_then_put_right(tenant, servers, route):
    redis = servers.redis(password="right")
    tenant.secret("redis", password="wrong")
    annotations = {Annotation.ROUTE: route}
    cluster = tenant.start(redis=redis, annotations=annotations, redisPassword=from_secret("redis"))
    released_with_warning(tenant, cluster, "RedisCleanupFailed", "refused the credentials")
    assert cluster.is_intact
    tenant.patch(api.SECRETS, "redis", {"stringData": {"password": "right"}})
    tenant.wait_until_clean(cluster)


def test_deleting_a_whole_manifest_does_not_wait_for_the_deadline(tenant, servers):
    redis = servers.behind(tenant.service(), password="secret")
    tenant.secret("redis", password="secret")
    cluster = tenant.start(redis=redis, address="redis:6379", redisPassword=from_secret("redis"))
    redis.stop()
    done = tenant.kubectl(
        "delete", "raycluster/ray", "service/redis", "secret/redis", "--timeout=30s"
    )
    assert done.returncode == 0, done.stderr
    tenant.event("ray", "RedisCleanupSkipped", "does not exist")

    claim = tenant.claim_in(cluster, "Owed")
    long_ago = {"since": format_time(time.time() - WEEK), "nextAttempt": None}
    path = api.CLAIMS.path(names.SYSTEM_NAMESPACE, claim.name)
    until_fresh(lambda: tenant.kube.request("PATCH", path, {"status": long_ago}))
    wait_for(lambda: tenant.claims()[0].status.next_attempt, "another attempt")
    assert tenant.claims()[0].status.obstacle == "ServiceGone"


def test_strict_waits_warns_once_and_yields_to_best_effort(tenant, servers):
    redis = servers.redis(password="right")
    strict = {Annotation.CLEANUP: " Strict ", Annotation.TIMEOUT: "1"}
    cluster = tenant.start(redis=redis, annotations=strict, redisPassword={"value": "wrong"})
    tenant.delete("ray")
    tenant.event("ray", "RedisCleanupDeadlineExceeded", "The cluster stays")
    let_it_act(tenant.box, sweeps=3)
    assert tenant.exists(cluster)
    assert [event["count"] for event in tenant.events("ray", "RedisCleanupDeadlineExceeded")] == [1]
    tenant.annotate("ray", Annotation.CLEANUP, "best-effort")
    tenant.wait_until_gone(cluster)
    tenant.event("ray", "RedisCleanupDeadlineExceeded", "The cluster is released")


def test_strict_is_released_once_redis_returns(tenant, servers):
    redis = servers.redis()
    cluster = tenant.start(
        redis=redis, annotations={Annotation.CLEANUP: "strict", Annotation.TIMEOUT: "1"}
    )
    redis.stop()
    tenant.delete("ray")
    tenant.event("ray", "RedisCleanupDeadlineExceeded")
    redis.start()
    tenant.wait_until_clean(cluster)


@pytest.mark.parametrize("written", ["retain", "retian"])
def test_retain_keeps_the_keys_even_from_a_successor(tenant, written):
    storage = secrets.token_hex(4)
    cluster = tenant.start(storage=storage, annotations={Annotation.CLEANUP: written})
    tenant.delete("ray")
    tenant.wait_until_gone(cluster)
    successor = tenant.start("successor", storage=storage)
    tenant.delete("successor")
    tenant.wait_until_gone(successor)
    tenant.event("successor", "RedisCleanupSkipped", "is retained for")
    assert cluster.is_intact
    assert tenant.claim_in(cluster, "Retained")
    assert bool(tenant.events("ray", "InvalidSetting")) == (written == "retian")


@pytest.mark.parametrize("kind", ["RayService", "RayJob"])
def test_retain_set_on_the_owner_just_before_its_deletion(tenant, drop, kind):
    owner, resource = tenant.owner(kind), api.OWNERS[kind]
    cluster = tenant.launch(operator.create_cluster_for(tenant.kube, owner))
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    tenant.annotate("app", Annotation.CLEANUP, "retain", resource)
    tenant.delete("app", resource=resource)
    drop(lambda *_: False)
    tenant.wait_until_gone(cluster)
    tenant.claim_in(cluster, "Retained")
    assert cluster.is_intact


def test_the_old_clusters_job_deletes_nothing_of_a_successor(tenant, servers):
    redis, storage = servers.redis(), secrets.token_hex(4)
    old = tenant.start("old", redis=redis, storage=storage, annotations=RESUME)
    redis.stop()
    tenant.delete("old")
    wait_for(
        lambda: any(
            text(p, "status", "podIP") for p in tenant.all(api.PODS, labels=names.JOB_LABEL)
        ),
        "the Job",
    )
    tenant.kube.create(api.RAY_CLUSTERS, tenant.manifest("new", redis.address, storage))
    wait_for(
        lambda: not tenant.all(api.JOBS) and not tenant.all(api.PODS), "the Job to be cancelled"
    )
    redis.start()
    tenant.wait_until_gone(old)
    wait_for(lambda: not tenant.claims("old"), "the claim to be handed over")
    assert old.is_intact
    tenant.event("new", "SharedStorageNamespace")
    assert not tenant.events("old", "RedisCleanupFailed")


@pytest.mark.slow
def test_a_late_purge_leaves_keys_that_are_being_written(tenant):
    cluster = tenant.start(hold_head=True, annotations={Annotation.TIMEOUT: "1"})
    tenant.delete("ray")
    tenant.wait_until_gone(cluster)
    tenant.end_head(cluster)

    def writes_until_noticed():
        operator.write_state(cluster.redis, cluster.storage)
        return "still writing" in tenant.claims()[0].status.last_error

    wait_for(writes_until_noticed, "the writer to be noticed")
    assert cluster.is_intact
    tenant.wait_until_clean(cluster)


def test_warnings_come_early(tenant):
    tenant.owner(storage="pinned-by-a-service")
    tenant.event("app", "SharedStorageNamespace", "pins its storage namespace")
    for name, annotations in (("a", {}), ("b", {Annotation.CLEANUP: "retain"})):
        manifest = tenant.manifest(name, storage=tenant.namespace, annotations=annotations)
        manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
        tenant.launch(manifest)
    for name in "ab":
        tenant.event(name, "SharedStorageNamespace", "The keys stay until")
    assert tenant.events("b", "InvalidSetting") == []


@pytest.mark.parametrize("timeout", ["1", "300"])
@pytest.mark.slow
def test_a_cluster_stuck_on_kuberays_finalizer_before_install(tenant, drop, timeout):
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    manifest = tenant.manifest(annotations={Annotation.TIMEOUT: timeout})
    manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
    cluster = tenant.launch(manifest, wait=False)
    tenant.delete("ray")
    let_it_act(tenant.box)
    stuck = tenant.get(api.RAY_CLUSTERS, "ray")
    assert is_deleting(stuck)
    assert finalizers_of(stuck) == [names.KUBERAY_FINALIZER]
    drop(
        lambda _, event: (
            event.get("namespace") == tenant.namespace and event["type"] != names.REVISIT_TYPE
        )
    )
    tenant.wait_until_clean(cluster)


def test_the_deadline_holds_without_finalizer_cleanup(tenant, drop):
    drop(lambda to, _: to == "finalizer-cleanup")
    for name, address in (("readable", None), ("unreadable", "redis:port")):
        manifest = tenant.manifest(name, address, annotations={Annotation.TIMEOUT: "1"})
        manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
        tenant.kube.create(api.RAY_CLUSTERS, manifest)
        tenant.delete(name)
    wait_for(lambda: not tenant.all(api.RAY_CLUSTERS), "both to be released")
    assert [claim.status.phase for claim in tenant.claims("readable")] == ["Owed"]
    tenant.event("unreadable", "RedisCleanupDeadlineExceeded", "no claim can be derived")
