"""Which Redis is reached how, and what must never be reached."""

import json
import re

import pytest

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, text
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import context_for, revisit
from tests.support.servers import OTHER_IP
from tests.support.tenant import Cluster, Tenant, from_secret, head_container

LOCAL = "127.0.0.1"


def with_password(tenant, servers):
    password = "p@ss $(HOME) 'w0rd'"
    tenant.secret("redis", password=password)
    redis = servers.redis(password=password)
    return redis, tenant.manifest(address=redis.address, redisPassword=from_secret("redis"))


def with_acl_user(tenant, servers):
    redis = servers.redis()
    rules = (
        "on",
        ">secret",
        f"~RAY{tenant.namespace}@*",
        "+@all",
        "-keys",
        "-@transaction",
        "-unlink",
    )
    redis.client.execute_command("ACL", "SETUSER", "ray", *rules)
    credentials = {"redisUsername": {"value": "ray"}, "redisPassword": {"value": "secret"}}
    return redis, tenant.manifest(address=redis.address, storage=tenant.namespace, **credentials)


def with_url_credentials(tenant, servers):
    redis = servers.redis(password="a/b")
    tenant.secret("redis", password="a%2Fb")
    manifest = tenant.manifest(address=f"redis://:$(WORD)@{redis.address},ignored:1")
    head_container(manifest)["env"] = [{"name": "WORD", **from_secret("redis")}]
    return redis, manifest


def with_tls(tenant, servers, mutual=False):
    redis = servers.tls(mutual=mutual)
    tenant.secret("tls", **redis.pems)
    manifest = tenant.manifest(address=redis.address)
    head_container(manifest).update(
        env=[{"name": name, "value": f"/etc/tls/{name}"} for name in redis.pems],
        volumeMounts=[{"name": "tls", "mountPath": "/etc/tls"}],
    )
    volume = {"name": "tls", "secret": {"secretName": "tls", "defaultMode": 0o400}}
    manifest["spec"]["headGroupSpec"]["template"]["spec"]["volumes"] = [volume]
    return redis, manifest


def with_mutual_tls(tenant, servers):
    return with_tls(tenant, servers, mutual=True)


def with_sentinel(tenant, servers):
    primary = servers.redis()
    return primary, tenant.manifest(address=servers.sentinel(primary).address)


def with_one_shard(tenant, servers):
    cluster = servers.cluster([LOCAL])
    return cluster, tenant.manifest(address=cluster.address)


def with_three_shards(tenant, servers):
    cluster = servers.cluster([LOCAL] * 3)
    return cluster, tenant.manifest(address=cluster.address)


def with_valkey(tenant, servers):
    valkey = servers.valkey()
    return valkey, tenant.manifest(address=valkey.address)


@pytest.mark.parametrize("route", ["auto", "job"])
@pytest.mark.parametrize(
    "set_up",
    [
        with_password,
        with_acl_user,
        with_url_credentials,
        with_tls,
        with_mutual_tls,
        with_sentinel,
        with_one_shard,
        with_three_shards,
        with_valkey,
    ],
)
def test_every_redis_that_ray_can_use_is_cleaned(tenant, servers, set_up, route):
    redis, manifest = set_up(tenant, servers)
    manifest["metadata"]["annotations"] = {Annotation.ROUTE: route}
    cluster = tenant.launch(manifest, redis)
    neighbours = operator.write_state(redis.client, "neighbour")
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    assert all(map(redis.client.exists, neighbours))
    assert len(tenant.all(api.JOBS)) == (route == "job")
    lacks_unlink = ["RedisCleanupAtRisk"] if (set_up, route) == (with_acl_user, "auto") else []
    reasons = sorted(event["reason"] for event in tenant.events("ray"))
    assert reasons == [*lacks_unlink, "RedisCleanupSucceeded"]


def test_sentinel_across_a_failover(tenant, servers):
    primary = servers.redis()
    replica = servers.replica_of(primary)
    sentinel = servers.sentinel(primary)
    sentinel.client.execute_command("SENTINEL", "SET", "ray", "down-after-milliseconds", 1000)
    cluster = tenant.start(redis=primary, address=sentinel.address)
    cluster.redis = replica.client
    wait_for(lambda: cluster.is_intact, "the keys to reach the replica")
    wait_for(
        lambda: [
            r for r in sentinel.client.sentinel_slaves("ray") if r["master-link-status"] == "ok"
        ],
        "Sentinel",
    )
    primary.stop()
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    assert replica.client.info()["role"] == "master"


def external_name(tenant, servers):
    trap = servers.listener()
    tenant.service(type="ExternalName", externalName="localhost", ports=[{"port": trap.port}])
    return f"redis:{trap.port}", lambda: len(trap.connections)


def no_selector(tenant, servers):
    ip = tenant.service(selector=None)["spec"]["clusterIP"]
    trap = servers.listener(ip)
    tenant.patch(api.SERVICES, "redis", {"spec": {"ports": [{"port": trap.port}]}})
    return f"redis:{trap.port}", lambda: len(trap.connections)


def undeclared_port(tenant, servers):
    trap = servers.listener(tenant.service()["spec"]["clusterIP"])
    return f"redis:{trap.port}", lambda: len(trap.connections)


def another_namespace(tenant, servers):
    other = Tenant(tenant.box)
    trap = servers.listener(other.service()["spec"]["clusterIP"])
    other.patch(api.SERVICES, "redis", {"spec": {"ports": [{"port": trap.port}]}})
    return f"redis.{other.namespace}.svc:{trap.port}", lambda: len(trap.connections)


def _scans(redis):
    return lambda: redis.client.info("commandstats").get("cmdstat_scan", {}).get("calls", 0)


def sentinel_redirect(tenant, servers):
    primary = servers.redis(host=OTHER_IP)
    return servers.sentinel(primary).address, _scans(primary)


def cluster_redirect(tenant, servers):
    cluster = servers.cluster([LOCAL, OTHER_IP])
    return cluster.address, _scans(cluster.nodes[1])


@pytest.mark.parametrize(
    "set_up",
    [
        external_name,
        no_selector,
        undeclared_port,
        another_namespace,
        sentinel_redirect,
        cluster_redirect,
    ],
)
def test_a_function_never_dials_a_host_that_is_not_allowed(manual, servers, set_up):
    address, visits = set_up(manual, servers)
    # No pod may start, so any visit would be the function's.
    quotas = api.Resource("v1", "ResourceQuota", "resourcequotas")
    manual.create(quotas, "none", spec={"hard": {"pods": "0"}})
    handler = FinalizerCleanup(context_for(manual.box, "finalizer-cleanup"))
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest(address=address))
    handler(revisit(manual))
    manual.delete("ray")
    handler(revisit(manual))
    assert re.search("is not listed|does not serve", manual.claims()[0].status.last_error)
    assert len(manual.all(api.JOBS)) == 1
    assert visits() == 0


def test_the_job_is_restricted_and_takes_nothing_that_could_stop_it(tenant, servers):
    redis, name = servers.unlisted(), "x" * 100 + "." + "y" * 152
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    tenant.kube.request(
        "PATCH", api.NAMESPACES.path("", tenant.namespace), {"metadata": {"labels": level}}
    )
    manifest = tenant.manifest(name, redis.address, storage="$$(HOME) --dry-run")
    template = manifest["spec"]["headGroupSpec"]["template"]
    template["metadata"] = {"labels": {"kueue.x-k8s.io/queue-name": "gpus"}}
    template["spec"] |= {
        "serviceAccountName": "long-gone",
        "schedulingGates": [{"name": "gate"}],
        "affinity": {"podAffinity": {}},
    }
    head_container(manifest).update(
        lifecycle={"preStop": {"exec": {"command": ["ray", "stop"]}}},
        resources={"limits": {"nvidia.com/gpu": 1}},
    )
    body = tenant.kube.create(api.RAY_CLUSTERS, manifest)
    storage = "$(HOME) --dry-run"
    cluster = Cluster(
        body, None, storage, operator.write_state(redis.client, storage), redis.client
    )
    wait_for(
        lambda: tenant.get(api.RAY_CLUSTERS, name)["metadata"].get("finalizers"), "the finalizer"
    )
    tenant.delete(name)
    tenant.wait_until_clean(cluster)

    (job,) = tenant.all(api.JOBS)
    assert "ownerReferences" not in job["metadata"]
    assert (job["spec"]["backoffLimit"], job["spec"]["activeDeadlineSeconds"]) == (0, 300)
    assert text(job, "spec", "template", "spec", "serviceAccountName") == "default"
    for inherited in (
        "kueue",
        "schedulingGates",
        "affinity",
        "lifecycle",
        "nvidia",
    ):
        assert inherited not in json.dumps(job["spec"])


def test_a_forged_job_of_the_same_name_does_not_count(manual, servers):
    redis = servers.unlisted()
    cluster = manual.start(redis=redis, wait=False)
    handler = FinalizerCleanup(context_for(manual.box, "finalizer-cleanup"))
    handler(revisit(manual))
    manual.end_head(cluster)
    redis.stop()
    manual.delete("ray")
    handler(revisit(manual))
    (real,) = manual.all(api.JOBS)
    manual.kube.delete(api.JOBS, real)
    container = {"name": "purge", "image": "x", "command": ["raywarden", "--version"]}
    pod = {"restartPolicy": "Never", "containers": [container]}
    manual.create(api.JOBS, name_of(real), spec={"template": {"spec": pod}})
    wait_for(lambda: manual.get(api.JOBS, name_of(real))["status"].get("succeeded"), "the forgery")
    handler(revisit(manual))
    assert manual.claims()[0].status.failed
    assert not manual.events("ray", "RedisCleanupSucceeded")
