"""The questions of an engineer on call: what fills Redis, and what is stuck."""

import json
import os

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from raywarden.worker_groups.progress import PROGRESS
from tests.support.in_process import claimed, deliverer, make_due, see_off
from tests.support.tenant import Tenant, from_secret, let_it_act, metric

RETAIN = {Annotation.CLEANUP: "retain"}
MB = 10**6


def fill(client, storage, megabytes):
    """As Ray's KV is: many small records, and a few packages."""
    records = {f"small-{n}": "x" * 100 for n in range(500)}
    records |= {f"package-{n}": os.urandom(MB) for n in range(megabytes)}
    client.hset(f"RAY{storage}@KV", mapping=records)


def freed_by_deleting(client, storage):
    before = client.info("memory")["used_memory"]
    client.delete(*client.scan_iter(f"RAY{storage}@*"))
    return before - client.info("memory")["used_memory"]


def as_json(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("route", ["direct", pytest.param("job", marks=pytest.mark.slow)])
def test_a_scan_weighs_live_retained_owed_and_unclaimed_state(tenant, servers, route):
    redis = (servers.redis if route == "direct" else servers.unlisted)()
    redis.client.config_set("maxmemory", 200 * MB)
    live, retained = (
        tenant.start("live", redis=redis),
        tenant.start("kept", redis=redis, annotations=RETAIN),
    )
    owed = tenant.start("owed", redis=redis, hold_head=True, annotations={Annotation.TIMEOUT: "1"})
    for cluster in (retained, owed):
        tenant.delete(cluster.name)
    tenant.claim_in(retained, "Retained")
    tenant.claim_in(owed, "Owed")
    storages = {
        "live": live.storage,
        "retained": retained.storage,
        "owed": owed.storage,
        "unclaimed": "leaked",
    }
    for megabytes, storage in zip((2, 8, 4, 6), storages.values(), strict=True):
        fill(redis.client, storage, megabytes)
    done = tenant.cli("usage", "--scan", "-o", "json")
    (server,) = as_json(done)
    assert ("by a Job" in done.stderr) == (route == "job")
    assert [row["state"] for row in server["states"]] == ["retained", "unclaimed", "owed", "live"]
    assert 20 * MB < server["usedBytes"] < server["limitBytes"] == 200 * MB
    for kind, storage in storages.items():
        assert server[f"{kind}Bytes"] == pytest.approx(
            freed_by_deleting(redis.client, storage), rel=0.2
        )
    wait_for(lambda: not tenant.all(api.JOBS), "the Job to go")


def test_a_retained_states_size_shows_everywhere_and_only_to_its_tenant(live, servers):
    tenant, other, redis = Tenant(live), Tenant(live), servers.redis()
    other.start("theirs", redis=redis)
    cluster = tenant.start(redis=redis, annotations=RETAIN)
    fill(redis.client, cluster.storage, 20)
    tenant.delete("ray")
    wait_for(lambda: (tenant.claims()[0].status.size.bytes or 0) > 20 * MB, "its size")
    sweep = live.knative.functions["sweep"].urls[0]
    wait_for(
        lambda: metric(sweep, "raywarden_state_bytes", phase="Retained") > 20 * MB, "the metric"
    )
    (server,) = (
        each
        for each in as_json(tenant.cli("usage", "-A", "-o", "json"))
        if each["redis"] == redis.address
    )
    assert [each["namespace"] for each in server["namespaces"]] == [
        tenant.namespace,
        other.namespace,
    ]
    shown = f"{server['retainedBytes'] / MB:.1f}MB"
    assert f"Size: {shown}" in tenant.cli("explain", f"RAY{cluster.storage}@KV").stdout
    assert tenant.claims()[0].name in other.cli("explain", cluster.storage).stdout
    listed = tenant.cli("orphans", "--address", redis.address).stderr
    assert f"{cluster.storage} ({shown}) is retained" in listed

    tenant.as_member()
    (own,) = as_json(tenant.cli("usage", "-o", "json"))
    assert ([row["cluster"] for row in own["states"]], own["usedBytes"]) == (["ray"], None)
    assert all(shown in tenant.cli(command).stdout for command in ("status", "usage"))
    assert tenant.cli("usage", "--scan").returncode == 1


def test_a_size_that_redis_refuses_is_unknown_and_the_purge_goes_on(manual, servers):
    redis, deliver = servers.redis("--rename-command", "MEMORY", "HIDDEN"), deliverer(manual)
    cluster = claimed(manual, deliver, redis=redis)
    (server,) = as_json(manual.cli("usage", "-o", "json"))
    assert (server["liveBytes"], server["unmeasured"], server["states"][0]["bytes"]) == (
        None,
        1,
        None,
    )
    assert "unknown" in manual.cli("explain", "ray").stdout
    see_off(manual, deliver, cluster)
    assert cluster.keys_left == set()


def test_check_status_and_explain_name_what_is_stuck(manual, servers):
    deliver, soon = deliverer(manual), {Annotation.TIMEOUT: "1"}
    strict = soon | {Annotation.CLEANUP: "strict"}
    manual.secret("redis", password="wrong")
    locked = {"redis": servers.redis(password="right"), "redisPassword": from_secret("redis")}
    claimed(manual, deliver, "stuck", hold_head=True, annotations=strict, storage=manual.namespace)
    owed = claimed(manual, deliver, "owed", **locked)
    see_off(manual, deliver, owed)
    lost = claimed(manual, deliver, "lost", annotations=RETAIN)
    see_off(manual, deliver, lost)
    lost.redis.delete(*lost.keys)
    make_due(manual, "lost")
    manual.delete("stuck")
    wait_for(
        lambda: deliver("stuck", "lost") and manual.claims("stuck")[0].status.failed, "its deadline"
    )
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest("next", storage=manual.namespace))
    wait_for(lambda: deliver("next") and manual.claims("next")[0].status.waits_for, "the hold")
    drained = manual.manifest("drained", address="", annotations={Annotation.DRAIN: "old"})
    pod = operator.create_worker(manual.kube, manual.kube.create(api.RAY_CLUSTERS, drained), "old")
    progress = json.dumps({"state": "Draining", "detail": "a detached actor"})
    manual.annotate(pod["metadata"]["name"], PROGRESS, progress, api.PODS)

    expected = {
        "stuck": "past its deadline",
        "owed": "key 'password' of Secret 'redis'",
        "lost": "its state is lost",
        "next": "its head is held",
        "drained": "a detached actor",
    }
    for is_tenant in (False, True):
        if is_tenant:
            manual.as_member()
        done = manual.cli("check", "--timeout=0", "-o", "json")
        findings = json.loads(done.stdout)
        for name, words in expected.items():
            (found,) = (
                each for each in findings if f"{manual.namespace}/{name}" in each["message"]
            )
            assert (found["result"], words in found["message"]) == ("warn", True), found
            explained = manual.cli(*found["remedy"].split()[1:])
            assert (explained.returncode, name in explained.stdout) == (0, True), explained.stderr
    others = [
        each for each in findings if each["result"] != "ok" and "RayCluster" not in each["message"]
    ]
    assert (done.returncode, len(others)) == (0, 1), others
    rows = {line.split()[1]: line for line in manual.cli("status").stdout.splitlines()}
    assert (rows["next"].split()[3], rows["drained"].split()[3]) == ("Held", "Draining")
    until = manual.claims("stuck")[0].status.holds_heads_until
    held = manual.cli("explain", "next").stdout
    assert (until in held, "keys are purged when" in held) == (True, False)


def test_forgetting_leaves_an_event_and_an_outcome(tenant, live, outcomes):
    cluster = tenant.start(annotations=RETAIN)
    tenant.delete("ray")
    claim = tenant.claim_in(cluster, "Retained")
    let_it_act(live, 1)
    assert tenant.cli("forget", f"redisclaim/{claim.name}", "--yes").returncode == 0
    tenant.event("ray", names.Reason.SKIPPED, "was deleted")
    wait_for(lambda: any(each["cause"] == "Forgotten" for each in outcomes(tenant)), "the outcome")
    assert (cluster.is_intact, tenant.claims(), tenant.all(api.VIEWS)) == (True, [], [])
