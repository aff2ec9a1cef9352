"""What the sweep reads, what it sends again, and what it paces."""

import threading
import time

import pytest

from raywarden.platform.eventing.bus import Bus
from raywarden.platform.eventing.probes import Probe, read_probe
from raywarden.platform.kube import api
from raywarden.platform.kube.mirror import Mirror, Source
from raywarden.platform.kube.objects import name_of
from raywarden.platform.names import Function
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from raywarden.sweep.handler import Sweep
from tests.support.in_process import context_for
from tests.support.scripted import Scripted
from tests.support.services import app, settled_service


def test_a_revisit_is_paced_only_once_the_broker_has_taken_it(manual):
    settled_service(manual, 8265, app("a"))
    context = context_for(manual.box, "sweep", serve_cache_expiry=86_400)
    sweep, statuses = Sweep(context), []

    def answer(_method, headers, _body):
        if (headers["ce-namespace"], headers["ce-kind"]) != (manual.namespace, "RayService"):
            return 202, {}, b""
        statuses.append(202 if statuses else 400)
        return statuses[-1], {}, b""

    with Scripted(answer) as broker:
        context.bus = Bus({"K_SINK": broker.url})
        for _ in range(3):
            sweep.sweep()
    # A change is followed up once at the next sweep, and then ever more seldom.
    assert statuses[:2] == [400, 202]


def sweeping(tenant):
    context, sent = context_for(tenant.box, "sweep"), []
    context.bus.send = sent.append
    return Sweep(context), context.kube, sent


def about(tenant, sent):
    return [(e["function"], e["name"]) for e in sent if e["namespace"] == tenant.namespace]


def test_after_its_first_a_sweep_lists_nothing_and_still_sees_a_change(manual):
    sweep, kube, sent = sweeping(manual)
    sweep.sweep()
    listed, kube.pages = [], lambda resource, *_, **__: listed.append(resource)
    manual.start(wait=False)
    wanted = (Function.FINALIZER_CLEANUP, "ray")
    wait_for(lambda: sweep.sweep() and wanted in about(manual, sent), "the revisit")
    assert listed == []


def test_a_revisit_that_is_still_queued_is_not_sent_again(manual):
    for number in range(40):
        manifest = manual.manifest(f"ray-{number}", address="")
        manual.kube.create(api.RAY_CLUSTERS, manifest)
    sweep, _, sent = sweeping(manual)
    sweep.sweep()
    sweep.sweep()
    assert len(about(manual, sent)) == 40
    probe = next(
        read_probe(e) for e in sent if read_probe(e) and e["function"] == "worker_group_guard"
    )
    sweep(Probe(probe.request, Function.WORKER_GROUP_GUARD).to(Function.SWEEP, "home"))
    sweep.sweep()
    assert len(about(manual, sent)) == 80


@pytest.mark.parametrize(
    "fault", ["breaks", "expires", "falls silent", "ends in time with nothing"]
)
@pytest.mark.slow
def test_a_mirror_lists_again_only_if_its_watch_cannot_go_on(manual, fault):
    kube, faults, stalled = api.Kube(manual.kube.api), [fault], threading.Event()
    lists, pages, changes = [], kube.pages, kube.changes

    def faulty(*arguments, **how):
        if fault in ("breaks", "expires") and faults:
            raise api.KubeError(410 if faults.pop() == "expires" else 0, "injected")
        if fault in ("breaks", "expires") or stalled.is_set():
            return changes(*arguments, **how)
        if fault == "falls silent":
            # The client's own timeout must end a watch that the server keeps open.
            query = {"watch": "true", "fieldSelector": "metadata.name=-"}
            kube.send = lambda *a, **o: api.Kube.send(
                kube, *a, **o | ({"query": query} if o.get("stream_for") else {})
            )
            return changes(*arguments, **how)
        return iter(time.sleep(how["seconds"]) or ())

    kube.changes, kube.pages = faulty, lambda *a, **k: lists.append(a) or pages(*a, **k)
    source = Source(api.RAY_CLUSTERS, namespace=manual.namespace, watch_lasts=2)
    mirror = Mirror(kube, source, name_of, stalled.set)
    assert mirror.summaries() == []
    manual.kube.create(api.RAY_CLUSTERS, operator.cluster_manifest(manual.namespace, "ray", ""))
    if fault not in ("breaks", "expires"):
        assert stalled.wait(30)
    wait_for(lambda: mirror.summaries() == ["ray"], "the cluster")
    assert len(lists) == (1 if fault == "breaks" else 2)
