"""Beside the real KubeRay operator, against that operator alone with its Job running real Ray."""

import itertools
import time
from contextlib import contextmanager
from unittest.mock import patch

from raywarden.cli.local.sandbox import KUBERAY_VERSION
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, label_of, name_of, text, uid_of
from raywarden.sandbox.node.ray_image import find_ray_image
from raywarden.sandbox.node.ray_pod import RayRuntime
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real.kuberay import build_kuberay
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from raywarden.sandbox.standins.knative import Tuning
from tests.bench.common import FUNCTIONS, OPTIONAL, deletions, in_parallel, medians, speedup
from tests.kuberay.team import Team
from tests.support.ray_head import CURRENT

_POLICIES = {"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}


@contextmanager
def beside_the_operator(folder, *, is_alone):
    """Only the cleanup Job's pod runs Ray. Two cores cannot hold a hundred heads."""

    def is_cleanup(_runtime, pod):
        return label_of(pod, names.RAY_NODE_TYPE_LABEL) == "redis-cleanup"

    with (
        patch.object(RayRuntime, "runs", is_cleanup),
        open_sandbox(
            folder,
            variables={names.KUBERAY_CLEANUP_VARIABLE: str(is_alone).lower()},
            tuning=Tuning(sweep_period=15),
            without=FUNCTIONS | _POLICIES if is_alone else OPTIONAL,
            kuberay=build_kuberay(KUBERAY_VERSION),
            ray=find_ray_image(str(CURRENT / "bin/python")),
        ) as box,
    ):
        yield box


def delete_running(team, wanted):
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
    started = time.perf_counter()
    team.kube.request("DELETE", api.RAY_CLUSTERS.path(team.namespace), accept=api.METADATA_ONLY)
    took = max(gone.get(timeout=900) for _ in wanted) - started
    watch.stop()
    assert not client.exists(*keys)
    return took


def kuberay(folder):
    """From the deletion until the last cluster is gone and Redis is clean: one cluster 5 times, and
    100 once. The real operator makes the pods. Alone, its Job runs Ray's real cleanup; beside
    raywarden, its cleanup is off. Heads have no process, and no image is pulled.
    """
    one, hundred, numbers = {}, {}, itertools.count()
    for is_alone in (True, False):
        with beside_the_operator(folder / str(is_alone), is_alone=is_alone) as box:
            team = Team(box)
            took = medians(5, one=lambda t=team: delete_running(t, [f"one-{next(numbers)}"]))
            one[is_alone] = took["one"]
            hundred[is_alone] = delete_running(team, [f"ray-{each}" for each in range(100)])
    speedup("One deletion, until Redis is clean; KubeRay alone", one[False], one[True], 20)
    speedup("100 deleted at once, with heads; KubeRay alone", hundred[False], hundred[True], 10)
