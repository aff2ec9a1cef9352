"""A mutating webhook that edits specs arrives after the cluster, and so edits it in our writes."""

import json
from contextlib import contextmanager

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.webhook import encoded, webhook


def add_a_field():
    patch = json.dumps([{"op": "add", "path": "/spec/injected", "value": True}]).encode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": encoded(patch)}


@contextmanager
def mutating(tenant, name):
    with webhook(tenant, "ray.io", add_a_field):
        path, dry_run = api.RAY_CLUSTERS.path(tenant.namespace, name), {"dryRun": "All"}
        wait_for(
            lambda: "injected" in tenant.kube.request("PATCH", path, {}, query=dry_run)["spec"],
            "the webhook",
        )
        yield


def test_a_service_and_its_cluster_are_released(tenant):
    cluster = tenant.launch(operator.create_cluster_for(tenant.kube, tenant.owner()))
    wait_for(lambda: finalizers_of(tenant.get(api.RAY_SERVICES, "app")), "the owner's finalizer")
    with mutating(tenant, cluster.name):
        tenant.delete("app", resource=api.RAY_SERVICES)
        tenant.wait_until_clean(cluster)


def test_the_deadline_releases_a_stuck_cluster(tenant):
    cluster = tenant.start(hold_head=True, annotations={Annotation.TIMEOUT: "1"})
    with mutating(tenant, "ray"):
        tenant.delete("ray")
        tenant.wait_until_gone(cluster)


def test_a_live_cluster_keeps_its_spec_and_is_told_why_it_is_not_held(tenant, drop):
    drop(lambda _, event: event.get("namespace") == tenant.namespace)
    cluster = tenant.start(wait=False)
    with mutating(tenant, "ray"):
        drop(lambda *_: False)
        tenant.event("ray", "InvalidSetting", "cannot set its finalizer")
        assert "injected" not in tenant.get(api.RAY_CLUSTERS, "ray")["spec"]
        tenant.patch(api.RAY_CLUSTERS, "ray", {"metadata": {"labels": {"any": "edit"}}})
        tenant.wait_until_claimed(cluster)


def test_a_spec_stays_out_of_reach_while_kuberay_could_still_act_on_it(manual):
    manifest = manual.manifest()
    manifest["metadata"]["finalizers"] = [names.FINALIZER, names.KUBERAY_FINALIZER]
    manual.kube.create(api.RAY_CLUSTERS, manifest)
    deleted = manual.delete("ray")
    account = manual.box.plane.kubeconfig_for(names.SYSTEM_NAMESPACE, "raywarden-cleanup-deadline")
    edit = {"metadata": {"finalizers": [names.KUBERAY_FINALIZER]}, "spec": {"suspend": True}}
    with pytest.raises(api.KubeError, match="only the metadata"):
        api.connect(str(account)).patch(api.RAY_CLUSTERS, deleted, edit)
