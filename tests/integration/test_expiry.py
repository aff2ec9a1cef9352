import secrets

import pytest

from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from tests.support.tenant import let_it_act

DAY = 86_400
TTL = {Annotation.KEY_TTL: "24h"}


def wait_for_ttl(cluster, seconds):
    def has_it():
        ttls = [cluster.redis.ttl(key) for key in cluster.keys]
        return all(seconds - 120 < ttl <= seconds if seconds else ttl == -1 for ttl in ttls)

    wait_for(has_it, f"a TTL of {seconds}")


def test_the_ttl_is_renewed_while_suspended_and_cleared_with_its_annotation(tenant):
    cluster = tenant.start(annotations=TTL)
    wait_for_ttl(cluster, DAY)
    tenant.patch(api.RAY_CLUSTERS, "ray", {"spec": {"suspend": True}})
    tenant.end_head(cluster)
    for key in cluster.keys:
        cluster.redis.expire(key, 600)
    wait_for_ttl(cluster, DAY)
    tenant.annotate("ray", Annotation.KEY_TTL, None)
    wait_for_ttl(cluster, 0)
    wait_for(lambda: not tenant.claims()[0].status.key_ttl, "the claim to forget the TTL")


@pytest.mark.parametrize("leaving", ["retain", "orphan"])
def test_state_that_outlives_its_cluster_does_not_expire(tenant, drop, leaving):
    cluster = tenant.start(annotations=TTL)
    wait_for_ttl(cluster, DAY)
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    if leaving == "retain":
        tenant.annotate("ray", Annotation.CLEANUP, "retain")
    tenant.delete("ray", "Orphan" if leaving == "orphan" else "Background")
    drop(lambda *_: False)
    tenant.wait_until_gone(cluster)
    wait_for_ttl(cluster, 0)


def test_shared_state_expires_only_if_every_sharer_asks(tenant):
    storage = secrets.token_hex(4)
    first = tenant.start("a", storage=storage, annotations=TTL)
    wait_for_ttl(first, DAY)
    tenant.start("b", storage=storage)
    wait_for_ttl(first, 0)
    tenant.annotate("b", Annotation.KEY_TTL, "2d")
    wait_for_ttl(first, 2 * DAY)
    tenant.annotate("a", Annotation.KEY_TTL, "off")
    wait_for_ttl(first, 0)


@pytest.mark.parametrize(
    ("options", "host", "annotations", "cause"),
    [
        (["--maxmemory-policy", "volatile-lru"], "127.0.0.1", TTL, "volatile-lru"),
        ([], "127.0.0.1", TTL | {Annotation.ROUTE: "job"}, "needs the direct route"),
        ([], "external.test", TTL, "RAYWARDEN_DIRECT_HOSTS"),
        ([], "127.0.0.1", {Annotation.KEY_TTL: "10m"}, "an hour at least"),
    ],
)
def test_a_ttl_that_is_not_safe_is_refused(tenant, servers, options, host, annotations, cause):
    redis = servers.redis(*options)
    cluster = tenant.start(redis=redis, address=f"{host}:{redis.port}", annotations=annotations)
    tenant.event("ray", "InvalidSetting", cause)
    let_it_act(tenant.box)
    assert {redis.client.ttl(key) for key in cluster.keys} == {-1}
