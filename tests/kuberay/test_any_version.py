"""What holds beside every operator that is tested."""

import json
import re

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, name_of, uid_of, version_of
from raywarden.platform.names import Annotation
from raywarden.ray import kuberay_job
from raywarden.sandbox.node.pod_network import NODE_IP
from raywarden.sandbox.processes import wait_for
from tests.kuberay.team import PATIENCE, only_off, only_on, switch_cleanup
from tests.kuberay.versions import IS_CURRENT
from tests.support.ray_head import Head
from tests.support.services import app
from tests.support.tenant import HOLD, head_container, head_pod, let_it_act


def test_a_new_service_does_not_run_the_deleted_ones_app(team):
    claim, _ = team.serve(team.apply(team.ray_service("a", storage=team.namespace)), "a")
    team.delete("app", resource=api.RAY_SERVICES)
    team.await_clean(claim)
    team.await_gone("app", api.RAY_SERVICES)
    _, seen = team.serve(team.apply(team.ray_service("b", storage=team.namespace)), "b")
    assert seen == {"b"}


@only_off
def test_with_neither_cleanup_the_deleted_app_returns(team, drop):
    drop(lambda _, event: event.get("namespace") == team.namespace)

    def shows(word, cluster):
        heads = [pod["status"].get("podIP") for pod in team.heads(name_of(cluster))]
        return any(heads) and Head(8265, "", heads[0]).statuses().get(word)

    first = team.cluster_of(team.apply(team.ray_service("a", storage=team.namespace)))
    wait_for(lambda: shows("a", first) == "RUNNING", "app a", PATIENCE)
    team.delete("app", resource=api.RAY_SERVICES)
    wait_for(lambda: not team.all(api.PODS) + team.all(api.RAY_SERVICES), "the service to go")
    second = team.cluster_of(team.apply(team.ray_service("b", storage=team.namespace)))
    wait_for(lambda: shows("a", second), "app a to return", PATIENCE)


@only_on
def test_where_our_route_is_broken_kuberays_job_still_purges(team, servers):
    redis = servers.tls(mutual=False, host=NODE_IP)
    (team.box.directory / "ray-home/ca.pem").write_text(redis.pems["RAY_REDIS_CA_CERT"])
    manifest, mounts = team.cluster(address=redis.address), [{"name": "ca", "mountPath": "/ca"}]
    head_container(manifest)["env"].append({"name": "RAY_REDIS_CA_CERT", "value": "/ca/ca.pem"})
    head_container(manifest)["volumeMounts"] = mounts
    # Only the operator's Job takes this along, and it ends well after ours has failed.
    command = ["sh", "-c", "sleep 6 && cp /home/ray/ca.pem /ca"]
    fetch = {"name": "fetch", "image": "rayproject/ray", "command": command, "volumeMounts": mounts}
    head_pod(manifest).update(initContainers=[fetch], volumes=[{"name": "ca", "emptyDir": {}}])
    claim = team.run(manifest, redis)
    team.event("ray", "RedisCleanupAtRisk", "RAY_REDIS_CA_CERT names /ca/ca.pem")
    with team.history(api.JOBS) as jobs:
        team.delete("ray")
        team.await_clean(claim, redis)
    assert any(job["status"].get("failed") for _, job in jobs if "purge" in name_of(job))
    (event,) = (each for each in team.events("ray") if each["reason"] != "RedisCleanupAtRisk")
    assert event["reason"] == "RedisCleanupSucceeded"
    assert event["message"].startswith("KubeRay's cleanup Job ray-redis-cleanup purged")


@only_on
@pytest.mark.parametrize("first", ["kuberay", "raywarden"])
def test_a_cluster_outlasts_every_pod_that_could_purge(team, drop, first):
    manifest = team.cluster(storage=team.namespace)
    gate = "test -e /gate/open || sleep 600"
    init = {"name": "gate", "image": "rayproject/ray", "command": ["sh", "-c", gate]}
    init["volumeMounts"] = [{"name": "gate", "mountPath": "/gate"}]
    head_pod(manifest).update(
        initContainers=[init], volumes=[{"name": "gate", "configMap": {"name": "gate"}}]
    )
    team.create(api.CONFIG_MAPS, "gate", data={"open": ""})
    claim = team.run(manifest)
    # From now on a pod of the operator's Job runs until it is stopped.
    team.patch(api.CONFIG_MAPS, "gate", {"data": None})

    with team.history(api.PODS, api.RAY_CLUSTERS, api.JOBS) as changes:

        def purge_pods():
            return [(v, o) for v, o in changes if o["kind"] == "Pod" and kuberay_job.is_its_pod(o)]

        if first == "kuberay":
            drop(lambda _, event: event.get("namespace") == team.namespace)
            # As raywarden leaves it where it could not purge at first.
            lifted = {"labels": {names.KUBERAY_JOB_LABEL: claim.spec.cluster.uid}}
            team.patch(api.RAY_CLUSTERS, "ray", {"metadata": lifted})
        if first == "raywarden":
            switch_cleanup(team.box, "down")
        team.delete("ray")
        if first == "kuberay":
            wait_for(lambda: "startedAt" in json.dumps(purge_pods()), "the operator's pod")
            drop(lambda *_: False)
        team.await_clean(claim)
        wait_for(lambda: not team.all(api.PODS) + team.all(api.JOBS), "the garbage collector")
    (gone,) = (o for verb, o in changes if (verb, o["kind"]) == ("DELETED", "RayCluster"))
    for uid in {uid_of(pod) for _, pod in purge_pods()}:
        ended = next(
            pod
            for verb, pod in purge_pods()
            if uid_of(pod) == uid and (verb == "DELETED" or not kuberay_job.can_run(pod))
        )
        assert int(version_of(ended)) < int(version_of(gone))
    if first == "raywarden":
        assert {job["spec"]["parallelism"] for _, job in changes if job["kind"] == "Job"} == {0}


@pytest.mark.parametrize("later", ["on", "off"])
@only_on
def test_a_cluster_with_redis_in_its_head_pod_goes_at_once(team, later):
    manifest = team.cluster(address="127.0.0.1:6380")
    sidecar = {"name": "redis", "image": "redis", "command": ["redis-server", "--port", "6380"]}
    head_pod(manifest)["containers"].append(sidecar | {"ports": [{"containerPort": 6380}]})
    team.apply(manifest)
    wait_for(lambda: team.heads("ray"), "the head")
    assert finalizers_of(team.get(api.RAY_CLUSTERS, "ray")) == [names.KUBERAY_FINALIZER]
    switch_cleanup(team.box, later)
    (finding,) = (
        each
        for each in json.loads(team.cli("check", "-o", "json").stdout)
        if "own cleanup" in each["message"]
    )
    assert f"is {later} in kuberay-system/kuberay-operator" in finding["message"]
    assert (finding["result"], "wait for raywarden" in finding["message"]) == ("ok", later == "on")
    team.delete("ray")
    team.await_gone("ray", timeout=30)
    team.event("ray", "RedisCleanupSkipped", "its Redis is inside its head pod")


@only_off
def test_a_stuck_head_is_named_on_the_next_cluster_of_its_name(team):
    manifest = team.cluster(annotations={Annotation.TIMEOUT: "1"})
    claim = team.run(manifest)
    (head,) = team.heads("ray")
    team.patch(api.PODS, name_of(head), {"metadata": {"finalizers": [HOLD]}})
    team.delete("ray")
    team.await_gone("ray")
    successor = team.apply(manifest)
    event = team.event("ray", "HeadHeld", f"{name_of(head)} is still Terminating")
    assert (event["type"], event["involvedObject"]["uid"]) == ("Warning", uid_of(successor))
    assert list(map(uid_of, team.heads("ray"))) == [uid_of(head)]
    team.patch(api.PODS, name_of(head), {"metadata": {"finalizers": None}})
    team.await_state(successor)
    wait_for(lambda: not team.keys(claim), "the old state to go")


def test_at_rest_nobody_writes_and_drift_is_still_found(team):
    service = team.apply(team.ray_service("a"))
    claim, _ = team.serve(service, "a")
    head = team.await_ready(claim.spec.cluster.name)
    # An edit that changes no status, and so leaves the oldest operator's observedGeneration stale.
    edit = {"serveConfigV2": service["spec"]["serveConfigV2"] + "\n"}
    team.patch(api.RAY_SERVICES, "app", {"spec": edit})
    logs = [each.log for each in team.box.knative.functions.values()]

    def our_writes():
        write = rf'"message": "(create|update|patch|delete) .*{team.namespace}'
        return sum(len(re.findall(write, log.read_text())) for log in logs)

    let_it_act(team.box, sweeps=8)
    before = our_writes()
    # The oldest operator stamps the time on a service's status, and a node writes to pods.
    watched = [api.RAY_CLUSTERS, *([api.RAY_SERVICES] if IS_CURRENT else ())]
    with team.history(*watched) as changes:
        let_it_act(team.box, sweeps=10)
    assert (before > 0, our_writes(), changes, team.events("app")) == (True, before, [], [])

    Head(8265, "", head["status"]["podIP"]).submit({"applications": [app("a"), app("b")]})
    wait_for(lambda: team.events("app", "ServeConfigDrift"), "the drift", PATIENCE)
