"""`raywarden diff`, with files as people have them."""

import json

import pytest
import yaml
from click.testing import CliRunner

from raywarden.cli.main import main
from raywarden.platform.names import DRAIN_GATE, Annotation
from raywarden.sandbox.standins import operator
from raywarden.worker_groups.consent import DRAINING, USED

OTHER = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ray"}, "data": {"é": "1"}}


def cluster(*groups, namespace="team"):
    manifest = operator.cluster_manifest(namespace, "ray")
    manifest["spec"]["workerGroupSpecs"] = [operator.worker_group(group) for group in groups]
    return manifest


def as_yaml(obj):
    return yaml.safe_dump_all([OTHER, None, obj], allow_unicode=True)


FORMS = {
    "yaml": lambda obj: as_yaml(obj).encode(),
    "json": lambda obj: json.dumps(obj, indent="\t").encode(),
    "json stream": lambda obj: f"{json.dumps(OTHER)}\n{json.dumps(obj)}".encode(),
    "json array": lambda obj: json.dumps([OTHER, obj]).encode(),
    "list": lambda obj: yaml.safe_dump({"kind": "List", "items": [OTHER, obj]}).encode(),
    "no namespace": lambda obj: as_yaml(obj | {"metadata": {"name": "ray"}}).encode(),
    "helm template": lambda obj: (
        f"Pulled: a:1\nDigest: b\n---\n# Source: a.yaml\n---\n{as_yaml(obj)}".encode()
    ),
    "helm dry run": lambda obj: (
        f"NAME: a\nHOOKS:\nMANIFEST:\n---\n{as_yaml(obj)}\nNOTES:\n1. x: y: z".encode()
    ),
    "bom and crlf": lambda obj: as_yaml(obj).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda obj: as_yaml(obj).encode("utf-16"),
    "utf-16 without a bom": lambda obj: as_yaml(obj).encode("utf-16-be"),
    "windows-1252": lambda obj: as_yaml(obj).encode("cp1252"),
}


@pytest.fixture
def diff(tmp_path):
    def run(old, new, *options):
        (tmp_path / "new").write_bytes(new)
        return CliRunner().invoke(main, ["diff", "-", str(tmp_path / "new"), *options], input=old)

    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_verdicts(diff, form):
    plain, other = FORMS["yaml"], FORMS[form]
    for old, new in ((plain, other), (other, plain)):
        assert diff(old(cluster("a", "b")), new(cluster("b", "c", "a"))).exit_code == 0
        refused = diff(old(cluster("a", "b")), new(cluster("a")), "-o", "json")
        assert (refused.exit_code, json.loads(refused.stdout)[0]["removed"]) == (1, ["b"])


def test_new_and_deleted_clusters_are_allowed(diff):
    one, elsewhere = (FORMS["yaml"](each) for each in (cluster("a"), cluster(namespace="other")))
    for old, new in ((b"", one), (one, b""), (one, elsewhere), (one, one)):
        result = diff(old, new)
        assert result.exit_code == 0
        assert ("RayCluster ray is only in OLD" in result.stderr) == (old == one != new)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a: [", "not valid YAML at line 1"),
        (b"name: {{ .Values.name }}", "render Helm templates first"),
        (b"Error from server (NotFound)", "not a Kubernetes object"),
        (b"\xff\xfea", "not a Kubernetes object"),
        (json.dumps(cluster() | {"spec": {"workerGroupSpecs": {"a": 1}}}).encode(), "not a list"),
        (json.dumps(cluster() | {"spec": {"workerGroupSpecs": [{}]}}).encode(), "groupName"),
        (json.dumps([cluster("a"), cluster("b")]).encode(), "twice"),
        (json.dumps(cluster() | {"kind": "raycluster"}).encode(), "kind 'raycluster'"),
        (json.dumps(cluster() | {"kind": "RayClusters"}).encode(), "kind 'RayClusters'"),
        (json.dumps(cluster() | {"apiVersion": "Ray.io/v1"}).encode(), "apiVersion is"),
        (json.dumps(cluster() | {"apiVersion": "ray.io"}).encode(), "apiVersion is"),
    ],
)
def test_what_cannot_be_read_exits_2(diff, content, words):
    result = diff(FORMS["yaml"](cluster("a")), content)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def changed(manifest, annotations=None, **spec):
    manifest["metadata"]["annotations"] = annotations or {}
    manifest["spec"] |= spec
    return manifest


def sized(**sizes):
    return changed(cluster(), workerGroupSpecs=[operator.worker_group("a") | sizes])


def service(annotations=None, *groups):
    manifest = changed(cluster(*groups), annotations)
    return manifest | {"kind": "RayService", "spec": {"rayClusterConfig": manifest["spec"]}}


DRAIN = {Annotation.DRAIN: "a"}
V1 = {"enableInTreeAutoscaling": True, "autoscalerOptions": {"version": "v1"}}
GATED = {"template": {"spec": {"schedulingGates": [{"name": DRAIN_GATE}]}}}


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (cluster("a"), cluster(), 1, "raywarden drain -n team ray a."),
        (cluster("a; reboot"), cluster(), 1, "raywarden drain -n team ray NAME."),
        (cluster("a"), changed(cluster(), DRAIN), 0, "has their pods drained"),
        (changed(cluster("a"), {USED: "drain:a"}), changed(cluster(), DRAIN), 1, "earlier group"),
        (sized(maxReplicas=0), cluster(), 0, "held at zero"),
        (sized(replicas=0), cluster(), 0, "held at zero"),
        (changed(sized(replicas=0), **V1), cluster(), 1, "would leave their pods"),
        (cluster("a"), changed(cluster(), suspend=True), 0, "suspended"),
        (cluster("a"), changed(cluster(), idleSuspend=True), 0, "suspended"),
        (changed(cluster(), {DRAINING: "a"}), cluster("a"), 1, "are being drained"),
        (changed(cluster(), {DRAINING: "a"}), cluster("b"), 0, "No worker group is removed"),
        (changed(sized(numOfHosts=2), **V1), changed(cluster(), DRAIN), 1, "several hosts"),
        (sized(numOfHosts=2), changed(cluster(), DRAIN), 0, "has their pods drained"),
        (service(), service(DRAIN), 1, "only on a RayCluster"),
        (service(DRAIN), service(DRAIN), 0, "No worker group is removed"),
        (service(DRAIN, "a"), service(DRAIN), 1, "only on a RayCluster"),
        (changed(cluster("a"), **V1), changed(cluster(), DRAIN), 1, "two steps"),
        (changed(sized(**GATED), DRAIN, **V1), changed(cluster(), DRAIN), 0, "pods drained"),
        (cluster("a"), changed(cluster(), DRAIN, upgradeStrategy={"type": "Recreate"}), 1, "None"),
    ],
)
def test_the_ways_that_a_group_may_go(diff, old, new, code, words):
    result = diff(FORMS["json"](old), FORMS["json"](new))
    assert (result.exit_code, words in result.stdout) == (code, True), result.output
