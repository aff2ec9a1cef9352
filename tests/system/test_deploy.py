"""deploy.sh against a sandbox of its own."""

import json
import os
import shutil

import pytest
import yaml

from raywarden.platform import names
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import finalizers_of, generation_of, label_of, name_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from raywarden.worker_groups.progress import read_progress
from tests.support.deploy import deploy, succeed
from tests.support.leaving import guarded
from tests.support.tenant import HOLD, Tenant, from_secret

PUBSUB = (
    *("--pubsub-pull", "--pubsub-publisher", "--set", "RAYWARDEN_GKE_CLUSTER=p/l/n"),
    *("--set", "RAYWARDEN_PUBSUB_TOPIC=projects/p/topics/t"),
    *("--set", "RAYWARDEN_PUBSUB_SUBSCRIPTION=projects/p/subscriptions/s"),
)
EVERYTHING = (
    *PUBSUB,
    "--expose-audit",
    "--warn-only",
    "--take-over",
    "--watch=default",
    "--broker=shared",
)
# From Knative Serving's field masks, with its feature flags at their defaults.
POD_FIELDS = {"serviceAccountName", "automountServiceAccountToken", "containers", "volumes"}
CONTAINER_FIELDS = {
    *("image", "env", "envFrom", "readinessProbe", "livenessProbe", "resources"),
    *("securityContext", "volumeMounts"),
}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """UPSTREAM_CRDS may name a folder of the upstream CRDs, which makes validation strict."""
    crds = os.environ.get("UPSTREAM_CRDS")
    variables = {"RAYWARDEN_WRITER_WATCH": "1"}
    with open_sandbox(
        tmp_path_factory.mktemp("deploy"), crds=crds and ROOT / crds, variables=variables
    ) as box:
        yield box


def test_render_makes_services_that_knative_accepts_by_default():
    rendered = succeed(
        "render", "-n", "ops", "--image", "registry.example:5000/rw@sha256:ab", *EVERYTHING
    )
    objects = list(yaml.safe_load_all(rendered.stdout))
    services = [each for each in objects if each["kind"] == "Service"]
    assert sorted(name_of(each).replace("-", "_") for each in services) == sorted(names.Function)
    for service in services:
        pod = service["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        assert (set(pod) <= POD_FIELDS, set(container) <= CONTAINER_FIELDS) == (True, True)
        assert container["image"] == "registry.example:5000/rw@sha256:ab"
        assert "fieldRef" not in json.dumps(container)
        is_private = label_of(service, "networking.knative.dev/visibility") == "cluster-local"
        assert is_private == (name_of(service) != "audit-ingress")
    assert "raywarden-system" not in rendered.stdout
    assert {each["spec"]["broker"] for each in objects if each["kind"] == "Trigger"} == {"shared"}


def test_no_component_overrides_what_the_options_say():
    chosen = ("--watch=team-a,123", "--set", "RAYWARDEN_DIRECT_HOSTS=a:1,b", "--image=example/x:2")
    components = [each for each in EVERYTHING if each != "--watch=default"]
    objects = list(yaml.safe_load_all(succeed("render", "-n", "ops", *components, *chosen).stdout))
    by_kind = {each["kind"]: each for each in objects}
    settings = {e["metadata"]["name"]: e.get("data") for e in objects if e["kind"] == "ConfigMap"}
    assert settings["raywarden"] == {
        "RAYWARDEN_NAMESPACE": "ops",
        "RAYWARDEN_NAMESPACES": "team-a,123",
        "RAYWARDEN_IMAGE": "example/x:2",
        "RAYWARDEN_TAKE_OVER": "true",
        "RAYWARDEN_DIRECT_HOSTS": "a:1,b",
        **dict(each.split("=") for each in PUBSUB if "=" in each),
    }
    (selected,) = by_kind["ApiServerSource"]["spec"]["namespaceSelector"]["matchExpressions"]
    assert selected["values"] == ["team-a", "123"]
    scoped = {
        each["metadata"]["name"]: scope["namespaceSelector"]["matchExpressions"]
        for each in objects
        if (scope := each.get("spec", {}).get("matchResources"))
    }
    assert scoped == {"raywarden-take-over": [selected], "raywarden-kuberay-job": [selected]}
    bound = {each["metadata"]["namespace"] for each in objects if each["kind"] == "RoleBinding"}
    assert bound == {"ops", "team-a", "123"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--nonsense"], "unknown argument"),
        (["--image"], "needs a value"),
        (["render", "-n", "Bad Name"], "not a valid Kubernetes name"),
        (["render", "--set", "PATH=x"], "--set takes"),
        (["--set", "RAYWARDEN_DRYRUN=true"], "The nearest is RAYWARDEN_DRY_RUN."),
        (["diff", "--set", "dryRun=true"], "The nearest is RAYWARDEN_DRY_RUN."),
        (["render", "--set=RAYWARDEN_CLEAN_UP=retain"], "nearest is RAYWARDEN_DEFAULT_CLEANUP."),
        (["render", "--set=RAYWARDEN_DEFAULT_TIMOUT=9"], "nearest is RAYWARDEN_DEFAULT_TIMEOUT."),
        (["render", "--set=RAYWARDEN_UNHEARD_OF=1"], "RAYWARDEN_UNHEARD_OF is none"),
        (["render", "--set=RAYWARDEN_DEFAULT_RETAIN_FOR=1M"], "a month as 30d"),
        (["render", "--set", "RAYWARDEN_AUDIT_TOKEN=x"], "belongs in the Secret"),
        (["render", "--pubsub-publisher"], "needs --set RAYWARDEN_PUBSUB_TOPIC"),
        (["render", "--take-over", "--set", "RAYWARDEN_DRY_RUN=Yes"], "nothing would clean"),
        (["render", "--set", "RAYWARDEN_TAKE_OVER=true"], "use --take-over"),
        (["render", "--event-policy", "--broker=shared"], "shut the other senders out"),
        (["install", "--context=none"], "cannot reach the cluster"),
    ],
)
def test_it_stops_with_a_plain_message(arguments, words):
    done = deploy(*arguments)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_it_says_when_kubectl_is_missing(tmp_path):
    for tool in ("bash", "dirname"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    assert "kubectl is not on the PATH" in deploy("render", path=str(tmp_path)).stderr


def test_every_overlay_and_component_passes_strict_validation(box):
    manifests = [
        box.plane.kubectl("kustomize", each) for each in (ROOT / "infra/overlays").iterdir()
    ]
    manifests += [box.plane.kubectl("kustomize", ROOT / "infra/tenant")]
    manifests += [succeed("render", *options).stdout for options in ((), PUBSUB, EVERYTHING)]
    for manifest in manifests:
        options = (
            "--server-side",
            "--field-manager=raywarden",
            "--dry-run=server",
            "--validate=strict",
        )
        assert "server dry run" in box.plane.kubectl("apply", *options, "-f", "-", stdin=manifest)


def test_install_again_uninstall_and_install_elsewhere(box):
    tenant = Tenant(box)
    options = ("--image=example/raywarden:1", "--set", "RAYWARDEN_DEFAULT_TIMEOUT=600")
    assert deploy("diff", *options, box=box).returncode == 1
    succeed(*options, box=box)
    services = {
        name_of(each): generation_of(each) for each in box.kube.scan(knative.KNATIVE_SERVICES)
    }
    assert "audit-ingress" not in services
    succeed("install", *options, box=box)
    assert {
        name_of(each): generation_of(each) for each in box.kube.scan(knative.KNATIVE_SERVICES)
    } == services
    assert succeed("diff", *options, box=box).stdout == ""
    assert tenant.cli("check").returncode == 0
    narrowed = ("--watch", tenant.namespace, "--set=RAYWARDEN_DRY_RUN=true", "--timeout=90")
    succeed(*narrowed, box=box)
    assert (
        "Keeping RAYWARDEN_DRY_RUN=true" in succeed("--set=RAYWARDEN_SERVE_GRACE=5", box=box).stderr
    )
    kept = box.kube.get(api.CONFIG_MAPS, names.SYSTEM_NAMESPACE, "raywarden")["data"]
    assert (kept["RAYWARDEN_DRY_RUN"], kept["RAYWARDEN_NAMESPACES"]) == ("true", tenant.namespace)
    assert "-  RAYWARDEN_DRY_RUN" in deploy("diff", "--set=RAYWARDEN_DRY_RUN=", box=box).stdout
    settings = api.CONFIG_MAPS.path(names.SYSTEM_NAMESPACE, "raywarden")
    box.kube.request("PATCH", settings, {"data": {"RAYWARDEN_UNHEARD_OF": "1"}})
    assert "drop it with --set RAYWARDEN_UNHEARD_OF=" in deploy(box=box).stderr
    assert deploy("diff", "--set=RAYWARDEN_UNHEARD_OF=", box=box).returncode < 2
    box.kube.request("PATCH", settings, {"data": {"RAYWARDEN_UNHEARD_OF": None}})
    succeed("--reset", *options, box=box)
    assert "can hold only one" in deploy("-n", "elsewhere", box=box).stderr

    manifest = tenant.manifest("expiring", annotations={Annotation.KEY_TTL: "24h"})
    manifest["metadata"] |= {"finalizers": [HOLD], "labels": {"team": "a"}}
    tenant.secret("redis", password="secret")
    manifest["spec"]["gcsFaultToleranceOptions"]["redisPassword"] = from_secret("redis")
    forging = {"storage": "forged\nOwed\x1b[2J", "redisPassword": from_secret("redis")}
    expiring, stuck = tenant.launch(manifest), tenant.start("stuck", hold_head=True, **forging)
    served = tenant.launch(operator.create_cluster_for(box.kube, tenant.owner()))
    wait_for(lambda: all(expiring.redis.ttl(key) > 0 for key in expiring.keys), "the TTL")
    tenant.delete("stuck")

    group = guarded(Tenant(box))
    group.apply(annotations={Annotation.DRAIN: "old"})
    wait_for(lambda: read_progress(group.latest()), "the drain")
    waiting = deploy("uninstall", "--timeout=20", box=box)
    assert (waiting.returncode, "drains are left" in waiting.stderr) == (2, True), waiting.stderr
    group.apply(annotations={Annotation.DRAIN_TIMEOUT: "0s"})
    group.tenant.event("ray", "WorkerGroupDrained")
    group.tenant.remove()

    removed = succeed("uninstall", "--timeout=90", box=box)
    listed = removed.stdout
    assert ("switch it back on" in removed.stderr, tenant.claims("stuck")[0].status.phase) == (
        True,
        "Owed",
    )
    (copy,) = map(name_of, box.kube.scan(api.SECRETS, labels=names.CREDENTIALS_LABEL))
    assert (copy, f"secret/{copy}" in listed) == (tenant.claims("stuck")[0].name, True)
    succeed("uninstall", "--delete-claims", box=box)
    assert (r'"forged\nOwed\x1b[2J"' in listed, expiring.storage in listed) == (True, False)
    assert not tenant.exists(stuck)
    assert all(each.is_intact for each in (expiring, stuck, served))
    assert {expiring.redis.ttl(key) for key in expiring.keys} == {-1}
    left = tenant.get(api.RAY_CLUSTERS, "expiring")
    assert (finalizers_of(left), left["metadata"]["labels"]) == ([HOLD], {"team": "a"})
    assert finalizers_of(tenant.get(api.RAY_SERVICES, "app")) + tenant.all(api.REVISIONS) == []
    kinds = "crds,namespaces,clusterroles,clusterrolebindings"
    kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
    assert "raywarden" not in box.plane.kubectl("get", kinds, "-o", "name")
    assert not any(function.processes for function in box.knative.functions.values())
    succeed("uninstall", box=box)

    # Into a namespace that is someone else's, on its synchronous Broker, for one tenant only.
    host, watched = Tenant(box, "platform"), Tenant(box)
    narrow = ("--image=example/raywarden:1", "-n", "platform", "--broker=shared", "--warn-only")
    assert "Broker shared in namespace platform" in deploy(*narrow, box=box).stderr
    host.create(knative.BROKERS, "shared", spec={})
    assert (
        "may deliver synchronously"
        in succeed(*narrow, "--watch", watched.namespace, box=box).stderr
    )
    checked = watched.cli("check")
    assert (checked.returncode, "may deliver synchronously" in checked.stdout) == (0, True)
    cluster, doomed = watched.start(), watched.start("doomed")
    removal = watched.kubectl(
        "patch", "raycluster", "ray", "--type=merge", "-p", '{"spec":{"workerGroupSpecs":[]}}'
    )
    assert (removal.returncode, "Warning: " in removal.stderr) == (0, True)
    slip = watched.kubectl("annotate", "--dry-run=server", "raycluster", "ray", "raywarden.dev/a=b")
    assert (slip.returncode, "Warning: " in slip.stderr) == (0, True)
    watched.delete("ray")
    watched.wait_until_clean(cluster)
    assert finalizers_of(tenant.get(api.RAY_CLUSTERS, served.name)) == []
    account = "--as=system:serviceaccount:platform:raywarden-finalizer-cleanup"
    assert tenant.kubectl("auth", "can-i", "get", "secrets", account).stdout.strip() == "no"
    watched.delete_namespace()
    watched.wait_until_clean(doomed)

    succeed("uninstall", "--delete-claims", box=box)
    assert host.get(knative.BROKERS, "shared")
    assert (
        "raywarden"
        not in host.kubectl(
            "get", "all,configmaps,serviceaccounts,roles,secrets", "-o", "name"
        ).stdout
    )


@pytest.mark.parametrize("engine", ["docker", "podman", "buildah"])
def test_a_built_image_is_deployed_by_its_digest(box, tmp_path, engine):
    """The engine is a script that answers as the real one is documented to."""
    digest = f"sha256:{'ab' * 32}"
    push = f'echo "1: digest: {digest} size: 9"' if engine == "docker" else f'echo {digest} >"$3"'
    (tmp_path / engine).write_text(f'#!/bin/sh\n[ "$1" = build ] || {push}\n')
    (tmp_path / engine).chmod(0o755)
    for tool in (
        "bash",
        "cat",
        "chmod",
        "cp",
        "cut",
        "dirname",
        "grep",
        "mkdir",
        "mktemp",
        "rm",
        "sed",
        "sort",
        "tail",
        "tee",
    ):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    succeed(
        "--build=example/raywarden:1", box=box, path=f"{tmp_path}:{box.plane.kubectl_path.parent}"
    )
    service = box.kube.get(knative.KNATIVE_SERVICES, names.SYSTEM_NAMESPACE, "sweep")
    assert (
        service["spec"]["template"]["spec"]["containers"][0]["image"]
        == f"example/raywarden:1@{digest}"
    )
