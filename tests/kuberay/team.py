"""A tenant that only applies manifests, and leaves the rest to the operator."""

import json
from contextlib import contextmanager

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import (
    finalizers_of,
    is_deleting,
    is_owned_by,
    name_of,
    text,
    true_condition,
    uid_of,
)
from raywarden.platform.kube.watch import Watch
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real import kuberay
from tests.kuberay.versions import IS_CURRENT, RAY_VERSION
from tests.support.ray_head import Head
from tests.support.services import app
from tests.support.tenant import Tenant

# Beside other tests on two cores, a Serve app on a new head has taken two minutes to run.
PATIENCE = 300
only_on = pytest.mark.parametrize("cleanup", ["on"], indirect=True)
only_off = pytest.mark.parametrize("cleanup", ["off"], indirect=True)


def switch_cleanup(box, state):
    """As an administrator would. `down` stops the operator."""
    wanted = [{"name": names.KUBERAY_CLEANUP_VARIABLE, "value": "false"}] if state == "off" else []
    edit = [
        {"op": "add", "path": "/spec/template/spec/containers/0/env", "value": wanted},
        {"op": "add", "path": "/spec/replicas", "value": int(state != "down")},
    ]
    target = ("-n", kuberay.NAMESPACE, "deployment", kuberay.DEPLOYMENT)
    box.plane.kubectl("patch", *target, "--type=json", "-p", json.dumps(edit))

    def has_rolled():
        running = [
            (pod["spec"]["containers"][0].get("env", []), text(pod, "status", "phase"))
            for pod in box.kube.scan(api.PODS, kuberay.NAMESPACE)
        ]
        return running == ([] if state == "down" else [(wanted, "Running")])

    wait_for(has_rolled, "the operator")


class Team(Tenant):
    def cluster(self, name="ray", *, address=None, storage="", annotations=None):
        """A head alone. The oldest operator knows only the annotations for fault tolerance."""
        address, annotations = address or self.box.redis.address, dict(annotations or {})
        container = {"name": "ray-head", "image": f"rayproject/ray:{RAY_VERSION}", "env": []}
        pod = {"containers": [container], "terminationGracePeriodSeconds": 3}
        parameters = {"object-store-memory": "100000000", "dashboard-host": "0.0.0.0"}
        head = {"rayStartParams": parameters | {"num-cpus": "1"}, "template": {"spec": pod}}
        spec = {"rayVersion": RAY_VERSION, "headGroupSpec": head}
        if IS_CURRENT:
            pinned = {"externalStorageNamespace": storage} if storage else {}
            spec["gcsFaultToleranceOptions"] = {"redisAddress": address, **pinned}
        else:
            annotations[names.FT_ENABLED_ANNOTATION] = "true"
            annotations |= {names.STORAGE_NAMESPACE_ANNOTATION: storage} if storage else {}
            container["env"].append({"name": "RAY_REDIS_ADDRESS", "value": address})
            ports = {"gcs-server": 6379, "dashboard": 8265, "serve": 8000, "dashboard-agent": 52365}
            container["ports"] = [{"name": n, "containerPort": port} for n, port in ports.items()]
        metadata = {"name": name, "namespace": self.namespace, "annotations": annotations}
        return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": spec}

    def ray_service(self, word, **settings):
        cluster = self.cluster("app", **settings)
        config = json.dumps({"applications": [app(word)]})
        spec = {"rayClusterConfig": cluster["spec"], "serveConfigV2": config}
        spec |= {"rayClusterDeletionDelaySeconds": 1} if IS_CURRENT else {}
        return cluster | {"kind": "RayService", "spec": spec}

    def apply(self, manifest):
        return self.kube.create(api.OWNERS.get(manifest["kind"], api.RAY_CLUSTERS), manifest)

    def run(self, manifest, redis=None):
        return self.await_state(self.apply(manifest), redis)

    def await_state(self, cluster, redis=None):
        """Until the cluster is claimed, and its head has written. Gives its claim."""

        def claimed():
            held = names.FINALIZER in finalizers_of(self.get(api.RAY_CLUSTERS, name_of(cluster)))
            claims = self.claims(name_of(cluster)) if held else ()
            return next(
                (c for c in claims if c.spec.cluster.uid == uid_of(cluster) and c.spec.head_pods),
                None,
            )

        claim = wait_for(claimed, f"{name_of(cluster)} to be claimed", PATIENCE)
        wait_for(lambda: self.keys(claim, redis), "the head to write", PATIENCE)
        return claim

    def keys(self, claim, redis=None):
        return set((redis or self.box.redis).client.scan_iter(f"*{claim.spec.storage_namespace}*"))

    def cluster_of(self, owner, *, besides=""):
        def find():
            owned = (
                each for each in self.all(api.RAY_CLUSTERS) if is_owned_by(each, uid_of(owner))
            )
            return next((c for c in owned if uid_of(c) != besides and not is_deleting(c)), None)

        return wait_for(find, f"a cluster of {name_of(owner)}", PATIENCE)

    def heads(self, name):
        return self.all(api.PODS, labels=f"{names.HEAD_SELECTOR},{names.RAY_CLUSTER_LABEL}={name}")

    def await_ready(self, name):
        def find():
            return next((pod for pod in self.heads(name) if true_condition(pod, "Ready")), None)

        return wait_for(find, f"the head of {name} to be ready", PATIENCE)

    def serve(self, service, word, **how):
        """Until the app runs. Gives the cluster's claim, and every app that it showed meanwhile."""
        cluster, seen = self.cluster_of(service, **how), set()

        def is_running():
            heads = [text(pod, "status", "podIP") for pod in self.heads(name_of(cluster))]
            statuses = Head(8265, "", heads[0]).statuses() if any(heads) else {}
            seen.update(statuses)
            return statuses == {word: "RUNNING"}

        def is_active():
            status = self.get(api.RAY_SERVICES, name_of(service))["status"]
            return text(status, "activeServiceStatus", "rayClusterName") == name_of(cluster)

        wait_for(is_running, f"app {word}", PATIENCE)
        wait_for(is_active, "the operator to switch over", PATIENCE)
        return self.await_state(cluster), seen

    def await_gone(self, name, resource=api.RAY_CLUSTERS, timeout=60):
        wait_for(lambda: not self.get(resource, name), f"{name} to go", timeout)

    def await_clean(self, claim, redis=None):
        self.await_gone(claim.spec.cluster.name)
        wait_for(lambda: not self.claims(claim.spec.cluster.name), "the claim to end")
        assert self.keys(claim, redis) == set()

    @contextmanager
    def history(self, *resources):
        """Every change of these resources in the namespace, as (verb, object)."""
        changes = []
        watches = [
            Watch(self.kube, resource, lambda *change: changes.append(change), self.namespace)
            for resource in resources
        ]
        try:
            yield changes
        finally:
            for watch in watches:
                watch.stop()
