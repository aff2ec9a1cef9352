"""The admission policy on the real API server, and the guard behind it."""

import json
import random

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, owner_reference, text
from raywarden.platform.names import Annotation
from raywarden.ray.groups import SPEC_PATHS
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from raywarden.worker_groups.consent import DRAINING, READY, USED, Way
from raywarden.worker_groups.handler import WorkerGroupGuard
from raywarden.worker_groups.verdict import Decision, judge
from tests.support.in_process import context_for, revisit, watch_event
from tests.support.tenant import HOLD, Tenant, let_it_act

BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
REMOVE_SECOND = json.dumps([{"op": "remove", "path": "/spec/workerGroupSpecs/1"}])
AS_ALICE = ("--as=alice", "--as-group=system:masters")


def with_groups(tenant, *groups):
    manifest = tenant.manifest(address="")
    manifest["spec"]["workerGroupSpecs"] = [operator.worker_group(group) for group in groups]
    return manifest


def change(tenant, how, manifest):
    groups = manifest["spec"]["workerGroupSpecs"]
    patches = {
        "merge": {"spec": {"workerGroupSpecs": groups}},
        "json": [{"op": "replace", "path": "/spec/workerGroupSpecs", "value": groups}],
    }
    if how in patches:
        return tenant.kubectl(
            "patch", "raycluster", "ray", f"--type={how}", "-p", json.dumps(patches[how])
        )
    return tenant.kubectl(*how.split(), "-f", "-", stdin=manifest)


@pytest.mark.parametrize("how", ["apply", "apply --server-side", "replace", "merge", "json"])
def test_kubectl_may_add_a_group_but_not_remove_it(manual, how):
    one, two = (
        with_groups(manual, "small-group"),
        with_groups(manual, "small-group", "small-group-2"),
    )
    assert change(manual, how if how.startswith("apply") else "apply", one).returncode == 0
    assert change(manual, how, two).returncode == 0
    refused = change(manual, how, one)
    assert refused.returncode == 1
    assert judge(two, one).message in refused.stderr
    assert len(manual.get(api.RAY_CLUSTERS, "ray")["spec"]["workerGroupSpecs"]) == 2


def server_verdict(tenant, old, new, user="alice", version="v1"):
    """What the API server says to the same change, as a dry run."""
    resource = api.Resource(f"ray.io/{version}", old["kind"], f"{old['kind'].lower()}s")
    headers = {
        "Content-Type": "application/json",
        "Impersonate-User": user,
        "Impersonate-Group": "system:masters",
    }
    path, body = (
        resource.path(tenant.namespace, name_of(old)),
        new | {"apiVersion": resource.api_version},
    )
    response = tenant.kube.send("PUT", path, body, query={"dryRun": "All"}, headers=headers)
    if response.status == 200:
        warning = response.headers.get("Warning", "").encode("latin-1").decode().replace('\\"', '"')
        return (Decision.WARN, warning) if warning else (Decision.ALLOW, "")
    assert response.status == 403, response.data
    return Decision.DENY, response.json()["message"]


POOL = ["a", "b", "A", "gpu", "small-group", "", "é", "a b"]
SIZES = [
    *([{}] * 4),
    {"replicas": 1, "maxReplicas": 0},
    {"replicas": 0},
    {"replicas": 0, "minReplicas": 1},
    {"suspend": True},
    {"numOfHosts": 2},
    {"numOfHosts": 2, "template": {"spec": {"schedulingGates": [{"name": names.DRAIN_GATE}]}}},
]
V2 = "RAY_enable_autoscaler_v2"
AUTOSCALERS = [
    {},
    {"rayVersion": "2.46.0"},
    {"rayVersion": "2.47.1"},
    {"rayVersion": "2.61.0", "autoscalerOptions": {"version": "v1"}},
    {"autoscalerOptions": {"version": "v2"}},
    *(
        {"rayVersion": version, "headGroupSpec": {"template": {"spec": {"containers": [head]}}}}
        for version, value in (("2.9.3", "True"), ("2.61.0", "0"))
        for head in [{"env": [{"name": V2, "value": "1"}, {"name": V2, "value": value}]}]
    ),
]


def random_object(rng, kind, name, namespace, *, is_edit=False):
    groups = [{"groupName": rng.choice(POOL)} | rng.choice(SIZES) for _ in range(rng.randint(0, 4))]
    spec = inner = {}
    for key in SPEC_PATHS[kind][1:]:
        inner = inner.setdefault(key, {})
    if groups or rng.random() < 0.5:
        inner["workerGroupSpecs"] = groups
    if rng.random() < 0.6:
        inner |= {"enableInTreeAutoscaling": True} | rng.choice(AUTOSCALERS)
    if rng.random() < 0.2:
        inner[rng.choice(["suspend", "idleSuspend"])] = rng.random() < 0.7
    if strategy := rng.choice([None, None, None, "None", "None", "Recreate", "NewCluster"]):
        spec["upgradeStrategy"] = {"type": strategy}
    named = [*POOL, "GPU", "É"]
    lists = dict.fromkeys((Annotation.ALLOW_REMOVAL, Annotation.DRAIN, READY), named)
    lists[USED] = [way.consent(each) for way in Way for each in POOL]
    annotations = {
        key: rng.choice([",", " , "]).join(rng.sample(choices, rng.randint(0, 8)))
        for key, choices in lists.items()
        if rng.random() < 0.6
    }
    if rng.random() < 0.2:
        annotations[DRAINING] = rng.choice(named)
    if kind != "RayCluster" and not (is_edit and rng.random() < 0.4):
        annotations.pop(Annotation.DRAIN, None)
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


@pytest.mark.slow
def test_the_python_rule_and_the_policy_agree(manual):
    rng, seen, said = random.Random(4), set(), ""
    service = manual.owner(name="owner")
    for number in range(200):
        kind = rng.choice([*["RayCluster"] * 5, "RayService", "RayJob"])
        resource = api.OWNERS.get(kind, api.RAY_CLUSTERS)
        old = random_object(rng, kind, f"object-{number}", manual.namespace)
        if kind == "RayCluster" and rng.random() < 0.2:
            old["metadata"]["ownerReferences"] = [owner_reference(service)]
        old = manual.kube.create(resource, old)
        status = {
            "jobDeploymentStatus": rng.choice(["", "Initializing", "Running", "Complete"]),
            "state": rng.choice(["ready", "suspended"]),
        }
        old = manual.patch(resource, name_of(old), {"status": status}, "/status")
        for _ in range(5):
            new = random_object(rng, kind, name_of(old), manual.namespace, is_edit=True)
            new["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"]
            user = rng.choice(["alice", "system:serviceaccount:ray:kuberay-operator"])
            decision, message = server_verdict(
                manual, old, new, user, rng.choice(["v1", "v1alpha1"])
            )
            verdict = judge(old, new, user)
            assert decision == verdict.decision, (old, new, user)
            assert decision is Decision.ALLOW or message.rstrip('"').endswith(verdict.message)
            seen.add((kind, decision))
            said += verdict.message
    assert len(seen) == 8
    rules = ("v1 would stop", "cannot be drained", "earlier group", "held at zero", "suspended")
    rules += ("several hosts", "being drained", "only on a RayCluster")
    assert [each for each in (*rules, "pods drained", '"NAME"') if each not in said] == []


@pytest.mark.parametrize("count", [0, 1000, 3000])
def test_size_duplicates_and_deletion_never_refuse_an_innocent_edit(manual, count):
    groups = [{"groupName": f"a-fairly-long-name-for-group-{index // 2}"} for index in range(count)]
    manifest = manual.manifest(address="")
    manifest["metadata"]["finalizers"] = [HOLD]
    manifest["spec"]["workerGroupSpecs"] = groups
    manual.kube.create(api.RAY_CLUSTERS, manifest)
    old = manual.delete("ray")

    def verdict(changed):
        return server_verdict(
            manual, old, old | {"spec": old["spec"] | {"workerGroupSpecs": changed}}
        )

    assert verdict([{"groupName": "new"}, *reversed(groups)])[0] is Decision.ALLOW
    if count:
        assert "-group-0" in verdict(groups[2:])[1]
        assert "...]" in verdict([])[1]
        every = ",".join(group["groupName"] for group in groups[::2])
        named = old["metadata"] | {"annotations": {Annotation.DRAIN: every.partition(",")[2]}}
        refusal = server_verdict(manual, old, old | {"metadata": named, "spec": {}})[1]
        assert "[a-fairly-long-name-for-group-0, a-fairly-long-name-for-group-0]" in refusal


@pytest.fixture(scope="module")
def unguarded(live):
    """Makes tenants whose namespaces the policy does not cover."""
    exempt = {"key": "policy", "operator": "NotIn", "values": ["off"]}
    selector = {"matchResources": {"namespaceSelector": {"matchExpressions": [exempt]}}}
    live.kube.request("PATCH", f"{BINDINGS}/raywarden-worker-groups", {"spec": selector})

    def make():
        tenant = Tenant(live)
        labels = {"metadata": {"labels": {"policy": "off"}}}
        live.kube.request("PATCH", api.NAMESPACES.path("", tenant.namespace), labels)
        cluster = start_with_two_groups(tenant)
        trial = (
            "patch",
            "raycluster",
            "ray",
            "--type=json",
            "-p",
            REMOVE_SECOND,
            "--dry-run=server",
        )
        wait_for(lambda: tenant.kubectl(*trial).returncode == 0, "the policy to be off")
        return tenant, cluster

    return make


def start_with_two_groups(tenant):
    cluster = tenant.kube.create(
        api.RAY_CLUSTERS, with_groups(tenant, "small-group", "small-group-2")
    )
    wait_for(lambda: tenant.all(api.REVISIONS), "the baseline")
    return {
        group: operator.create_worker(tenant.kube, cluster, group)
        for group in ("small-group", "small-group-2")
    }


@pytest.mark.parametrize("audit", ["on", "off"])
@pytest.mark.slow
def test_a_removal_that_gets_through_is_reported_once(unguarded, drop, audit):
    tenant, pods = unguarded()
    drop(lambda _, event: audit == "off" and event["type"] == names.AUDIT_TYPE)
    bystander = ("--as=bob", "--as-group=system:masters")
    scale = json.dumps([{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 2}])
    tenant.kubectl(*bystander, "patch", "raycluster", "ray", "--type=json", "-p", scale)
    tenant.kubectl(*AS_ALICE, "patch", "raycluster", "ray", "--type=json", "-p", REMOVE_SECOND)
    tenant.kubectl(*bystander, "label", "raycluster", "ray", "later=edit")
    tenant.event("ray", "WorkerGroupRemoved", "Removed by alice." if audit == "on" else "")
    let_it_act(tenant.box)

    (event,) = tenant.events("ray")
    assert event["type"] == "Warning"
    stray = name_of(pods["small-group-2"])
    assert (
        f"[small-group-2] were removed from the spec. Stranded: 1 pod ({stray})" in event["message"]
    )
    assert event["message"].endswith("Removed by alice." if audit == "on" else "pods deleted.")
    assert len(tenant.all(api.PODS)) == 2

    tenant.annotate("ray", Annotation.ALLOW_REMOVAL, "Small-Group-2, small-group")
    wait_for(
        lambda: list(map(name_of, tenant.all(api.PODS))) == [name_of(pods["small-group"])],
        "the pod to go",
    )


def test_a_removal_with_consent_loses_only_that_groups_pods(tenant):
    pods = start_with_two_groups(tenant)
    tenant.annotate("ray", Annotation.ALLOW_REMOVAL, "small-group-2")
    assert (
        tenant.kubectl("patch", "raycluster", "ray", "--type=json", "-p", REMOVE_SECOND).returncode
        == 0
    )
    assert tenant.event("ray", "WorkerGroupRemoved", "Deleting 1 pod")["type"] == "Normal"
    wait_for(
        lambda: list(map(name_of, tenant.all(api.PODS))) == [name_of(pods["small-group"])],
        "the pod to go",
    )


def test_strays_from_before_install_are_reported_once_and_kept(manual):
    cluster = manual.kube.create(api.RAY_CLUSTERS, with_groups(manual, "small-group"))
    stray = operator.create_worker(manual.kube, cluster, "long-gone")
    wait_for(lambda: text(manual.get(api.PODS, name_of(stray)), "status", "podIP"), "the pod")
    for _ in range(2):
        context = context_for(manual.box, "worker-group-guard")
        guard = WorkerGroupGuard(context)
        guard(revisit(manual))
    (event,) = manual.events("ray", "WorkerGroupRemoved")
    assert name_of(stray) in event["message"]
    assert manual.get(api.PODS, name_of(stray))

    context.kube.requests.clear()
    guard(watch_event("update", cluster | {"status": {"state": "ready"}}))
    assert context.kube.requests == []


@pytest.mark.parametrize("has_consent", [True, False])
def test_a_pod_that_appears_just_after_its_groups_removal(unguarded, has_consent):
    tenant, pods = unguarded()
    tenant.kube.delete(api.PODS, pods["small-group-2"])
    if has_consent:
        tenant.annotate("ray", Annotation.ALLOW_REMOVAL, "small-group-2")
    tenant.kubectl("patch", "raycluster", "ray", "--type=json", "-p", REMOVE_SECOND)
    tenant.event("ray", "WorkerGroupRemoved", "No pod is stranded")
    late = operator.create_worker(tenant.kube, tenant.get(api.RAY_CLUSTERS, "ray"), "small-group-2")
    fate = "Deleting" if has_consent else "Stranded:"
    tenant.event("ray", "WorkerGroupRemoved", f"{fate} 1 pod ({name_of(late)})")
    wait_for(lambda: bool(tenant.get(api.PODS, name_of(late))) != has_consent, "its fate")


@pytest.mark.parametrize("is_added_later", [False, True])
def test_two_groups_of_one_name_get_a_warning(tenant, is_added_later):
    manifest, twins = tenant.manifest(address=""), [operator.worker_group("small-group")] * 2
    if not is_added_later:
        manifest["spec"]["workerGroupSpecs"] = twins
    tenant.kube.create(api.RAY_CLUSTERS, manifest)
    wait_for(lambda: tenant.all(api.REVISIONS), "the baseline")
    tenant.patch(api.RAY_CLUSTERS, "ray", {"spec": {"workerGroupSpecs": twins}})
    assert tenant.event("ray", "InvalidSetting", "are named [small-group]")["type"] == "Warning"
