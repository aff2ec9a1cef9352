"""Knative with OIDC, strict TLS and deny-all, and raywarden's EventPolicy."""

import ssl
import time
from functools import partial

import pytest
import urllib3

from raywarden.platform.context import secret_data, secret_fields
from raywarden.platform.eventing.bus import binary_message, new_event
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import name_of, text
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real.knative_release import EVENTING
from tests.knative.installs import HOME, PATIENCE, await_delivery, pods_of, problems, served_with
from tests.support.tenant import metric, post

SANDBOX = "locked down"
BOUND = ("finalizer-cleanup", "cleanup-deadline", "worker-group-guard", "serve-config", "sweep")


def address(box):
    return box.kube.get(knative.BROKERS, HOME, "raywarden")["status"]["address"]


def token_of(box, account, audience):
    path = api.SERVICE_ACCOUNTS.path(HOME, account) + "/token"
    issued = box.kube.request("POST", path, {"spec": {"audiences": [audience]}})
    return text(issued, "status", "token")


def mounted_token(box, name):
    return secret_data(box.kube.get(api.SECRETS, HOME, f"{name}-oidc-token")).get("token")


def renewed_token(box, name):
    """Knative looks at a binding's Secret every half hour, or when the binding changes."""
    nudge = {"metadata": {"annotations": {"nudged": str(time.time())}}}
    box.kube.request("PATCH", knative.SINK_BINDINGS.path(HOME, name), nudge)
    return mounted_token(box, name)


def restarts(box):
    """Of the one function that stays."""
    pods = pods_of(box, "sweep")
    return {name_of(pod): pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}


def keeps_its_promises(tenant):
    direct, by_job = (
        tenant.start("direct"),
        tenant.start("job", annotations={Annotation.ROUTE: "job"}),
    )
    stuck = tenant.start("stuck", hold_head=True, annotations={Annotation.TIMEOUT: "2"})
    for cluster in (direct, by_job, stuck):
        tenant.delete(cluster.name)
    for cluster in (direct, by_job):
        tenant.wait_until_gone(cluster, PATIENCE)
        tenant.wait_until_clean(cluster)
    assert list(tenant.box.directory.glob(f"logs/pod.{tenant.namespace}.job-*"))
    tenant.wait_until_gone(stuck, PATIENCE)
    assert tenant.events("stuck", "RedisCleanupDeadlineExceeded")

    # Nothing watches claims, so only a sweep can notice that this one is lost.
    lost = tenant.start("lost")
    (claim,) = tenant.claims_of(lost)
    tenant.kube.delete(api.CLAIMS, claim.stored)

    def is_replaced():
        found = (each.stored["metadata"]["uid"] for each in tenant.claims_of(lost))
        return set(found) - {claim.stored["metadata"]["uid"]}

    wait_for(is_replaced, "a sweep to restore the claim", PATIENCE)


def test_both_routes_the_deadline_and_the_sweep_work(tenant):
    assert address(tenant.box)["url"].startswith("https://")
    keeps_its_promises(tenant)


def test_a_refused_token_is_reported_and_a_rotated_one_is_used(live, tenant):
    """Knative cannot revoke a token, so the old ones are first made useless."""
    sweep = live.knative.functions["sweep"]
    running = restarts(live)
    useless = token_of(live, "default", "another-broker")
    for name in BOUND:
        path = api.SECRETS.path(HOME, f"{name}-oidc-token")
        live.kube.request("PATCH", path, {"data": secret_fields({"token": useless})})

    def undelivered():
        return metric(sweep.urls[0], "raywarden_revisits_undelivered")

    wait_for(undelivered, "the alert's gauge", PATIENCE)
    wait_for(
        lambda: problems(live, 5) == ["the sweep cannot send revisits: the broker answered 401"],
        "check to say why",
        PATIENCE,
    )

    for name in BOUND:
        live.kube.delete_named(api.SECRETS, HOME, f"{name}-oidc-token")
        wait_for(partial(renewed_token, live, name), "a new token", PATIENCE)
    await_delivery(live)
    wait_for(lambda: not undelivered(), "the gauge to fall", PATIENCE)
    keeps_its_promises(tenant)
    # The pod of the revision from before the SinkBinding may have ended since.
    assert set() < restarts(live).items() <= running.items()
    secrets = [useless, *(mounted_token(live, name) for name in BOUND)]
    logs = "".join(each.log.read_text() for each in live.knative.functions.values())
    assert [each for each in secrets if each in logs] == []


@pytest.mark.parametrize(
    ("sender", "status"),
    [
        ("nobody", 401),
        ("default", 403),
        ("raywarden-sweep", 403),
        ("sweep", 202),
        ("audit-ingress", 202),
    ],
)
def test_only_our_own_senders_are_let_in(live, sender, status):
    broker = address(live)
    headers, body = binary_message(new_event("com.example.other", "/test", {}))
    if sender != "nobody":
        token = mounted_token(live, sender) or token_of(live, sender, broker["audience"])
        headers["Authorization"] = f"Bearer {token}"
    pool = urllib3.PoolManager(ssl_context=ssl.create_default_context(cadata=broker["CACerts"]))
    assert (
        pool.request("POST", broker["url"], headers=headers, body=body, timeout=60).status == status
    )


def test_the_broker_takes_nothing_over_plain_http(live):
    assert post(live.broker_url, new_event("com.example.other", "/test", {})).status == 404


def test_the_authority_may_come_from_a_trust_bundle_alone(live):
    """As under trust-manager. It is last, since the Broker's address then names no authority."""
    labels = {"networking.knative.dev/trust-bundle": "true"}
    metadata = {"name": "bundle", "namespace": EVENTING, "labels": labels}
    bundle = {"metadata": metadata, "data": {"ca.pem": address(live)["CACerts"]}}
    live.kube.create(api.CONFIG_MAPS, bundle)
    secret = api.SECRETS.path(EVENTING, "mt-broker-ingress-server-tls")
    live.kube.request("PATCH", secret, {"data": {"ca.crt": None}})

    def is_rolled():
        pods = live.kube.scan(api.PODS, HOME, labels="eventing.knative.dev/sourceName=raywarden")
        adapters = [{each["name"] for each in pod["spec"]["containers"][0]["env"]} for pod in pods]
        functions = [served_with(live, name) for name in BOUND]
        return adapters and all("K_CA_CERTS" not in each for each in (*adapters, *functions))

    wait_for(is_rolled, "functions and a source that are given no authority", PATIENCE)
    await_delivery(live)
