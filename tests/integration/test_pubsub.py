"""Pull, push and publish, with the real client against Google's emulator."""

import json
import os
import secrets
import shutil
from pathlib import Path

import pytest
import urllib3
from google.auth.credentials import AnonymousCredentials
from google.cloud import pubsub_v1

from raywarden.platform.eventing.bus import new_event
from raywarden.sandbox.node.containers import host_variables, python_module
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, is_listening, wait_for
from tests.support import gke
from tests.support.functions import running_function
from tests.support.oidc import oidc_token, push_settings
from tests.support.scripted import Scripted
from tests.support.tenant import post


def emulator_jar():
    gcloud = shutil.which("gcloud")
    folder = (
        gcloud and Path(os.path.realpath(gcloud)).parent.parent / "platform/pubsub-emulator/lib"
    )
    return folder and shutil.which("java") and next(folder.glob("*.jar"), None)


pytestmark = pytest.mark.skipif(
    not emulator_jar(),
    reason="needs Java and Google's emulator: `gcloud components install pubsub-emulator`, or the "
    "package google-cloud-cli-pubsub-emulator",
)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    port = free_port()
    command = ["java", "-jar", emulator_jar(), f"--host={LOOPBACK}", f"--port={port}"]
    process = Process(command, tmp_path_factory.mktemp("emulator") / "emulator.log")
    process.start()
    try:
        process.wait_until(lambda: is_listening(port))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PUBSUB_EMULATOR_HOST", f"{LOOPBACK}:{port}")
            publisher = pubsub_v1.PublisherClient(credentials=AnonymousCredentials())
            with pubsub_v1.SubscriberClient(credentials=AnonymousCredentials()) as subscriber:
                yield publisher, subscriber
    finally:
        process.kill()


def subscribe(emulator, **options):
    name = f"t{secrets.token_hex(4)}"
    topic, subscription = f"projects/p/topics/{name}", f"projects/p/subscriptions/{name}"
    emulator[0].create_topic(name=topic, timeout=30)
    emulator[1].create_subscription(
        request={"name": subscription, "topic": topic, **options}, timeout=30
    )
    return topic, subscription


def publish_and_expect(emulator, topic, broker):
    """The broker refuses its first event, so that one must come again; the others must not."""
    broker.answer = lambda *_: (202 if len(broker.requests) > 1 else 503, {}, b"")
    foreign = gke.log_entry("team-a", "foreign", "delete", cluster="project/us/other")
    for data in (
        b"poison",
        json.dumps(foreign).encode(),
        json.dumps(gke.log_entry("team-a", "ray", "delete")).encode(),
    ):
        emulator[0].publish(topic, data).result(30)
    wait_for(lambda: len(broker.requests) >= 2, "the event and its redelivery")
    assert (
        len({(headers["ce-id"], headers["ce-subject"]) for _, headers, _ in broker.requests}) == 1
    )
    assert broker.requests[0][1]["ce-subject"] == "team-a/ray"


def test_pull(emulator, tmp_path):
    topic, subscription = subscribe(emulator)
    with Scripted(None) as broker:
        settings = {
            "RAYWARDEN_PUBSUB_SUBSCRIPTION": subscription,
            "RAYWARDEN_GKE_CLUSTER": gke.CLUSTER,
        }
        env = host_variables(tmp_path) | settings | {"K_SINK": broker.url}
        puller = Process([*python_module("raywarden"), "audit-pull"], tmp_path / "pull.log", env)
        puller.start()
        try:
            publish_and_expect(emulator, topic, broker)
            puller.terminate()
            assert puller.wait() == 0
        finally:
            puller.kill()
    assert puller.log.read_text().count("dropped an audit entry") == 1


@pytest.mark.slow
def test_push(emulator, tmp_path):
    with (
        Scripted(None) as broker,
        push_settings() as settings,
        running_function("audit_ingress", tmp_path, K_SINK=broker.url, **settings) as url,
    ):

        def sign(_method, _headers, body):
            """The emulator attaches no token, so this adds the one that Pub/Sub would."""
            headers = {"Authorization": f"Bearer {oidc_token()}"}
            return (
                urllib3.request("POST", url, body=body, headers=headers, retries=False).status,
                {},
                b"",
            )

        with Scripted(sign) as signer:
            topic, _ = subscribe(emulator, push_config={"push_endpoint": signer.url})
            publish_and_expect(emulator, topic, broker)


def test_publish(emulator, tmp_path):
    topic, subscription = subscribe(emulator)
    outcome = new_event(
        "dev.raywarden.outcome.RedisCleanupFailed", "/raywarden", {"message": "é"}, id="7"
    )
    with running_function("pubsub_publisher", tmp_path, RAYWARDEN_PUBSUB_TOPIC=topic) as url:
        assert post(url, new_event("dev.raywarden.audit", "/raywarden", {})).status == 204
        assert post(url, outcome).status == 204
        (received,) = (
            emulator[1]
            .pull(subscription=subscription, max_messages=9, timeout=30)
            .received_messages
        )
        emulator[0].delete_topic(topic=topic, timeout=30)
        assert post(url, outcome).status == 503
    attributes = received.message.attributes
    assert (attributes["ce-type"], attributes["ce-id"]) == (outcome["type"], "7")
    assert (attributes["ce-specversion"], attributes["content-type"]) == ("1.0", "application/json")
    assert json.loads(received.message.data) == {"message": "é"}
