"""audit_ingress as a real process, and what its events add to a cleanup."""

import json

import pytest
import trustme
import urllib3

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from tests.support import gke
from tests.support.functions import running_function
from tests.support.in_process import audit_event, context_for, revisit
from tests.support.oidc import oidc_token, push_settings
from tests.support.scripted import Scripted

TOKEN = "the-token"
BATCH = json.loads((ROOT / "events/audit-webhook.json").read_text())
DELETE = next(item for item in BATCH["items"] if item["verb"] == "delete")


@pytest.fixture(scope="module")
def broker():
    with Scripted(None) as server:
        yield server


@pytest.fixture(scope="module")
def url(broker, tmp_path_factory):
    with (
        push_settings() as settings,
        running_function(
            "audit_ingress",
            tmp_path_factory.mktemp("ingress"),
            K_SINK=broker.url,
            K_CE_OVERRIDES='{"extensions": {"origin": "test"}}',
            RAYWARDEN_AUDIT_TOKEN=TOKEN,
            **settings,
        ) as address,
    ):
        yield address


@pytest.fixture
def send(url, broker):
    broker.requests.clear()
    broker.answer = lambda *_: (202, {}, b"")

    def post(body, token=TOKEN):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return urllib3.request(
            "POST", f"{url}/?timeout=30s", body=data, headers=headers, retries=False, timeout=30
        ).status

    return post


def test_one_bad_item_does_not_lose_its_batch_and_ids_are_stable(send, broker):
    secret = DELETE | {"auditID": "2", "verb": "update", "requestObject": {"password": "hunter2"}}
    batch = BATCH | {"items": [7, {"verb": "delete"}, DELETE, None, secret]}
    assert (send(batch), send(batch)) == (204, 204)
    ids = [headers["ce-id"] for _, headers, _ in broker.requests]
    assert (ids[:2], len(set(ids))) == (ids[2:], 2)
    _, headers, body = broker.requests[0]
    assert (headers["ce-type"], headers["ce-origin"]) == (names.AUDIT_TYPE, "test")
    assert (json.loads(body)["user"], json.loads(body)["name"]) == ("admin", "demo")
    assert all(b"hunter2" not in body for _, _, body in broker.requests)


def test_only_what_the_broker_took_is_acknowledged(send, broker):
    broker.answer = lambda *_: (500, {}, b"")
    assert send(BATCH) == 503
    assert send(gke.push_envelope(gke.log_entry("a", "b", "delete")), oidc_token()) == 503


@pytest.mark.parametrize("sample", ["gke-log-entry", "gke-pubsub-push", "gke-eventarc"])
def test_a_push_is_forwarded(send, broker, sample):
    assert send((ROOT / f"events/{sample}.json").read_bytes(), oidc_token()) == 204
    assert [json.loads(body)["user"] for _, _, body in broker.requests] == ["user@example.com"]


@pytest.mark.parametrize("data", ["!!!", "bm90IGpzb24=", "", "e30=", "W1tb" * 40_000], ids=range(5))
def test_a_poison_message_is_acknowledged(send, broker, data):
    assert send({"message": {"data": data, "messageId": "1"}}, oidc_token()) == 204
    assert broker.requests == []


def test_each_door_needs_its_own_credential(send, broker):
    push = gke.push_envelope(gke.log_entry("a", "b", "delete"))
    forged = oidc_token(trustme.CA(key_type=trustme.KeyType.RSA))
    wrong = [
        {"aud": "other"},
        {"email": "x@y"},
        {"iss": "me"},
        {"exp": 1},
        {"email_verified": False},
    ]
    for token in ("", "wrong", "é", "a.b.c", forged, *(oidc_token(**claims) for claims in wrong)):
        assert (send(BATCH, token), send(push, token)) == (401, 401)
    assert (send(push, TOKEN), send(BATCH, oidc_token())) == (400, 400)
    assert broker.requests == []


def test_with_nothing_configured_both_doors_are_shut(tmp_path):
    with running_function("audit_ingress", tmp_path) as url:
        for token in ("", oidc_token()):
            headers = {"Authorization": f"Bearer {token}"}
            assert urllib3.request("POST", url, json=BATCH, headers=headers).status == 401


@pytest.mark.slow
def test_limits(send, url):
    assert send(b"[" * 200_000) == 400
    assert send(b"\xff not json") == 400
    assert send(BATCH | {"items": [DELETE | {"requestObject": {"a": "x" * 100_000}}] * 400}) == 204
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": str(65 * 2**20)}
    assert (
        urllib3.PoolManager().request("POST", url, body=b"", headers=headers, timeout=20).status
        == 413
    )


def test_the_deleter_is_named_on_the_event_or_the_claim(tenant):
    quick = tenant.start("quick")
    slow = tenant.start("slow", hold_head=True, annotations={Annotation.TIMEOUT: "1"})
    tenant.kubectl("--as=alice", "--as-group=system:masters", "delete", "rayclusters", "--all")
    tenant.wait_until_clean(quick)
    tenant.event("quick", "RedisCleanupSucceeded", "(deleted by alice)")
    wait_for(lambda: tenant.claims("slow")[0].status.deleted_by == "alice", "the claim's deleter")
    tenant.end_head(slow)


@pytest.mark.parametrize("step", ["POST", "PATCH", "DELETE"])
def test_the_deleter_is_named_whichever_write_the_audit_event_precedes(manual, step):
    """In order: the Event, the release and the end of the claim."""
    context = context_for(manual.box, "finalizer-cleanup")
    cleanup, cluster = FinalizerCleanup(context), manual.start(wait=False)
    cleanup(revisit(manual))
    manual.end_head(cluster)
    manual.delete("ray")
    unsent = [audit_event(manual.box, manual.namespace, "ray", "alice", uid=cluster.uid)]

    def around(method, _path, send):
        if method == step and unsent:
            # The visit under way has the cluster's turn, so this only records the name.
            cleanup(unsent.pop())
        return send()

    context.kube.around = around
    cleanup(revisit(manual))
    (event,) = manual.events("ray")
    assert event["message"].count("(deleted by alice)") == 1
    assert (manual.claims(), cluster.keys_left) == ([], set())


def test_an_audit_event_stands_in_for_a_lost_watch_event(tenant, drop):
    cluster = tenant.start()
    tenant.end_head(cluster)
    drop(lambda _, event: event["type"] != names.AUDIT_TYPE)
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
