"""A broker that loses events, or gives them to the wrong function."""

import json

import pytest

from raywarden.platform import names
from raywarden.platform.eventing import probes
from raywarden.platform.eventing.bus import revisit_event
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import annotations_of
from raywarden.platform.names import Function
from raywarden.sandbox.processes import wait_for
from tests.support.in_process import watch_event
from tests.support.tenant import metric, post

pytestmark = pytest.mark.slow

WATCHED = "dev.knative.apiserver."


def failures(tenant, timeout):
    done = tenant.cli("check", "-o", "json", f"--timeout={timeout}")
    found = [each["message"] for each in json.loads(done.stdout) if each["result"] == "fail"]
    assert done.returncode == int(bool(found))
    return found


def test_check_sees_every_probe_return_and_leaves_no_mark(tenant, live):
    done = tenant.cli("check")
    assert done.returncode == 0, done.stdout
    assert "each function gets revisits and can send\nok   watch events arrive" in done.stdout
    home = live.kube.get(api.NAMESPACES, "", names.SYSTEM_NAMESPACE)
    assert probes.ANNOTATION not in annotations_of(home)


@pytest.mark.parametrize(
    ("is_lost", "words"),
    [
        (lambda _, event: event["type"] == names.PING_TYPE, "no ping reached the sweep"),
        (lambda _, event: event["type"] == names.REVISIT_TYPE, "a revisit to finalizer-cleanup,"),
        (lambda to, _: to == "cleanup-deadline", "a revisit to cleanup-deadline got no answer"),
        (lambda _, event: event["type"].startswith(WATCHED), "no watch event arrived"),
    ],
    ids=["pings", "revisits", "one Trigger", "the watch"],
)
def test_check_names_the_path_that_loses_events(tenant, drop, is_lost, words):
    drop(is_lost)
    timeouts = iter((3, 10, 30))

    def is_named():
        # On a busy machine, a short wait makes a sound path look broken too.
        found = failures(tenant, next(timeouts))
        return len(found) == 1 and found[0].startswith(words)

    wait_for(is_named, words, 200)


def test_a_function_whose_revisits_are_lost_shows_in_the_gauge(tenant, live, drop):
    def gauge(function):
        url = live.knative.functions["sweep"].urls[0]
        return metric(url, "raywarden_revisits_undelivered", function=function)

    drop(lambda to, _: to == "finalizer-cleanup")
    tenant.start(wait=False)
    wait_for(lambda: gauge("finalizer_cleanup"), "the gauge to rise", 180)
    drop(lambda *_: False)
    wait_for(lambda: not gauge("finalizer_cleanup"), "the gauge to fall")


def test_a_forged_answer_is_not_recorded(live):
    def state():
        return live.kube.get(api.CONFIG_MAPS, names.SYSTEM_NAMESPACE, probes.CONFIG_MAP).get("data")

    sweep = live.knative.functions["sweep"].urls[0]
    for request, reached in (("f" * 16, "serve_config"), ("f" * 16, "request"), ("x", "watch")):
        assert (
            post(
                sweep, probes.Probe(request, reached).to(Function.SWEEP, names.SYSTEM_NAMESPACE)
            ).status
            == 204
        )
        assert request not in (state() or {}).values()


def logged(live, function, event):
    running = live.knative.functions[function]
    assert post(running.urls[0], event).status == 204
    lines = (each for each in running.log.read_text().splitlines() if event["id"] in each)
    return [json.loads(line)["message"] for line in lines]


@pytest.mark.parametrize("function", probes.PROBED)
def test_a_revisit_for_another_function_is_dropped(live, function):
    for other in set(probes.PROBED) - {function}:
        for kind in ("RayCluster", "RayService"):
            event = revisit_event(other, kind, "default", "ray")
            assert logged(live, function, event) == ["not an event for this function"]


def test_the_deadline_drops_the_watch_events_of_a_live_cluster(tenant, live):
    event = watch_event("update", tenant.manifest())
    assert logged(live, "cleanup_deadline", event) == ["not an event for this function"]
