"""What the real entry files answer, and what the broker makes of it."""

import json
import subprocess
import sys

import pytest
import urllib3

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform.eventing.bus import new_event, revisit_event
from raywarden.platform.kube import api
from raywarden.platform.names import Function
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import free_port, wait_for
from tests.support.functions import function_process, running_function
from tests.support.in_process import context_for, revisit, watch_event
from tests.support.tenant import metric, post

SUBSCRIBERS = sorted(set(Function) - {Function.AUDIT_INGRESS})
SAMPLES = [json.loads(path.read_text()) for path in sorted((ROOT / "events").glob("*.json"))]
STRUCTURED = {"Content-Type": "application/cloudevents+json"}
ENVELOPE = {
    "specversion": "1.0",
    "id": "1",
    "source": "/test",
    "type": "dev.knative.apiserver.resource.add",
}
BINARY = {f"ce-{name}": value for name, value in ENVELOPE.items()}


def status_of(url, headers, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    response = urllib3.PoolManager().request("POST", url, headers=headers, body=data, timeout=30)
    assert len(response.data) <= (0 if response.status == 204 else 768)
    return response.status


@pytest.mark.parametrize("name", SUBSCRIBERS)
def test_samples_and_unknown_events_get_an_empty_204_and_malformed_ones_400(live, name):
    url = live.knative.functions[name].urls[0]
    for sample in (each for each in SAMPLES if "specversion" in each):
        assert status_of(url, STRUCTURED, sample) == 204
    assert status_of(url, BINARY | {"ce-type": "com.example.other"}, b"\xff") == 204
    assert status_of(url, BINARY, {"kind": "Deployment"}) == 204
    for headers, body in (
        ({}, b""),
        ({}, {"kind": "EventList"}),
        ({"Content-Type": "application/cloudevents-batch+json"}, [ENVELOPE]),
        (STRUCTURED, ENVELOPE | {"specversion": "9"}),
        (STRUCTURED, ENVELOPE | {"data_base64": "a"}),
        (STRUCTURED, b"[" * 100_000),
        (BINARY, b"[" * 100_000),
    ):
        assert status_of(url, headers, body) == 400, body
    assert status_of(url, BINARY | {"Content-Length": str(9 * 2**20)}, b"") == 413


@pytest.mark.parametrize(
    "data",
    [b"not json", [], {}, {"kind": "RayCluster", "metadata": {"name": "../x", "namespace": "a"}}],
)
def test_a_watch_event_without_an_object_is_malformed(live, data):
    assert status_of(live.knative.functions["finalizer_cleanup"].urls[0], BINARY, data) == 400


def test_a_dead_letter_is_logged_and_counted(live):
    sweep = live.knative.functions["sweep"]
    before = metric(sweep.urls[0], "raywarden_dead_letters_total")
    malformed = new_event(
        ENVELOPE["type"], "/test", "hunter2", kind="Pod", subject="the-dead-letter"
    )
    assert post(live.broker_url, malformed).status == 202
    wait_for(lambda: metric(sweep.urls[0], "raywarden_dead_letters_total") > before, "the count")
    wait_for(lambda: "the-dead-letter" in sweep.log.read_text(), "the log line")
    assert "hunter2" not in sweep.log.read_text()


def test_a_dead_letter_that_knative_did_not_mark_is_known_by_its_path(live):
    sweep = live.knative.functions["sweep"]
    unmarked = revisit_event(Function.SERVE_CONFIG, "RayService", "default", "timed-out")
    assert post(f"{sweep.urls[0]}/dead-letters", unmarked).status == 204
    (line,) = (each for each in sweep.log.read_text().splitlines() if unmarked["id"] in each)
    assert json.loads(line).items() >= {"message": "dead letter", "name": "timed-out"}.items()


def test_an_absent_api_server_is_a_503(bare, tmp_path):
    kubeconfig = bare.plane.kubeconfig_for("default", "default", f"https://127.0.0.1:{free_port()}")
    with running_function("finalizer_cleanup", tmp_path, KUBECONFIG=str(kubeconfig)) as url:
        deleting = json.loads((ROOT / "events/raycluster-deleting.json").read_text())
        assert status_of(url, STRUCTURED, deleting) == 503


def test_bad_settings_stop_a_function_and_are_all_named(tmp_path):
    variables = {"RAYWARDEN_DRY_RUN": "perhaps", "RAYWARDEN_DIRECT_HOSTS": "redis://a"}
    process = function_process("sweep", tmp_path, free_port(), variables)
    process.start()
    assert process.wait() == 1
    assert all(name in process.log.read_text() for name in variables)


def test_an_update_that_needs_nothing_costs_no_api_call(manual):
    context = context_for(manual.box, "finalizer-cleanup")
    handler = FinalizerCleanup(context)
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest())
    handler(revisit(manual))
    scaled = manual.get(api.RAY_CLUSTERS, "ray") | {"status": {"state": "ready"}}
    scaled["spec"]["workerGroupSpecs"][0]["replicas"] = 3
    plain = manual.kube.create(api.RAY_CLUSTERS, manual.manifest("plain", address=""))
    context.kube.requests.clear()
    handler(watch_event("update", scaled))
    handler(watch_event("add", plain))
    assert context.kube.requests == []


@pytest.mark.parametrize("name", list(Function))
@pytest.mark.slow
def test_a_function_imports_only_what_it_uses(bare, name):
    load = f"import runpy, sys; runpy.run_path('functions/{name}/main.py'); print(*sys.modules)"
    env = {"KUBECONFIG": str(bare.plane.kubeconfig)}
    loaded = subprocess.check_output(
        [sys.executable, "-c", load], env=env, cwd=ROOT, text=True
    ).split()
    assert not {"google.cloud.pubsub_v1", "grpc", "redis", "raywarden.sandbox", "rich"} & set(
        loaded
    )
    assert ("kubernetes" in loaded) == (
        name not in (Function.AUDIT_INGRESS, Function.PUBSUB_PUBLISHER)
    )
