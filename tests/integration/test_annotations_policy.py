"""The API server refuses a wish that raywarden would not understand, and nothing else."""

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.tenant import HOLD
from tests.unit.test_durations import AMBIGUOUS, PLAIN

KINDS = {"RayCluster": api.RAY_CLUSTERS, **api.OWNERS}
RETAIN, FOR_A_WEEK = {Annotation.CLEANUP: " Retain"}, {Annotation.RETAIN_FOR: "7d"}
ROCKSDB = {"backend": "rocksdb"}
MEANT = {
    "raywarden.dev/retain": "raywarden.dev/cleanup: retain, or raywarden.dev/retain-for: DURATION",
    "raywarden.dev/retain_for": Annotation.RETAIN_FOR,
    "raywarden.dev/retainFor": Annotation.RETAIN_FOR,
    "raywarden.dev/Cleanup": Annotation.CLEANUP,
    "RayWarden.dev/cleanup": Annotation.CLEANUP,
    "raywarden.io/cleanup": Annotation.CLEANUP,
    "raywarden/clean-up": Annotation.CLEANUP,
    "raywarden.dev.cleanup": Annotation.CLEANUP,
    "ray-warden.dev/cleanup": Annotation.CLEANUP,
    "raywraden.dev/cleanup": Annotation.CLEANUP,
    "rywarden.dev/next-start": Annotation.NEXT_START,
    "ray.io/retain-for": Annotation.RETAIN_FOR,
    "raywarden.dev/gcs-ft-deletion-timeout": Annotation.TIMEOUT,
    "raywarden.dev/cleanpu": f"{Annotation.CLEANUP} or {Annotation.ROUTE}",
    "raywarden.dev/drain": f"{Annotation.DRAIN} or {Annotation.DRAIN_TIMEOUT}",
    "raywarden.dev/x": Annotation.TIMEOUT,
}
OTHERS = ("raywarden", "example.com/raywarden", "raywarden.example.com/team", "example.com/cleanup")


def body(tenant, kind, annotations=None, labels=None, options=None, on_pod=None, name="ray"):
    spec = tenant.manifest(address="")["spec"]
    spec["headGroupSpec"]["template"]["metadata"] = {"annotations": on_pod or {}}
    spec |= {"gcsFaultToleranceOptions": options} if options else {}
    field = {"RayService": "rayClusterConfig", "RayJob": "rayClusterSpec"}.get(kind)
    metadata = {"name": name, "namespace": tenant.namespace}
    metadata |= {k: v for k, v in (("annotations", annotations), ("labels", labels)) if v}
    identity = {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata}
    return identity | {"spec": {field: spec} if field else spec}


def refusal(kube, method, path, sent):
    try:
        kube.request(method, path, sent, query={"dryRun": "All"})
    except api.KubeError as error:
        assert "raywarden-annotations" in str(error)  # noqa: PT017
        return str(error)
    return ""


@pytest.mark.parametrize("kind", KINDS)
def test_a_slip_is_refused_with_its_spelling(manual, kind):
    path = KINDS[kind].path(manual.namespace)

    def created(*marks, **more):
        return refusal(manual.kube, "POST", path, body(manual, kind, *marks, **more))

    for key, meant in MEANT.items():
        said = created({key: "true"})
        assert (f"annotation {key}." in said, said.endswith(meant)) == (True, True), (key, said)
    for key in Annotation:
        assert created(labels={key: "x"}).endswith(f"Annotate the {kind} itself with {key}")
    assert "the label raywarden.dev/retain." in created(labels={"raywarden.dev/retain": "true"})
    assert "head pod's annotation raywarden.dev/cleanup." in created(on_pod=RETAIN)
    for key in (Annotation.RETAIN_FOR, Annotation.KEY_TTL, Annotation.DRAIN_TIMEOUT):
        assert "Write 6m for minutes, or 180d for months" in created({key: "6M"})
    for written in AMBIGUOUS:
        assert f"{written.strip()} could mean" in created({Annotation.RETAIN_FOR: written})
    for written in (*PLAIN, "off", "a month"):
        assert created({Annotation.RETAIN_FOR: written}) == ""

    others = dict.fromkeys(OTHERS, "x")
    assert created(others, others, on_pod={"sandbox.raywarden.dev/proxied": ""}) == ""
    # Another policy refuses a drain on anything but a RayCluster.
    known = set(Annotation) - (set() if kind == "RayCluster" else {Annotation.DRAIN})
    assert created(dict.fromkeys(known, "misspelt"), {names.CLAIMED_LABEL: "true"}) == ""

    for wish in (RETAIN, FOR_A_WEEK, FOR_A_WEEK | {Annotation.CLEANUP: "retian"}):
        for storage in ({}, {"storage": {"deletionPolicy": "DeleteWithCluster"}}):
            assert "storage.deletionPolicy" in created(wish, options=ROCKSDB | storage)
        for storage in ({"deletionPolicy": "Retain"}, {"claimName": "own"}):
            assert created(wish, options=ROCKSDB | {"storage": storage}) == ""
        assert created(wish, options={"redisAddress": "redis"}) == ""
    assert created(FOR_A_WEEK | {Annotation.CLEANUP: "strict"}, options=ROCKSDB) == ""


@pytest.mark.parametrize("kind", KINDS)
def test_what_an_object_already_has_blocks_nothing(manual, kind):
    slips = RETAIN | {"raywarden.dev/retain": "true", Annotation.RETAIN_FOR: "1M"}
    made = body(manual, kind, slips, {Annotation.CLEANUP: "retain"}, ROCKSDB, RETAIN)
    # What an owner hands down is let in, which is also how this test gets its object.
    parent = manual.owner(name="parent", address="")
    made["metadata"]["ownerReferences"] = operator.cluster_for(parent)["metadata"][
        "ownerReferences"
    ]
    manual.kube.create(KINDS[kind], made)
    manual.patch(KINDS[kind], "ray", {"metadata": {"ownerReferences": None, "finalizers": [HOLD]}})

    def edited(**metadata):
        path = KINDS[kind].path(manual.namespace, "ray")
        return refusal(manual.kube, "PATCH", path, {"metadata": metadata})

    assert edited(annotations={"team": "a"}, labels={"team": "a"}) == ""
    assert edited(annotations=dict.fromkeys(slips), labels=None) == ""
    assert "raywarden.dev/retain." in edited(annotations={"raywarden.dev/retain": "yes"})
    assert "raywarden.io/cleanup." in edited(annotations={"raywarden.io/cleanup": "retain"})
    assert "the label" in edited(labels={Annotation.CLEANUP: "strict"})
    assert "2M could mean" in edited(annotations={Annotation.RETAIN_FOR: "2M"})
    assert "deletionPolicy" in edited(annotations=FOR_A_WEEK)
    manual.delete("ray", resource=KINDS[kind])
    late = {"raywarden.dev/keep": "true"}
    assert "raywarden.dev/cleanup: retain" in edited(annotations=late)
    manual.patch(KINDS[kind], "ray", {"metadata": {"annotations": late, "finalizers": None}})
    assert manual.get(KINDS[kind], "ray") is None


def test_a_volume_that_is_asked_for_is_not_given_up_later(manual):
    kept = ROCKSDB | {"storage": {"deletionPolicy": "Retain"}}
    manual.kube.create(api.RAY_CLUSTERS, body(manual, "RayCluster", RETAIN, options=kept))
    change = {"spec": {"gcsFaultToleranceOptions": {"storage": None}}}
    path = api.RAY_CLUSTERS.path(manual.namespace, "ray")
    assert "storage.deletionPolicy" in refusal(manual.kube, "PATCH", path, change)


@pytest.mark.slow
def test_the_operator_may_copy_a_slip_in_place_and_a_person_may_not(manual):
    cluster = operator.create_cluster_for(manual.kube, manual.owner(address=""))
    path = api.RAY_CLUSTERS.path(manual.namespace, cluster["metadata"]["name"])
    change = {"metadata": {"annotations": {"raywarden.dev/retain": "true"}}}
    assert refusal(manual.kube, "PATCH", path, change)
    account = manual.as_member()
    wait_for(lambda: account.send("GET", path).status == 200, "the rights")
    assert refusal(account, "PATCH", path, change) == ""
