"""The chart, Knative Eventing, the KubeRay operator, Ray and Redis, each as it is shipped."""

import json

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, version_of
from raywarden.sandbox.processes import wait_for
from tests.kuberay.pools import Pools, group
from tests.kuberay.team import PATIENCE
from tests.support.tenant import HOLD

SANDBOX = "whole"


def test_a_service_is_cleaned_a_group_is_drained_and_a_stuck_deletion_ends(live):
    team = Pools(live)
    service = team.apply(team.ray_service("a"))
    spec = team.declare(group("old"), is_fault_tolerant=True)
    # The workload's short tasks need somewhere to go.
    spec["headGroupSpec"]["rayStartParams"]["resources"] = json.dumps(json.dumps({"slot": 4}))
    team.commit(timeout="5")

    served, _ = team.serve(service, "a")
    team.delete("app", resource=api.RAY_SERVICES)
    team.await_gone(served.spec.cluster.name, timeout=PATIENCE)
    team.await_clean(served)

    old = team.worker("old")
    team.drive("tasks", "old")
    assert team.note("old")["pod"] == name_of(old)
    assert team.sync(without="old").returncode == 1
    team.commit(without="old", drain="old")
    team.progress(old, "Draining")
    team.signal("old.release")
    assert team.await_drained("old")["type"] == "Normal"
    assert team.note("old.long") == {"result": name_of(old)}
    team.signal("old.stop")

    claim = team.await_state(team.get(api.RAY_CLUSTERS, "ray"))
    head = name_of(team.await_ready("ray"))
    team.patch(api.PODS, head, {"metadata": {"finalizers": [HOLD]}})
    with team.history(api.RAY_CLUSTERS) as changes:
        team.delete("ray")
        released = wait_for(
            lambda: next((body for verb, body in changes if verb == "DELETED"), None),
            "the release",
            PATIENCE,
        )
    (warning,) = team.events("ray", "RedisCleanupDeadlineExceeded")
    # One etcd numbers the changes of all resources.
    assert int(version_of(warning)) < int(version_of(released))
    team.patch(api.PODS, head, {"metadata": {"finalizers": None}})
    team.await_clean(claim)
