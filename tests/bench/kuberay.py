"""Beside the real KubeRay operator, against that operator alone with its Job running real Ray."""

import itertools
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

from raywarden.cli.local.sandbox import KUBERAY_VERSION
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, label_of, name_of, text, uid_of
from raywarden.sandbox.node.ray_image import find_ray_image
from raywarden.sandbox.node.ray_pod import RayRuntime
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real.knative_release import build_knative
from raywarden.sandbox.real.kuberay import build_kuberay
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from tests.bench.common import (
    AS_INSTALLED,
    FUNCTIONS,
    OPTIONAL,
    WAYS,
    cpu_noted,
    deletions,
    in_parallel,
    medians,
    speedup,
)
from tests.knative.installs import await_zero, scaling_down_soon
from tests.kuberay.team import Team
from tests.support.ray_head import CURRENT

_POLICIES = {"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}
_numbers = itertools.count()


@contextmanager
def beside_the_operator(folder, *, is_alone=False, cleanup="true", **options):
    """Only the cleanup Job's pod runs Ray. Two cores cannot hold a hundred heads."""

    def is_cleanup(_runtime, pod):
        return label_of(pod, names.RAY_NODE_TYPE_LABEL) == "redis-cleanup"

    with (
        patch.object(RayRuntime, "runs", is_cleanup),
        open_sandbox(
            folder,
            variables={names.KUBERAY_CLEANUP_VARIABLE: cleanup},
            tuning=AS_INSTALLED,
            without=FUNCTIONS | _POLICIES if is_alone else OPTIONAL,
            kuberay=build_kuberay(KUBERAY_VERSION),
            ray=find_ray_image(str(CURRENT / "bin/python")),
            **options,
        ) as box,
    ):
        yield box


def delete_running(team, wanted, get_ready=nullcontext):
    """Until the last cluster is gone and Redis is clean."""
    client = team.box.redis.client

    def start(name):
        cluster = team.apply(team.cluster(name))
        (head,) = wait_for(lambda: team.heads(name) or time.sleep(0.5), "the head", 600)
        return operator.write_state(client, uid_of(cluster), name_of(head))

    def are_at_rest():
        time.sleep(0.5)
        clusters = team.all(api.RAY_CLUSTERS)
        are_ready = all(finalizers_of(c) and text(c, "status", "state") for c in clusters)
        return are_ready and team.box.broker.is_idle

    keys = set().union(*in_parallel(start, wanted))
    wait_for(are_at_rest, "the clusters to be ready", 600)
    gone, watch = deletions(team)
    with get_ready():
        started = time.perf_counter()
        path = api.RAY_CLUSTERS.path(team.namespace)
        team.kube.request("DELETE", path, accept=api.METADATA_ONLY)
        took = max(gone.get(timeout=900) for _ in wanted) - started
    watch.stop()
    assert not client.exists(*keys)
    return took


def one_deletion(team, times, get_ready=nullcontext):
    return medians(times, one=lambda: delete_running(team, [f"one-{next(_numbers)}"], get_ready))[
        "one"
    ]


def kuberay(folder):
    """From the deletion until the last cluster is gone and Redis is clean: one cluster 9 times, and
    100 once. The real operator makes the pods. Alone, its Job runs Ray's real cleanup. Heads have
    no process, and no image is pulled.
    """

    def measure(what, **options):
        with beside_the_operator(Path(mkdtemp(dir=folder)), **options) as box:
            team, hundred = Team(box), [f"ray-{each}" for each in range(100)]
            counted = partial(cpu_noted, box, f"100 with heads, {what}")
            return one_deletion(team, 9), delete_running(team, hundred, counted)

    one_alone, hundred_alone = measure("KubeRay alone", is_alone=True)
    for (way, standalone), state in itertools.product(WAYS.items(), ("on", "off")):
        what = f"{way}, KubeRay's cleanup {state}"
        one, hundred = measure(what, standalone=standalone, cleanup=str(state == "on").lower())
        speedup(f"One deletion, {what}; KubeRay alone", one, one_alone, 25 if standalone else 20)
        speedup(f"100 at once with heads, {what}; KubeRay alone", hundred, hundred_alone, 12)


def serving(folder):
    """One deletion as in `kuberay`, with KubeRay's cleanup on, on the real Eventing and Serving.

    From zero it lacks what a real node adds: scheduling, a pull, and a container runtime.
    """

    @contextmanager
    def from_zero():
        await_zero(box)
        yield

    with beside_the_operator(folder / "alone", is_alone=True) as box:
        alone = one_deletion(Team(box), 5)
    with beside_the_operator(folder / "served", real_knative=build_knative()) as box:
        team = Team(box)
        speedup("One deletion on Serving, warm; KubeRay alone", one_deletion(team, 9), alone, 1)
        with scaling_down_soon(box):
            cold = one_deletion(team, 3, from_zero)
        speedup("One deletion on Serving, from zero; KubeRay alone", cold, alone, 1)
