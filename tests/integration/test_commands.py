"""The commands that inspect and steer, as their users run them."""

import json
import re
import threading

import pytest

from raywarden.cleanup.handler import CleanupDeadline, FinalizerCleanup
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, is_deleting, name_of, version_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from raywarden.worker_groups.handler import WorkerGroupGuard
from tests.support.command import raywarden
from tests.support.in_process import context_for, revisit
from tests.support.tenant import HOLD, from_secret
from tests.support.webhook import webhook


def as_json(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_status_and_explain_follow_a_stuck_cluster(tenant):
    cluster = tenant.start(hold_head=True)
    (row,) = as_json(tenant.cli("status", "-o", "json"))
    assert (row["phase"], row["route"], row["secondsLeft"]) == ("Active", "direct", None)
    assert "is not being deleted" in tenant.cli("explain", "ray").stdout
    assert "still exists" in tenant.cli("forget", "--yes", "ray").stderr

    tenant.delete("ray")
    tenant.claim_in(cluster, "Cleaning")
    heading, line = tenant.cli("status").stdout.splitlines()
    assert heading.split()[:4] == ["NAMESPACE", "CLUSTER", "CLAIM", "PHASE"]
    assert re.search(r"Cleaning +- +direct +\w+ +[1-5]m(\d+s)? +\S+ +waiting for head pod", line), (
        line
    )
    told = as_json(tenant.cli("explain", "ray", "-o", "json"))
    assert tenant.claims()[0].status.deadline in told["next"]
    assert (
        told["claims"][0]["why"]
        == f"head pod {name_of(cluster.head)} is still Terminating, with finalizers {HOLD}."
    )
    tenant.end_head(cluster)
    tenant.wait_until_clean(cluster)
    missing = tenant.cli("explain", "ray")
    assert (missing.returncode, "is named ray" in missing.stderr) == (1, True)


@pytest.mark.slow
def test_retained_state_is_purged_or_forgotten_only_on_request(tenant):
    purged, forgotten = (
        tenant.start(name, annotations={Annotation.CLEANUP: "retain"}) for name in "ab"
    )
    for cluster in (purged, forgotten):
        tenant.delete(cluster.name)
        tenant.wait_until_gone(cluster)
    assert "--purge-retained would purge it" in tenant.cli("retry", "a").stderr
    assert tenant.cli("retry", "--purge-retained", "a", stdin="n\n").returncode == 1
    assert tenant.cli("forget", "b").returncode == 1
    assert [claim.status.phase for name in "ab" for claim in tenant.claims(name)] == [
        "Retained"
    ] * 2

    assert tenant.cli("retry", "--purge-retained", "a", stdin="y\n").returncode == 0
    assert as_json(tenant.cli("forget", "-y", "b", "-o", "json"))["forgotten"]
    tenant.wait_until_clean(purged)
    assert (forgotten.is_intact, tenant.claims("b")) == (True, [])


@pytest.mark.slow
def test_orphans_deletes_only_what_nothing_uses_or_writes(tenant, servers):
    redis = servers.redis()
    used = tenant.start(redis=redis)
    elsewhere = operator.write_state(redis.client, "written-from-elsewhere")
    operator.write_state(redis.client, "leaked")
    redis.client.hset("old-leak", "old-leak@KV:key", "x" * 50_000)
    redis.client.hset("session", "user", 1)
    command = ("orphans", "--address", redis.address, "--watch-seconds=1", "-o", "json")
    before = set(redis.client.scan_iter())

    rows = {row["storageNamespace"]: row for row in as_json(tenant.cli(*command))}
    assert {name: row["keys"] for name, row in rows.items()} == {
        "leaked": 5,
        "old-leak": 1,
        "written-from-elsewhere": 5,
    }
    assert rows["old-leak"]["bytes"] > 50_000
    assert tenant.cli(*command, "--delete", stdin="n\n").returncode == 1
    assert "not an orphan" in tenant.cli(*command, "--delete", "-y", "--only", used.storage).stderr
    assert set(redis.client.scan_iter()) == before

    stop = threading.Event()

    def write():
        while not stop.wait(0.1):
            operator.write_state(redis.client, "written-from-elsewhere")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        results = [row["result"] for row in as_json(tenant.cli(*command, "--delete", "--yes"))]
    finally:
        stop.set()
        writer.join()
    assert results == ["deleted", "deleted", "skipped: in use"]
    assert set(redis.client.scan_iter()) == used.keys | elsewhere | {b"session"}


def test_check_names_every_failure_with_its_remedy(manual):
    container = {"name": "operator", "image": "example/kuberay/operator:v1.7.0"}
    labels = {"app": "operator"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    manual.create(api.Resource("apps/v1", "Deployment", "deployments"), "operator", spec=spec)
    done = manual.cli("check", "-o", "json")
    problems = [each for each in json.loads(done.stdout) if each["result"] != "ok"]
    assert done.returncode == 1
    assert all(each["remedy"] for each in problems)
    said = " ".join(each["message"] for each in problems)
    assert "own cleanup is on in" in done.stdout
    for part in (
        "Service cleanup-deadline",
        "Trigger ",
        "PingSource ",
    ):
        assert part in said
    assert manual.cli("check", "--pre").returncode == 0


@pytest.mark.parametrize(
    "command", ["check", "status", "explain x", "retry x", "forget x", "detach -y"]
)
def test_a_missing_kubeconfig_is_a_plain_error(tmp_path, command):
    done = raywarden(*command.split(), "--kubeconfig", tmp_path / "none")
    assert done.returncode == 1
    assert "cannot load the Kubernetes configuration" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_invoke_rehearses_and_then_acts(manual, tmp_path):
    cluster = manual.start(wait=False)
    sample = (ROOT / "events/raycluster-added.json").read_text()
    file = tmp_path / "event.json"
    file.write_text(sample.replace("team-a", manual.namespace).replace('"demo"', '"ray"'))

    assert "would create RedisClaim" in manual.cli("invoke", file, "--dry-run").stdout
    assert (manual.claims(), finalizers_of(manual.get(api.RAY_CLUSTERS, "ray"))) == ([], [])
    assert "added the finalizer" in manual.cli("invoke", file).stdout
    manual.end_head(cluster)
    manual.delete("ray")
    assert "would purge" in manual.cli("invoke", file, "--dry-run").stdout
    assert (cluster.is_intact, manual.exists(cluster)) == (True, True)
    steps = as_json(manual.cli("invoke", file, "-o", "json"))["steps"]
    assert "RedisCleanupSucceeded" in [step.get("reason") for step in steps]
    manual.wait_until_clean(cluster)


@pytest.mark.slow
def test_invoke_takes_every_sample(tenant, live, tmp_path):
    for sample in sorted((ROOT / "events").glob("*.json")):
        done = tenant.cli("invoke", sample, "--dry-run")
        assert (done.returncode, done.stdout.count("\n") > 1) == (0, True), (sample, done.stderr)
        assert "nothing is out of line" not in done.stdout, sample
    url, batch = live.knative.functions["audit_ingress"].urls[0], ROOT / "events/audit-webhook.json"
    assert tenant.cli("invoke", batch, "--url", url).returncode == 1
    token = {"RAYWARDEN_AUDIT_TOKEN": live.audit_token}
    assert "answered 204" in tenant.cli("invoke", batch, "--url", url, env=token).stdout
    (tmp_path / "batch.json").write_text("[]")
    assert tenant.cli("invoke", tmp_path / "batch.json").returncode == 2


def test_dry_run_changes_nothing_but_still_lets_a_cluster_go(manual):
    manifest = manual.manifest("earlier", redisPassword=from_secret("redis"))
    manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
    manual.secret("redis", password="unneeded")
    earlier, new = manual.launch(manifest, wait=False), manual.start("new", wait=False)
    FinalizerCleanup(context_for(manual.box, "finalizer-cleanup"))(revisit(manual, "earlier"))
    manual.delete("earlier")
    version = version_of(manual.get(api.RAY_CLUSTERS, "new"))

    for handler, account in (
        (FinalizerCleanup, "finalizer-cleanup"),
        (CleanupDeadline, "cleanup-deadline"),
        (WorkerGroupGuard, "worker-group-guard"),
    ):
        for name in ("earlier", "new"):
            handler(context_for(manual.box, account, dry_run=True))(revisit(manual, name))
    assert finalizers_of(manual.get(api.RAY_CLUSTERS, "earlier")) == [names.KUBERAY_FINALIZER]
    assert [claim.status.phase for claim in manual.claims("earlier")] == ["Owed"]
    assert (earlier.is_intact, new.is_intact, manual.claims("new")) == (True, True, [])
    assert version_of(manual.get(api.RAY_CLUSTERS, "new")) == version
    assert not any(map(is_deleting, manual.all(api.PODS)))
    assert manual.all(api.REVISIONS) + manual.all(api.JOBS) + manual.events("earlier") == []


def test_a_namespace_that_left_the_list_keeps_its_promises_and_gets_no_new_claim(manual):
    claimed, new = manual.start(wait=False), manual.start("new", wait=False)
    FinalizerCleanup(context_for(manual.box, "finalizer-cleanup"))(revisit(manual))
    narrowed = FinalizerCleanup(context_for(manual.box, "finalizer-cleanup", namespaces="other"))
    narrowed(revisit(manual, "new"))
    manual.delete("ray")
    wait_for(lambda: narrowed(revisit(manual)) or not manual.exists(claimed), "the release")
    assert (claimed.keys_left, manual.claims("new"), new.is_intact) == (set(), [], True)


@pytest.mark.slow
def test_a_command_waits_out_an_api_server_that_answers_429(tenant):
    member, refusals = tenant.as_member(), [1000]
    tenant.start()
    (view,) = wait_for(lambda: tenant.all(api.VIEWS), "the view")

    def respond():
        refusals[0] -= 1
        return {"allowed": refusals[0] < 0, "status": {"code": 429, "message": "too many"}}

    def is_refused():
        path, label = api.VIEWS.path(tenant.namespace, view["metadata"]["name"]), {"a": "b"}
        try:
            member.request("PATCH", path, {"metadata": {"labels": label}}, query={"dryRun": "All"})
        except api.KubeError as error:
            return error.status == 429

    is_member = [{"name": "member", "expression": "request.userInfo.username.endsWith(':member')"}]
    with webhook(tenant, "raywarden.dev", respond, matchConditions=is_member):
        wait_for(is_refused, "the webhook")
        refusals[0] = 2
        done = tenant.cli("retry", "ray")
    assert (done.returncode, refusals) == (0, [-1]), done.stderr
