"""Serving stops and starts the functions' pods, and nothing is lost with one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import name_of, text
from raywarden.platform.names import Annotation
from raywarden.sandbox.node.pod_network import NODE_IP
from raywarden.sandbox.processes import wait_for
from raywarden.serve.timer import DRIFT_LABEL
from tests.knative.installs import (
    HOME,
    PATIENCE,
    QUICK_SWEEPS,
    await_delivery,
    await_zero,
    pods_of,
    run_helm,
    scaling_down_soon,
    schedule_sweeps,
    served_with,
)
from tests.support.helm import CHART
from tests.support.scripted import ScriptedDashboard
from tests.support.services import app, settled_service

SANDBOX = "defaults"


@pytest.fixture(scope="module", autouse=True)
def _short_window(live):
    with scaling_down_soon(live):
        yield


def upgrade(box, *values, **options):
    flags = ("--reuse-values", "--force-conflicts", *(f"--set-literal={each}" for each in values))
    done = run_helm(box, "upgrade", "raywarden", CHART, *flags, **options)
    schedule_sweeps(box, QUICK_SWEEPS)
    return done


def assert_cleaned(tenant, *clusters):
    for cluster in clusters:
        tenant.wait_until_gone(cluster, PATIENCE)
        tenant.wait_until_clean(cluster)
        reasons = [each["reason"] for each in tenant.events(cluster.name)]
        assert reasons == ["RedisCleanupSucceeded"]


def test_a_deletion_and_a_deadline_from_zero(live, tenant):
    cluster = tenant.start()
    stuck = tenant.start("stuck", hold_head=True, annotations={Annotation.TIMEOUT: "2"})
    await_zero(live)
    log = live.knative.functions["finalizer_cleanup"].log
    before = log.read_text()
    tenant.delete("ray")
    assert_cleaned(tenant, cluster)
    assert "listing the fleet" not in log.read_text().removeprefix(before)

    assert pods_of(live, "cleanup-deadline") == []
    tenant.delete("stuck")
    tenant.wait_until_gone(stuck, PATIENCE)
    assert (len(tenant.events("stuck", "RedisCleanupDeadlineExceeded")), stuck.is_intact) == (
        1,
        True,
    )


def test_a_drift_is_timed_across_pods_and_a_settled_service_keeps_none_awake(live, tenant):
    with ScriptedDashboard(app("old"), host=NODE_IP) as dashboard:
        _, cluster = settled_service(tenant, dashboard.port, app("new"))
        reachable = {"podIP": NODE_IP, "podIPs": [{"ip": NODE_IP}]}
        tenant.patch(api.PODS, name_of(cluster.head), {"status": reachable}, "/status")
        (timer,) = wait_for(lambda: tenant.all(api.REVISIONS, labels=DRIFT_LABEL), "the timer")
        for pod in pods_of(live, "serve-config"):
            live.kube.delete(api.PODS, pod)
        wait_for(lambda: tenant.events("app", "ServeConfigDrift"), "the report", PATIENCE)
        assert tenant.all(api.REVISIONS, labels=DRIFT_LABEL) == [timer]
        dashboard.apps = [app("new")]
        wait_for(lambda: not tenant.all(api.REVISIONS, labels=DRIFT_LABEL), "its end", PATIENCE)
        await_zero(live)


@pytest.mark.parametrize("how", ["scale-down", "kill"])
def test_a_pod_that_goes_in_mid_request(live, tenant, how):
    cluster, redis = tenant.start(), live.redis.client
    redis.client_pause(60_000, all=False)
    try:
        tenant.delete("ray")
        wait_for(lambda: redis.info("clients")["blocked_clients"], "the purge to begin")
        for pod in pods_of(live, "finalizer-cleanup"):
            if how == "kill":
                live.node.crash(pod, "user-container")
            else:
                live.kube.delete(api.PODS, pod)
        if how == "kill":
            wait_for(lambda: not redis.info("clients")["blocked_clients"], "its connection to end")
            assert cluster.is_intact
    finally:
        redis.client_unpause()
    assert_cleaned(tenant, cluster)


def test_an_upgrade_under_load(live, tenant):
    waiting, deleted = [tenant.start(f"ray-{number}") for number in range(12)], []

    def delete_the_next():
        deleted.append(waiting.pop())
        tenant.delete(deleted[-1].name)
        tenant.wait_until_gone(deleted[-1], PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        upgraded = pool.submit(upgrade, live, "settings.jobCpu=99m")
        while served_with(live, "finalizer-cleanup").get("RAYWARDEN_JOB_CPU") != "99m":
            delete_the_next()
            waiting.insert(0, tenant.start(f"more-{len(deleted)}"))
        upgraded.result()
    while waiting:
        delete_the_next()
    assert_cleaned(tenant, *deleted)
    await_delivery(live)


def test_a_bad_upgrade_leaves_the_good_revisions_working(live, tenant):
    direct = tenant.start("direct")
    by_job = tenant.start("job", annotations={Annotation.ROUTE: "job"})
    refused = upgrade(live, "settings.directHosts=redis://cache.example:6379", is_ok=False)
    assert "settings.directHosts must be" in refused.stderr
    await_zero(live)

    # Only the functions' own parser sees what is wrong with this address.
    upgrade(live, "settings.directHosts=[1::2::3]", "image.tag=broken")
    log = live.knative.functions["finalizer_cleanup"].log
    wait_for(lambda: "bad settings" in log.read_text(), "the new revision to fail", PATIENCE)
    for cluster in (direct, by_job):
        tenant.delete(cluster.name)
    assert_cleaned(tenant, direct, by_job)
    status = live.kube.get(knative.KNATIVE_SERVICES, HOME, "finalizer-cleanup")["status"]
    assert text(status, "latestReadyRevisionName") != text(status, "latestCreatedRevisionName")

    run_helm(live, "rollback", "raywarden", "--force-conflicts")
    schedule_sweeps(live, QUICK_SWEEPS)
    await_delivery(live)
