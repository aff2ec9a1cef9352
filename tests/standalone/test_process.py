"""`raywarden run` as a controller: its start, its Lease, its doors and its end."""

import json
import queue
import socket
from contextlib import ExitStack, contextmanager

import pytest
import urllib3

from raywarden.platform import names
from raywarden.platform.eventing.bus import new_event
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, text, version_of
from raywarden.platform.kube.watch import Watch
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.node.containers import host_variables, python_module
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, is_listening, wait_for
from raywarden.standalone.lease import LEASES
from raywarden.standalone.process import listen_address
from tests.integration.test_pubsub import emulator, subscribe  # noqa: F401
from tests.integration.test_pubsub import pytestmark as needs_the_emulator
from tests.support import gke
from tests.support.scripted import Scripted
from tests.support.tenant import Tenant, metric, post

HOME = names.SYSTEM_NAMESPACE
SWEPT = "raywarden_last_sweep_timestamp_seconds"


def holder(box):
    return text(box.kube.get(LEASES, HOME, names.STANDALONE), "spec", "holderIdentity")


def leader(box):
    port = wait_for(lambda: holder(box), "a holder").rpartition(":")[2]
    return [url.rpartition(":")[2] for url in box.knative.standalone.urls].index(port)


@pytest.fixture
def stopped(alone):
    """The install's own replicas are down."""
    alone.knative.standalone.pause()
    alone.kube.delete_named(LEASES, HOME, names.STANDALONE)
    yield alone
    alone.knative.standalone.pause(False)
    wait_for(alone.knative.standalone.is_ready, "the replicas")


@contextmanager
def running(box, folder, *options, **variables):
    port, kubeconfig = free_port(), box.plane.kubeconfig_for(HOME, names.STANDALONE_ACCOUNT)
    env = host_variables(folder) | {"KUBECONFIG": str(kubeconfig), "PORT": str(port)} | variables
    process = Process([*python_module("raywarden"), "run", *options], folder / "run.log", env)
    process.start()
    try:
        process.wait_until(lambda: is_listening(port))
        yield process
    finally:
        process.kill()


def test_check_passes_without_knative_and_the_description_is_the_usual_one(alone):
    done = Tenant(alone).cli("check")
    assert (done.returncode, "Knative" in done.stdout) == (0, False), done.stdout
    assert "watch events arrive" in done.stdout
    described = json.loads((alone.directory / "sandbox.json").read_text())
    assert set(described["functions"]) == set(names.Function)
    for url in described["functions"].values():
        assert urllib3.request("GET", f"{url}/healthz", timeout=30).status == 200
    member = Tenant(alone)
    member.as_member()
    assert "Knative" not in member.cli("check").stdout


def test_one_replica_sweeps_and_the_other_takes_over(alone):
    whole, first = alone.knative.standalone, leader(alone)
    wait_for(lambda: metric(whole.urls[first], SWEPT), "a sweep")
    assert not metric(whole.urls[1 - first], SWEPT)
    # As a replica would that had lost sight of the first.
    path = LEASES.path(HOME, names.STANDALONE)
    alone.kube.request("PATCH", path, {"spec": {"holderIdentity": "one that then dies"}})
    wait_for(lambda: not metric(whole.urls[first], SWEPT), "its gauges to go")
    tenant = Tenant(alone)
    cluster = tenant.start()
    tenant.delete(cluster.name)
    tenant.wait_until_clean(cluster)
    assert leader(alone) in (0, 1)


def test_its_doors(alone):
    url, batch = alone.knative.standalone.urls[0], (ROOT / "events/audit-webhook.json").read_bytes()

    def audit(token, body=batch):
        headers = {"Authorization": f"Bearer {token}"}
        return urllib3.request(
            "POST", f"{url}/audit", body=body, headers=headers, timeout=30
        ).status

    assert (audit("wrong"), audit(alone.audit_token)) == (401, 204)
    assert audit(alone.audit_token, iter([batch[:100], batch[100:]])) == 204
    outcome = new_event(f"{names.OUTCOME_PREFIX}{names.Reason.SUCCEEDED}", "/raywarden", {})
    doors = ("broker", "functions/pubsub_publisher", "functions/sink", "")
    assert [post(f"{url}/{each}", outcome).status for each in doors] == [403, 403, 404, 404]
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(socket.create_connection((LOOPBACK, int(url.rpartition(":")[2]))))
        assert urllib3.request("GET", f"{url}/healthz", timeout=30).status == 200


def test_a_watch_resumes_and_says_when_it_could_not(alone):
    tenant, news = Tenant(alone), queue.Queue()
    faults = ["too old", "broken"]

    class Faulty(api.Kube):
        def changes(self, *arguments, since, **how):
            fault = faults.pop(0) if faults else ""
            if fault == "broken":
                tenant.owner("RayJob", "meanwhile")
                raise api.KubeError(0, "the watch broke off")
            return super().changes(*arguments, since="1" if fault else since, **how)

    def changed(_, obj):
        news.put(obj["metadata"]["name"])

    kube = Faulty(alone.kube.api)
    watch = Watch(kube, api.RAY_JOBS, changed, tenant.namespace, on_gap=lambda: news.put("gap"))
    assert [news.get(timeout=30) for _ in range(3)] == ["gap", "gap", "meanwhile"]
    watch.stop()


def test_it_listens_on_loopback_outside_a_pod():
    assert listen_address({}) == (LOOPBACK, 8080)
    assert listen_address({"HOST": "[::1]", "PORT": "1"}) == ("::1", 1)
    assert listen_address({"KUBERNETES_SERVICE_HOST": "x"})[0] in ("::", "0.0.0.0")


def test_it_lists_at_start_tells_the_sink_and_hands_over_on_sigterm(stopped, tmp_path):
    tenant = Tenant(stopped)
    cluster = tenant.start(wait=False)
    with (
        Scripted(lambda *_: (202 if len(sink.requests) > 1 else 503, {}, b"")) as sink,
        running(
            stopped, tmp_path, "--sweep-every=3600", RAYWARDEN_OUTCOME_SINK=sink.url
        ) as process,
    ):
        tenant.wait_until_claimed(cluster)
        tenant.delete(cluster.name)
        tenant.wait_until_clean(cluster)
        wait_for(lambda: len(sink.requests) > 1, "the outcome and its retry")
        process.terminate()
        assert (process.wait(), holder(stopped)) == (0, "")
    assert names.OUTCOME_PREFIX + names.Reason.SUCCEEDED in {
        headers["ce-type"] for _, headers, _ in sink.requests
    }


@needs_the_emulator
def test_it_pulls_and_publishes(stopped, emulator, tmp_path):  # noqa: F811
    (audit_log, pulled), (outcomes, told) = subscribe(emulator), subscribe(emulator)
    tenant = Tenant(stopped)
    settings = {
        "RAYWARDEN_PUBSUB_SUBSCRIPTION": pulled,
        "RAYWARDEN_GKE_CLUSTER": gke.CLUSTER,
        "RAYWARDEN_PUBSUB_TOPIC": outcomes,
    }
    with running(stopped, tmp_path, **settings) as process:
        tenant.delete(tenant.start().name)
        answer = emulator[1].pull(subscription=told, max_messages=1, timeout=30)
        assert answer.received_messages[0].message.attributes["ce-namespace"] == tenant.namespace
        entry = gke.log_entry(tenant.namespace, "ray", "delete")
        emulator[0].publish(audit_log, json.dumps(entry).encode()).result(30)
        url = f"http://{LOOPBACK}:{process.env['PORT']}"
        wait_for(lambda: metric(url, "raywarden_audit_entries_total", result="forwarded"), "it")
        process.terminate()
        assert process.wait() == 0


def test_a_dry_run_writes_nothing_and_once_does_one_round(stopped, tmp_path):
    tenant = Tenant(stopped)
    held = tenant.start("held", wait=False)
    done = tenant.cli("run", "--once")
    assert done.returncode == 0, done.stdout + done.stderr
    assert names.FINALIZER in finalizers_of(tenant.get(api.RAY_CLUSTERS, held.name))
    new = tenant.start("new", wait=False)
    tenant.delete(held.name)

    def versions():
        kinds = (api.RAY_CLUSTERS, api.CLAIMS, api.REVISIONS, api.VIEWS)
        found = [*(o for kind in kinds for o in stopped.kube.scan(kind)), *tenant.events("held")]
        return list(map(version_of, [*found, stopped.kube.get(LEASES, HOME, names.STANDALONE)]))

    before = versions()
    with running(stopped, tmp_path, "--dry-run") as process:
        for verb, cluster in (("update", held), ("create", new)):
            said = f"would {verb} RedisClaim {HOME}/{cluster.name}"
            wait_for(lambda said=said: said in process.log.read_text(), said)
        process.terminate()
        assert process.wait() == 0
    assert (versions(), held.is_intact) == (before, True)
    assert "traceback" not in process.log.read_text()


def test_what_stops_it_at_start(alone):
    tenant = Tenant(alone)
    for variables, words in (
        ({"RAYWARDEN_DEFAULT_CLEANUP": "keep"}, "RAYWARDEN_DEFAULT_CLEANUP must be"),
        ({"PORT": "http"}, "PORT must be"),
        ({"PORT": alone.knative.standalone.urls[0].rpartition(":")[2]}, "cannot listen"),
    ):
        done = tenant.cli("run", env=variables)
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr
    tenant.kubeconfig = alone.plane.kubeconfig_for(HOME, "raywarden-uninstaller")
    done = tenant.cli("run")
    assert (done.returncode, "this account may not" in done.stderr) == (1, True), done.stderr
