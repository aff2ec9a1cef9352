"""`raywarden run --dry-run --once`, on a cluster that has never seen raywarden."""

import json

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from tests.support.command import raywarden
from tests.support.tenant import Tenant, from_secret, head_container

TRIAL = ("run", "--dry-run", "--once")
# Otherwise a Redis on loopback is taken to be inside the head pod.
LISTED = {"RAYWARDEN_DIRECT_HOSTS": "127.0.0.1"}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with open_sandbox(tmp_path_factory.mktemp("trial"), installed=False, standalone=True) as box:
        yield box


def reader(tenant, resources, *, everywhere):
    """A kubeconfig that can get and list these, and whose context names the tenant's namespace."""
    plane, name, scope = tenant.box.plane, tenant.namespace, "cluster" if everywhere else ""
    for command in (
        ("serviceaccount", "reader"),
        (f"{scope}role", name, "--verb=get,list", f"--resource={resources}"),
        (f"{scope}rolebinding", name, f"--{scope}role={name}", f"--serviceaccount={name}:reader"),
    ):
        plane.kubectl("create", "-n", name, *command)
    file = plane.kubeconfig_for(name, "reader")
    plane.kubectl(
        f"--kubeconfig={file}", "config", "set-context", "--current", f"--namespace={name}"
    )
    kube = api.connect(str(file))
    wait_for(lambda: kube.send("GET", api.RAY_CLUSTERS.path(name)).status == 200, "the rights")
    return f"--kubeconfig={file}"


def by_kuberay(tenant, name, **how):
    manifest = tenant.manifest(name, **how)
    manifest["metadata"]["finalizers"] = [names.KUBERAY_FINALIZER]
    return tenant.launch(manifest, wait=False)


def trial(*arguments):
    done = raywarden(*TRIAL, *arguments, "-o", "json", env=LISTED)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    return {each["name"]: each for each in found["clusters"]}, found


def test_it_names_each_cluster_and_what_is_at_risk(box):
    one, other = Tenant(box), Tenant(box)
    by_kuberay(one, "plain")
    by_kuberay(one, "blue", storage="shared")
    by_kuberay(other, "green", storage="shared")
    by_kuberay(other, "elsewhere", storage="shared", address="cache.example:6379")
    by_kuberay(one, "kept", annotations={Annotation.RETAIN_FOR: "7d"})
    by_kuberay(one, "odd", storage="\x1b[2J", annotations={Annotation.CLEANUP: "\x1b[2J"})
    by_kuberay(one, "stuck", annotations={Annotation.TIMEOUT: "1"})
    one.delete("stuck")
    one.start("leaky", wait=False)
    one.start("stateless", address="", wait=False, has_state=False)
    for cluster in ("plain", "departed"):
        labels = {"ray.io/cluster": cluster, "ray.io/node-type": "worker", "ray.io/group": "old"}
        metadata = {"name": f"{cluster}-old", "namespace": one.namespace, "labels": labels}
        spec = {"containers": [{"name": "ray", "image": "ray"}]}
        box.kube.create(api.PODS, {"metadata": metadata, "spec": spec})
    kubeconfig = reader(one, "rayclusters.ray.io,rayservices.ray.io,pods", everywhere=True)

    wait_for(lambda: trial(kubeconfig)[0]["stuck"]["risks"], "the deadline")
    clusters, found = trial(kubeconfig)
    assert {name: [r["kind"] for r in each["risks"]] for name, each in clusters.items()} == {
        "plain": ["StrandedPods"],
        "blue": ["SharedState", "MaybeSharedState"],
        "green": ["SharedState", "MaybeSharedState"],
        "elsewhere": ["MaybeSharedState"],
        "kept": ["RetainIgnored"],
        "odd": ["RetainIgnored", "InvalidSetting"],
        "stuck": ["StuckDeletion"],
        "leaky": ["Leak"],
        "stateless": [],
    }
    assert clusters["blue"]["claims"][0]["storageNamespace"] == "shared"
    assert "keep its keys for 7d" in clusters["kept"]["onDeletion"]
    assert "purge its keys with a Job" in clusters["elsewhere"]["onDeletion"]
    assert [each["pods"] for each in found["podsWithoutCluster"]] == [["departed-old"]]
    assert "RayJobs, which you may not read" in found["unseen"][0]
    printed = raywarden(*TRIAL, kubeconfig, env=LISTED).stdout
    print(printed)
    assert all(f"/{name}\n" in printed for name in clusters)
    assert "\x1b" not in printed


def test_a_tenant_gets_its_own_namespace_and_is_told_what_was_hidden(box):
    tenant = Tenant(box)
    Tenant(box).start("strangers", wait=False)
    tenant.secret("redis", address="cache.example:6379", password="hunter2")
    owner = tenant.owner(annotations={Annotation.CLEANUP: "retain"})
    served = tenant.launch(operator.create_cluster_for(box.kube, owner), wait=False)
    manifest = tenant.manifest(address="", annotations={names.FT_ENABLED_ANNOTATION: "true"})
    head_container(manifest)["env"] = [
        {"name": "RAY_REDIS_ADDRESS"} | from_secret("redis", "address"),
        {"name": "REDIS_PASSWORD"} | from_secret("redis"),
    ]
    box.kube.create(api.RAY_CLUSTERS, manifest)
    kubeconfig = reader(tenant, "rayclusters.ray.io,rayservices.ray.io", everywhere=False)

    clusters, found = trial(kubeconfig)
    assert (set(clusters), clusters[served.name]["mode"]) == ({"ray", served.name}, "retain")
    assert (clusters["ray"]["risks"], clusters["ray"]["onDeletion"][:7]) == ([], "unknown")
    for hidden in ("Namespaces other than", f"Secrets in {tenant.namespace}", "Pods in"):
        assert hidden in " ".join(found["unseen"])
    assert "Name yours with -n" in raywarden(*TRIAL, kubeconfig, "-A").stderr
    printed = tenant.cli(*TRIAL).stdout
    assert ("cache.example:6379" in printed, "hunter2" in printed) == (True, False)


def test_a_real_run_names_the_missing_crd(box):
    tenant = Tenant(box)
    done = tenant.cli("run")
    assert (done.returncode, "redisclaims.raywarden.dev" in done.stderr) == (1, True)
    assert tenant.cli("check", "--pre", "--standalone").returncode == 0
    assert "--standalone" in tenant.cli("check", "--pre").stdout
