"""Sandboxes with the real Knative, into which the real helm installs the chart."""

import json
import time
from contextlib import contextmanager

from raywarden.platform import names
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import is_deleting, label_of, name_of, text, true_condition
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real.knative_release import EVENTING, SERVING, build_knative
from raywarden.sandbox.sandbox import open_sandbox
from tests.support.command import started_afresh
from tests.support.helm import CHART, helm

HOME = names.SYSTEM_NAMESPACE
PATIENCE = 180
QUICK_SWEEPS = "*/2 * * * * *"
SETTINGS = {"writerWatch": 1, "logLevel": "debug", "serveGrace": 20}
REVISIONS = api.Resource("serving.knative.dev/v1", "Revision", "revisions")


@contextmanager
def installed(folder, *, features=None, values=None, schedule=None, **options):
    with open_sandbox(folder, real_knative=build_knative(), installed=False, **options) as box:
        if features:
            change = json.dumps({"data": features})
            box.plane.kubectl("patch", "-n", EVENTING, "configmap/config-features", "-p", change)
        values = {"settings": SETTINGS} | (values or {})
        run_helm(box, "install", "raywarden", CHART, "--create-namespace", values=values)
        await_delivery(box)
        # Only now, or pings and their retries would pile up while the pods start.
        if schedule:
            schedule_sweeps(box, schedule)
        yield box


def run_helm(box, *arguments, **options):
    return helm(*arguments, f"--namespace={HOME}", box=box, home=box.directory, **options)


def await_delivery(box):
    def is_ready():
        found = [each for kind in knative.KNATIVE for each in box.kube.scan(kind, HOME)]
        return all(true_condition(each, "Ready") for each in found) and box.knative.is_ready

    # Knative rolls its pods in its own time after a change, so Ready may not last until the check.
    give_up_at = time.monotonic() + PATIENCE
    while True:
        wait_for(is_ready, f"everything to be Ready; see {box.directory}", PATIENCE)
        failed = problems(box, PATIENCE)
        if not any(" is not ready: " in each for each in failed) or time.monotonic() > give_up_at:
            break
    assert failed == []


def problems(box, timeout):
    """What `raywarden check` fails on."""
    options = (f"--kubeconfig={box.plane.kubeconfig}", f"--timeout={min(timeout, 100)}")
    done = started_afresh("check", "-o", "json", *options)
    findings = json.loads(done.stdout)
    failed = [each["message"] for each in findings if each["result"] == "fail"]
    assert done.returncode == int(bool(failed))
    assert failed or any(each["message"] == "watch events arrive" for each in findings)
    return failed


def schedule_sweeps(box, schedule):
    """Gives the earlier schedule."""
    path = knative.PING_SOURCES.path(HOME, "raywarden-sweep")
    earlier = text(box.kube.request("GET", path), "spec", "schedule")
    box.kube.request("PATCH", path, {"spec": {"schedule": schedule}})
    return earlier


def ready_pod(box, prefix):
    def find():
        pods = (p for space in (EVENTING, HOME) for p in box.kube.scan(api.PODS, space))
        ready = (p for p in pods if true_condition(p, "Ready") and not is_deleting(p))
        return next((p for p in ready if name_of(p).startswith(prefix)), None)

    return wait_for(find, f"a ready pod of {prefix}", PATIENCE)


def served_with(box, function):
    """The variables of the revision that gets the function's requests."""
    service = box.kube.get(knative.KNATIVE_SERVICES, HOME, function)
    revision = box.kube.get(REVISIONS, HOME, service["status"]["traffic"][0]["revisionName"])
    return {each["name"]: each.get("value") for each in revision["spec"]["containers"][0]["env"]}


def pods_of(box, function=""):
    """Those that are not on their way out."""
    labels = f"serving.knative.dev/service{function and f'={function}'}"
    return [pod for pod in box.kube.scan(api.PODS, HOME, labels=labels) if not is_deleting(pod)]


def await_zero(box):
    def awake():
        return {label_of(pod, "serving.knative.dev/service") for pod in pods_of(box)}

    wait_for(lambda: time.sleep(0.5) or awake() == {"sweep"}, "a scale to zero", PATIENCE)


@contextmanager
def scaling_down_soon(box):
    def set_times(seconds):
        change = {"data": dict.fromkeys(("stable-window", "scale-to-zero-grace-period"), seconds)}
        box.kube.request("PATCH", api.CONFIG_MAPS.path(SERVING, "config-autoscaler"), change)

    set_times("6s")
    try:
        yield
    finally:
        set_times(None)
