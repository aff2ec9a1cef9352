"""A namespace that is deleted, made again, or removed by force."""

import secrets

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, name_of
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import revisit
from tests.support.tenant import HOLD, Tenant, from_secret, let_it_act, post


@pytest.mark.slow
def test_namespace_deletion(live, servers):
    """One test, because each deletion of a namespace takes Kubernetes many seconds."""
    tenant, password = Tenant(live), secrets.token_hex(8)
    listed, unlisted = servers.redis(password=password), servers.unlisted(password=password)
    inside = servers.behind(tenant.service(), password=password)
    tenant.secret("redis", password=password)
    secret = {"redisPassword": from_secret("redis")}
    on_listed = tenant.start("listed", redis=listed, **secret)
    on_unlisted = tenant.start("unlisted", redis=unlisted, **secret)
    on_inside = tenant.start("inside", redis=inside, address="redis", **secret)
    inside.stop()
    tenant.delete_namespace()

    tenant.wait_until_clean(on_listed)
    wait_for(lambda: not tenant.claims_of(on_inside), "the claim to end with its server")
    claim = tenant.claim_in(
        on_unlisted, "Owed", f"{unlisted.address} is not listed in RAYWARDEN_DIRECT_HOSTS"
    )
    assert on_unlisted.is_intact
    on_claim = f"involvedObject.name={claim.name},type=Warning"
    assert list(live.kube.scan(api.EVENTS, names.SYSTEM_NAMESPACE, fields=on_claim))

    newcomer = Tenant(live, tenant.namespace)
    assert newcomer.cli("retry", claim.name).returncode == 0
    wait_for(
        lambda: newcomer.claims("unlisted")[0].status.attempts > claim.status.attempts,
        "a retry",
    )
    let_it_act(live)
    assert (newcomer.all(api.JOBS), newcomer.all(api.SECRETS), newcomer.all(api.EVENTS)) == (
        [],
        [],
        [],
    )


@pytest.mark.slow
def test_a_new_namespace_of_the_same_name_is_not_sent_the_old_password(live, servers, drop):
    tenant = Tenant(live)
    old = servers.behind(tenant.service(), password="the-old-password")
    cluster = tenant.start(redis=old, address="redis", redisPassword={"value": "the-old-password"})
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    let_it_act(live, sweeps=1)
    tenant.patch(api.RAY_CLUSTERS, "ray", {"metadata": {"finalizers": None}})
    tenant.delete_namespace()
    newcomer = Tenant(live, tenant.namespace)
    new = servers.behind(newcomer.service())
    connections = new.client.info()["total_connections_received"]
    drop(lambda *_: False)
    wait_for(lambda: not tenant.claims_of(cluster), "the claim to end")
    assert new.client.info()["total_connections_received"] == connections
    assert newcomer.all(api.JOBS) == []


@pytest.mark.slow
def test_a_cluster_left_behind_by_a_namespace_that_was_removed_by_force(live):
    tenant = Tenant(live)
    cluster, path = tenant.start(), api.NAMESPACES.path("", tenant.namespace)
    tenant.launch(operator.create_cluster_for(live.kube, tenant.owner()))
    wait_for(lambda: finalizers_of(tenant.get(api.RAY_SERVICES, "app")), "the owner's finalizer")
    # Kubernetes deletes nothing else in a namespace while a pod lingers.
    lingering = {"metadata": {"name": "stuck", "namespace": tenant.namespace, "finalizers": [HOLD]}}
    live.kube.create(api.PODS, lingering | {"spec": {"containers": [{"name": "a", "image": "a"}]}})
    live.kube.request("DELETE", path)
    wait_for(lambda: not tenant.get(api.PODS, name_of(cluster.head)), "the head to go")
    forced = {"metadata": {"name": tenant.namespace}, "spec": {"finalizers": []}}
    live.kube.request("PUT", f"{path}/finalize", forced)
    wait_for(lambda: tenant.kubectl("label", "--overwrite", "raycluster/ray", "a=b").stderr, "404")
    with pytest.raises(api.NamespaceGone):
        tenant.annotate("ray", "a", "c")
    with pytest.raises(api.Gone):
        tenant.annotate("absent", "a", "c")
    assert live.kube.get(api.NAMESPACES, "", tenant.namespace) is None
    tenant.delete("ray")
    tenant.delete("app", resource=api.RAY_SERVICES)
    deadline = live.knative.functions["cleanup_deadline"].urls[0]
    assert post(deadline, revisit(tenant, "app", "RayService")).status == 204

    wait_for(lambda: any(each.status.settled for each in tenant.claims_of(cluster)), "the purge")
    let_it_act(live)
    assert (tenant.exists(cluster), cluster.keys_left) == (True, set())
    assert [each.status.settled for each in tenant.claims_of(cluster)] == [True]
    assert f"kubectl create namespace {tenant.namespace}" in tenant.cli("explain", "ray").stdout
    Tenant(live, tenant.namespace).wait_until_clean(cluster)
    wait_for(lambda: not tenant.get(api.RAY_SERVICES, "app"), "the service to be released")
