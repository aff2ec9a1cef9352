"""Many short RayJobs: keeping what failed, and telling what happened."""

import json
import time

import pytest
import urllib3
import yaml

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.knative import TRIGGERS
from raywarden.platform.kube.objects import name_of, true_condition, uid_of
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.times import DAY, parse_time
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.functions import running_function
from tests.support.in_process import audit_event, claimed, deliverer, make_due, see_off
from tests.support.tenant import Tenant, let_it_act
from tests.support.webhook import encoded

ON_FAILURE, RETAIN = {Annotation.CLEANUP: "retain-on-failure"}, {Annotation.CLEANUP: "retain"}
EXAMPLE = ROOT / "docs/examples/subscriber"


def attempt(tenant, job, deliver=None, **how):
    cluster = tenant.launch(operator.create_cluster_for(tenant.kube, job), wait=not deliver, **how)
    report(
        tenant, job, rayClusterName=cluster.name, jobStatus="RUNNING", jobDeploymentStatus="Running"
    )
    if deliver:
        deliver(cluster.name)
    return cluster


def report(tenant, job, **status):
    tenant.patch(api.RAY_JOBS, name_of(job), {"status": status}, "/status")


@pytest.mark.parametrize("is_default", [False, True])
@pytest.mark.slow
def test_only_attempts_that_failed_or_are_unknown_keep_their_state(manual, is_default):
    deliver = deliverer(manual, **({"default_cleanup": "retain-on-failure"} if is_default else {}))
    job = manual.owner(
        "RayJob", "job", {} if is_default else ON_FAILURE | {Annotation.RETAIN_FOR: "7d"}
    )
    kept = []
    for result, stage in (
        ("FAILED", "Retrying"),
        ("RUNNING", "Suspending"),
        ("SUCCEEDED", "Complete"),
        ("RUNNING", "Running"),
    ):
        cluster = attempt(manual, job, deliver)
        report(manual, job, jobStatus=result, jobDeploymentStatus=stage)
        see_off(manual, deliver, cluster)
        kept.append(cluster.is_intact)
    assert kept == [True, False, False, True]
    said = [each["message"] for each in manual.events("job")]
    assert sorted(words in each for each in said for words in ["attempt failed"]) == [False] * 3 + [
        True
    ]
    assert sum("Purged" in each for each in said) == 2

    done = manual.cli("retry", "rayjob/job", "--purge-retained", stdin="y\n")
    assert (done.returncode, done.stderr.count(" retains ")) == (0, 2), done.stderr
    deliver("job", kind="RayJob")
    assert sum("(deleted by admin)" in each["message"] for each in manual.events("job")) == 2
    assert "nothing is kept or owed" in manual.cli("explain", "rayjob/job").stdout
    assert manual.cli("explain", "rayjob/typo").returncode == 1


def test_a_success_is_on_record_before_its_rayjob_goes(manual):
    deliver, job = deliverer(manual), manual.owner("RayJob", "job", ON_FAILURE)
    cluster = attempt(manual, job, deliver)
    report(manual, job, jobStatus="SUCCEEDED", jobDeploymentStatus="Complete")
    manual.delete("job", resource=api.RAY_JOBS)
    deliver("job", kind="RayJob")
    wait_for(lambda: deliver(cluster.name) and not cluster.keys_left, "the purge")


def test_whoever_deleted_the_owner_is_named_and_no_controller(tenant):
    cluster = attempt(tenant, tenant.owner("RayJob", "job"))
    tenant.kubectl("--as=alice", "--as-group=system:masters", "delete", "rayjob", "job")
    tenant.wait_until_clean(cluster)
    said = tenant.event(cluster.name, Reason.SUCCEEDED, "(deleted by alice)")["message"]
    assert said.count("deleted by") == 1


def test_an_expiry_is_nobodys_deletion(manual):
    deliver = deliverer(manual)
    job = manual.owner("RayJob", "job", {Annotation.RETAIN_FOR: "1s"})
    cluster = attempt(manual, job, deliver)
    see_off(manual, deliver, cluster)
    for user in ("system:serviceaccount:ray:anything", "system:kube-controller-manager"):
        deliver.handle(
            audit_event(manual.box, manual.namespace, cluster.name, user, uid=cluster.uid)
        )
    wait_for(lambda: deliver(cluster.name) and not cluster.keys_left, "the expiry")
    deliver.handle(audit_event(manual.box, manual.namespace, cluster.name, "bob", uid=cluster.uid))
    assert manual.event(cluster.name, Reason.SUCCEEDED)["message"].endswith(
        "(its retention expired)"
    )
    assert "system:" not in json.dumps([each["message"] for each in manual.events(cluster.name)])


@pytest.mark.parametrize("is_tenant", [False, True])
@pytest.mark.slow
def test_retain_outlasts_gitops_and_its_owner(tenant, is_tenant):
    plain = {Annotation.CLEANUP: "best-effort"}
    cluster = attempt(tenant, tenant.owner("RayJob", "job", plain))
    wait_for(lambda: tenant.all(api.VIEWS), "its view")
    if is_tenant:
        tenant.as_member()
    done = tenant.cli("retain", "rayjob/job", "--for", "1h")
    assert "for 1h after its cluster is deleted" in done.stdout, done.stderr
    tenant.annotate("job", "example.com/synced", "again", api.RAY_JOBS)
    tenant.delete("job", resource=api.RAY_JOBS)
    tenant.claim_in(cluster, "Retained")
    tenant.wait_until_gone(cluster)
    wait_for(
        lambda: [v["status"]["phase"] for v in tenant.all(api.VIEWS)] == ["Retained"], "its view"
    )
    longer = json.loads(tenant.cli("retain", "rayjob", "job", "--for=30d", "-o", "json").stdout)
    assert parse_time(longer["expiresAt"]) == pytest.approx(time.time() + 30 * DAY, abs=60)
    assert tenant.cli("retain", cluster.name, "--for=1M").returncode == 2
    assert (cluster.is_intact, tenant.events(cluster.name, Reason.INVALID_SETTING)) == (True, [])


@pytest.mark.parametrize("is_undone", [False, True])
@pytest.mark.slow
def test_only_the_command_undoes_retain(manual, is_undone):
    deliver, cluster = deliverer(manual), manual.start(wait=False)
    deliver()
    assert manual.cli("retain", "ray").returncode == 0
    manual.annotate("ray", Annotation.CLEANUP, "strict")
    if is_undone:
        assert "are purged" in manual.cli("retain", "ray", "--undo").stdout
    see_off(manual, deliver, cluster)
    assert cluster.is_intact != is_undone


def test_a_command_that_writes_stays_in_its_namespace(bare):
    ours, theirs = Tenant(bare), Tenant(bare)
    deliver, name = deliverer(theirs), f"web-{theirs.namespace}"
    see_off(theirs, deliver, claimed(theirs, deliver, storage=name, annotations=RETAIN))
    assert ours.cli("retry", "--purge-retained", "--yes", name).returncode == 1
    assert ours.cli("explain", name).returncode == 0


def test_a_post_mortem_gets_no_warning_and_its_rayjob_keeps_the_state(manual):
    deliver, job = deliverer(manual), manual.owner("RayJob", "job", ON_FAILURE)
    failed = attempt(manual, job, deliver)
    report(manual, job, jobStatus="FAILED", jobDeploymentStatus="Failed")
    see_off(manual, deliver, failed)
    manual.start("post-mortem", storage=failed.storage, annotations=RETAIN, wait=False)
    deliver("post-mortem")
    make_due(manual, failed.name)
    wait_for(lambda: deliver(failed.name) and not manual.claims(failed.name), "the handover")
    assert {each["type"] for each in manual.all(api.EVENTS)} == {"Normal"}
    assert "next-start" not in json.dumps(manual.all(api.EVENTS))
    assert failed.storage in manual.cli("explain", "rayjob/job").stdout


def test_the_example_subscriber_sums_what_left_redis(live, servers, outcomes, tmp_path):
    redis, tenants, expected = servers.redis(), [Tenant(live), Tenant(live)], {}
    with running_function("subscriber", tmp_path, EXAMPLE / "main.py") as url:
        trigger = yaml.safe_load((EXAMPLE / "trigger.yaml").read_text())
        trigger["spec"]["subscriber"] = {"uri": url}
        made = live.kube.create(TRIGGERS, trigger)
        wait_for(
            lambda: true_condition(
                live.kube.get(TRIGGERS, names.SYSTEM_NAMESPACE, "purged"), "Ready"
            ),
            "it",
        )
        let_it_act(live, 1)
        for count, tenant in enumerate(tenants, 1):
            job = tenant.owner("RayJob", "job", address=redis.address)
            for _ in range(count):
                cluster = attempt(tenant, job, redis=redis)
                tenant.condition(cluster, "True", "KeysFound")
                redis.client.hset(f"RAY{cluster.storage}@KV", "package", "x" * 100_000)
                size = sum(redis.client.memory_usage(key, 0) for key in cluster.keys)
                tenant.delete(cluster.name)
                tenant.wait_until_clean(cluster)
            expected[tenant.namespace] = {
                "clusters": count,
                "keys": 5 * count,
                "bytes": pytest.approx(size * count, rel=0.01),
            }

        def sums():
            lines = (tmp_path / "subscriber.log").read_text().splitlines()
            return json.loads(lines[-1]) if lines else {}

        wait_for(lambda: sums() == expected, "the sums")
        live.kube.delete(TRIGGERS, made)
        (first,) = outcomes(tenants[0])
        attributes = {"ce-type": f"{names.OUTCOME_PREFIX}{Reason.SUCCEEDED}", "ce-id": "pushed"}
        push = {"message": {"attributes": attributes, "data": encoded(json.dumps(first).encode())}}
        assert [urllib3.request("POST", url, json=push).status for _ in range(2)] == [204, 204]
        assert sums()[tenants[0].namespace]["clusters"] == 2
    last = outcomes(tenants[1])[-1]
    assert (last["owner"]["uid"], last["route"], last["cause"]) == (
        uid_of(job),
        "direct",
        "Deleted",
    )


@pytest.mark.slow
def test_invoke_is_aimed_and_says_why_nothing_is_done(manual):
    deliver, cluster = deliverer(manual), manual.start(wait=False, hold_head=True)
    deliver()
    manual.delete("ray")
    deliver()

    def invoke(sample, *options):
        settings = {"RAYWARDEN_DIRECT_HOSTS": "127.0.0.1"}
        return manual.cli(
            "invoke", ROOT / f"events/{sample}.json", "--dry-run", *options, env=settings
        ).stdout

    (following,) = (
        c["next"] for c in json.loads(manual.cli("explain", "ray", "-o", "json").stdout)["claims"]
    )
    for sample in ("revisit", "raycluster-deleting", "head-pod-deleted"):
        said = invoke(sample, "--object", "ray", "--function=finalizer_cleanup")
        assert (f"Next: {following}" in said, "Release" in said) == (True, False), said
    assert f"there is no RayJob {manual.namespace}/none" in invoke(
        "revisit", "--object=rayjob/none"
    )
    assert "there is no RayCluster team-a/demo" in invoke("raycluster-updated")
    assert "does not act on" in invoke("rayjob-added", "--function=serve_config")
    assert cluster.is_intact
