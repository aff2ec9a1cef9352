"""The API server holds KubeRay's cleanup Job back. tests/kuberay runs the operator against it."""

import json

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, owner_of, owner_reference, uid_of
from raywarden.platform.names import Annotation
from raywarden.ray.kuberay_job import NODE_TYPE, is_placeholder
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import deliverer


def is_refused(tenant, cluster):
    """For a Job with as much of the operator's as the policy reads."""
    pod = operator.head_for(cluster)["spec"] | {"restartPolicy": "Never"}
    metadata = {"name": "trial", "labels": {names.RAY_NODE_TYPE_LABEL: NODE_TYPE}}
    metadata["ownerReferences"] = [owner_reference(cluster)]
    job = {"metadata": metadata, "spec": {"template": {"spec": pod}}}
    try:
        tenant.kube.request("POST", api.JOBS.path(tenant.namespace), job, query={"dryRun": "All"})
    except api.KubeError as error:
        if "raywarden holds this Job back" not in str(error):
            raise
        return True
    return False


def start(tenant, name="ray", redis=None, **settings):
    manifest = tenant.manifest(name, **settings)
    manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
    return tenant.launch(manifest, redis, wait=False, hold_head=True)


def test_which_clusters_are_held_with_no_function_running(manual):
    plain, claimed = start(manual, "plain"), start(manual, "claimed")
    deliverer(manual)("claimed")
    pinned = start(manual, "pinned", storage=manual.namespace)
    retaining = start(manual, "retaining", annotations={Annotation.RETAIN_FOR: "7d"})
    copied = {"metadata": {"labels": {names.KUBERAY_JOB_LABEL: claimed.uid}}}
    manual.patch(api.RAY_CLUSTERS, "pinned", copied)
    for cluster in (claimed, pinned, retaining):
        wait_for(lambda each=cluster: is_refused(manual, each.body), f"a hold on {cluster.name}")
    assert not is_refused(manual, plain.body)


@pytest.mark.parametrize("cascade", ["Background", "Foreground"])
def test_the_placeholder_lasts_as_long_as_its_cluster(manual, cascade):
    deliver, cluster = deliverer(manual), start(manual)
    deliver()
    manual.delete("ray", cascade)
    deliver()
    (job,) = manual.all(api.JOBS)
    assert (is_placeholder(job), bool(owner_of(job, "RayCluster"))) == (
        True,
        cascade == "Background",
    )
    manual.end_head(cluster)
    wait_for(lambda: deliver() and not manual.exists(cluster), "the release")
    wait_for(lambda: not manual.all(api.JOBS), "the garbage collector")
    assert cluster.keys_left == set()


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("cause", ["a wrong password", "an unreadable address"])
def test_the_job_may_run_where_raywarden_cannot_purge(manual, servers, cause, is_shared):
    deliver, redis = deliverer(manual), servers.redis(password="unknown")
    address = redis.address if cause == "a wrong password" else "redis:port"
    cluster = start(manual, redis=redis, address=address, storage=manual.namespace)
    if is_shared:
        start(manual, "sharer", redis, address=redis.address, storage=manual.namespace)
    deliver("ray", "sharer")
    manual.patch(api.RAY_CLUSTERS, "ray", {"metadata": {"finalizers": [*held(manual), "a.b/c"]}})
    manual.delete("ray")
    deliver()
    manual.end_head(cluster)
    deliver()
    if is_shared:
        assert is_refused(manual, cluster.body)
        assert names.KUBERAY_JOB_LABEL not in str(manual.get(api.RAY_CLUSTERS, "ray"))
    else:
        wait_for(lambda: not is_refused(manual, cluster.body), "the hold to be lifted")
        assert (manual.all(api.JOBS), names.KUBERAY_FINALIZER in held(manual)) == ([], True)


def held(tenant):
    return finalizers_of(tenant.get(api.RAY_CLUSTERS, "ray"))


def test_uninstalling_takes_the_placeholder_away(manual):
    deliver, cluster = deliverer(manual), start(manual)
    deliver()
    manual.delete("ray")
    deliver()
    account = manual.box.plane.kubeconfig_for(names.SYSTEM_NAMESPACE, "raywarden-uninstaller")
    manual.kubeconfig = account
    assert manual.cli("detach", "--yes").returncode == 0
    assert (manual.all(api.JOBS), held(manual)) == ([], [names.KUBERAY_FINALIZER])
    assert uid_of(manual.get(api.RAY_CLUSTERS, "ray")) == cluster.uid


@pytest.mark.parametrize("name", [names.KUBERAY_JOB_POLICY, "raywarden-fresh-start-raycluster"])
def test_a_server_that_has_not_discovered_the_parameters_lets_nothing_through(manual, name):
    """As one that has just restarted, for which no test can wait: it happens one time in six."""
    cluster, copies = start(manual), []
    for kind in ("validatingadmissionpolicy", "validatingadmissionpolicybinding"):
        copy = json.loads(manual.kubectl("get", kind, name, "-o", "json").stdout)
        copies.append(copy | {"metadata": {"name": manual.namespace}, "status": None})
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": manual.namespace}}}
    copies[0]["spec"]["paramKind"]["kind"] = "NotYetDiscovered"
    copies[0]["spec"]["matchConstraints"] |= here
    copies[1]["spec"]["policyName"] = manual.namespace
    manual.box.plane.apply([{k: v for k, v in each.items() if v} for each in copies])

    def is_closed():
        try:
            if name == names.KUBERAY_JOB_POLICY:
                is_refused(manual, cluster.body)
            else:
                path, head = api.PODS.path(manual.namespace), operator.head_for(cluster.body)
                manual.kube.request("POST", path, head, query={"dryRun": "All"})
        except api.KubeError as error:
            return "failed to configure policy" in str(error)
        return False

    try:
        assert wait_for(is_closed, "the refusal")
    finally:
        manual.kubectl("delete", "validatingadmissionpolicy", manual.namespace)
