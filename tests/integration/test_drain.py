"""Consent, marks and timeouts on the real API server. `tests/kuberay` drains real Ray."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from raywarden.cli.install.drain_uninstall import finish_drains
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import annotations_of, label_of, name_of, version_of
from raywarden.platform.names import Annotation
from raywarden.ray.gcs_messages import message
from raywarden.sandbox.processes import LOOPBACK, wait_for
from raywarden.sandbox.standins import operator
from raywarden.worker_groups.account import ACCOUNT
from raywarden.worker_groups.consent import READY, USED
from raywarden.worker_groups.handler import WorkerGroupGuard
from raywarden.worker_groups.progress import PROGRESS, read_progress
from tests.support.in_process import context_for, revisit
from tests.support.leaving import V1, Leaving, guarded
from tests.support.servers import OTHER_IP
from tests.support.tenant import let_it_act

OLD = operator.worker_group("old")
DRAIN = {Annotation.DRAIN: "old"}
GATE = {"schedulingGates": [{"name": names.DRAIN_GATE}]}
GATED = OLD | {"template": {"spec": OLD["template"]["spec"] | GATE}}


def look(tenant, **settings):
    WorkerGroupGuard(context_for(tenant.box, "worker-group-guard", **settings))(revisit(tenant))


@contextmanager
def serving(methods):
    handlers = {name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()}
    service = "ray.rpc.autoscaler.AutoscalerStateService"
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, handlers)]
    )
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(None).wait()


@pytest.mark.slow
def test_a_gcs_that_cannot_be_asked_counts_as_busy_until_a_valid_timeout_passes(tenant, drop):
    group, outcomes = guarded(tenant), set()
    drop(lambda _, event: outcomes.add((event.get("namespace"), event["type"])))
    both = DRAIN | {Annotation.ALLOW_REMOVAL: "old", Annotation.DRAIN_TIMEOUT: "soon"}
    assert group.apply(annotations=both).returncode == 0
    warning = tenant.event("ray", "WorkerGroupDraining", "is unreachable")
    assert (warning["type"], name_of(group.pod) in warning["message"]) == ("Warning", True)
    tenant.event("ray", "InvalidSetting", "must be off, or a duration")
    group.apply(annotations={Annotation.DRAIN_TIMEOUT: "2h"})
    wait_for(lambda: read_progress(group.latest()).deadline, "the deadline")
    let_it_act(tenant.box)
    assert "is Unknown: the GCS at" in tenant.cli("explain", "ray").stdout
    assert (bool(group.latest()), tenant.events("ray", "WorkerGroupDrained")) == (True, [])

    group.apply(annotations={Annotation.DRAIN_TIMEOUT: "1s"})
    ended = tenant.event("ray", "WorkerGroupDrained", "work may have been lost")
    assert (ended["type"], tenant.get(api.PODS, name_of(group.pod))) == ("Warning", None)
    for reason in ("WorkerGroupDraining", "WorkerGroupDrained"):
        sent = (tenant.namespace, names.OUTCOME_PREFIX + reason)
        wait_for(lambda sent=sent: sent in outcomes, f"the outcome {reason}")


@pytest.mark.parametrize("methods", [[], ["GetClusterStatus"]], ids=["none", "status only"])
@pytest.mark.slow
def test_a_ray_without_the_api_gets_a_warning_and_keeps_its_pod(tenant, methods):
    status = b""
    with serving(dict.fromkeys(methods, lambda *_: status)) as port:
        group = guarded(tenant, port=port)
        node = {"node_id": b"2", "instance_id": name_of(group.pod).encode(), "status": 1}
        status = message("ClusterStatus")(resources={"nodes": [node]}).SerializeToString()
        group.apply(annotations=DRAIN)
        assert tenant.event("ray", "WorkerGroupDraining", "too old")["type"] == "Warning"
        let_it_act(tenant.box)
        assert read_progress(group.latest()).state == "Unknown"


@pytest.mark.parametrize("annotation", [Annotation.DRAIN, Annotation.ALLOW_REMOVAL])
@pytest.mark.slow
def test_a_used_consent_does_not_cover_a_later_group(tenant, annotation):
    group = guarded(tenant)
    group.apply(annotations={annotation: "old", Annotation.DRAIN_TIMEOUT: "0s"})
    group.await_deletion()
    wait_for(lambda: group.annotation(USED), "the mark")
    assert group.apply(OLD).returncode == 0
    later = group.add_pod()
    let_it_act(tenant.box)
    assert group.latest(later)
    for verb in ("apply", "replace"):
        refusal = group.apply(verb=verb).stderr
        assert "used by an earlier group" in refusal

    assert tenant.kubectl(*re.search(r"run: kubectl (.*)", refusal)[1].split()).returncode == 0
    assert group.apply().returncode == 0
    group.await_deletion(later)
    wait_for(lambda: group.annotation(USED), "the mark")
    group.apply(annotations={annotation: ""})
    wait_for(lambda: not group.annotation(USED), "the mark to go with the name")


@pytest.mark.slow
def test_a_drain_outlasts_its_annotation_and_a_group_that_comes_back_is_left_alone(manual):
    group = Leaving(manual)
    look(manual)
    group.apply(annotations=DRAIN | {Annotation.ALLOW_REMOVAL: "old"})
    look(manual)
    group.apply(annotations={Annotation.DRAIN: ""})
    look(manual)
    assert read_progress(group.latest())
    assert "Stranded" not in str(manual.events("ray"))
    # Ray has not been told, so the drain can still be called off.
    assert group.apply(OLD, annotations=DRAIN | {Annotation.DRAIN_TIMEOUT: "0s"}).returncode == 0
    look(manual)
    assert group.latest()["metadata"]["labels"] == group.pod["metadata"]["labels"]
    assert PROGRESS not in annotations_of(group.latest())


@pytest.mark.parametrize("sizes", [{"replicas": 0}, {"maxReplicas": 0}])
def test_a_group_at_zero_may_go_and_its_last_pod_is_drained(manual, sizes):
    group = Leaving(manual)
    group.apply(OLD | sizes)
    look(manual)
    assert group.apply().returncode == 0
    look(manual)
    assert manual.event("ray", "WorkerGroupRemoved", "Draining 1 pod")["type"] == "Normal"
    assert read_progress(group.latest())


def prepared(tenant):
    group = Leaving(tenant, **V1)
    look(tenant)
    group.apply(GATED, annotations=DRAIN)
    assert "autoscaler v1 would stop" in group.apply().stderr
    look(tenant)
    assert label_of(group.latest(), names.RAY_CLUSTER_LABEL) == ""
    look(tenant)
    assert group.annotation(READY) == "old"
    return group


def add_stand_in(group):
    copied = {key: group.pod["metadata"][key] for key in ("labels", "namespace", "ownerReferences")}
    pod = {"metadata": copied | {"name": "stand-in"}, "spec": GATED["template"]["spec"]}
    return group.tenant.kube.create(api.PODS, pod)


def uninstall(tenant):
    """One round, with the uninstaller's rights. Gives what it has to wait for."""
    return finish_drains(context_for(tenant.box, "uninstaller", namespaces=tenant.namespace))


def test_an_uninstall_gives_a_hidden_pod_its_label_back(manual):
    group = prepared(manual)
    stand_in = add_stand_in(group)
    assert uninstall(manual) == []
    assert group.latest()["metadata"]["labels"] == group.pod["metadata"]["labels"]
    assert (group.latest(stand_in), group.annotation(READY)) == (None, None)


@pytest.mark.slow
def test_an_uninstall_carries_on_a_drain_whose_pod_v1_would_stop(manual):
    group = prepared(manual)
    assert group.apply().returncode == 0
    (waiting,) = uninstall(manual)
    assert "[old] are still draining" in waiting
    assert label_of(group.latest(), names.RAY_CLUSTER_LABEL) == ""
    group.apply(annotations={Annotation.DRAIN_TIMEOUT: "old=0s"})
    wait_for(lambda: not uninstall(manual), "the drain to end")
    assert (group.latest(), len(manual.events("ray", "WorkerGroupDrained"))) == (None, 1)


@pytest.mark.slow
def test_no_slice_is_hidden_from_v1(manual):
    hosts, group = {"numOfHosts": 4}, Leaving(manual, **V1)
    assert group.apply(OLD | hosts).returncode == 0
    look(manual)
    before = version_of(group.cluster)
    for refused in (
        manual.cli("drain", "ray", "old", "--yes"),
        group.apply(GATED | hosts, annotations=DRAIN),
        group.apply(),
    ):
        assert "[old] have several hosts" in refused.stderr
    assert version_of(group.cluster) == before

    # As if the policy only warned.
    group.manifest["spec"]["enableInTreeAutoscaling"] = False
    assert group.apply(OLD | hosts).returncode == 0
    group.manifest["spec"]["enableInTreeAutoscaling"] = True
    assert group.apply(GATED | hosts).returncode == 0
    look(manual)
    manual.event("ray", "InvalidSetting", "[old] have several hosts")
    assert (version_of(group.latest()), group.annotation(READY)) == (version_of(group.pod), None)


@pytest.mark.parametrize("field", ["suspend", "idleSuspend"])
def test_a_group_may_leave_a_suspended_cluster_and_its_pod_goes_if_kuberay_misses_it(manual, field):
    group = Leaving(manual)
    look(manual)
    group.manifest["spec"][field] = True
    assert group.apply().returncode == 0
    look(manual)
    assert "suspension allows" in manual.event("ray", "WorkerGroupRemoved")["message"]
    assert not group.latest()


@pytest.mark.parametrize(
    ("kind", "instead"), [("RayService", "to a new cluster"), ("RayJob", "does nothing")]
)
def test_an_owner_is_refused_a_drain_that_would_do_nothing(manual, kind, instead):
    with pytest.raises(api.KubeError, match=f"only on a RayCluster.*{instead}"):
        manual.owner(kind, annotations=DRAIN)
    manual.owner(kind)
    with pytest.raises(api.KubeError, match=f"only on a RayCluster.*{instead}"):
        manual.annotate("app", Annotation.DRAIN, "old", api.OWNERS[kind])


def test_a_head_that_takes_kubernetes_tokens_gets_only_that_of_its_own_namespace(manual):
    tokens = []

    def note_token(_, call):
        tokens.append(dict(call.invocation_metadata())["authorization"].removeprefix("Bearer "))
        return b""

    with serving({"GetClusterStatus": note_token}) as port:
        group = Leaving(manual, port=port, authOptions={"enableK8sTokenAuth": True})
        group.apply(annotations=DRAIN)
        look(manual)
        assert (ACCOUNT in read_progress(group.latest()).detail, tokens) == (True, [])
        manual.create(api.SERVICE_ACCOUNTS, ACCOUNT)
        look(manual)
    asked = {"spec": {"token": tokens[0]}}
    review = manual.kube.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", asked)
    user = review["status"]["user"]["username"]
    assert user == f"system:serviceaccount:{manual.namespace}:{ACCOUNT}"
    own = context_for(manual.box, "worker-group-guard").kube
    with pytest.raises(api.KubeError, match="forbidden"):
        own.request("POST", f"{api.SERVICE_ACCOUNTS.path(manual.namespace, 'default')}/token", {})


def test_a_retirement_that_is_called_off_under_v1_leaves_nothing_behind(manual):
    group = prepared(manual)
    stand_in = add_stand_in(group)
    look(manual)
    assert (bool(group.latest(stand_in)), group.annotation(READY)) == (True, "old")
    group.apply(OLD)
    look(manual)
    assert group.latest()["metadata"]["labels"] == group.pod["metadata"]["labels"]
    assert (group.latest(stand_in), group.annotation(READY)) == (None, None)


@pytest.mark.slow
def test_suspension_reaches_a_hidden_pod(manual):
    group = prepared(manual)
    assert group.apply().returncode == 0
    look(manual)
    assert group.latest()
    manual.patch(api.RAY_CLUSTERS, "ray", {"spec": {"suspend": True}})
    look(manual)
    assert not group.latest()


def test_no_pod_is_hidden_where_a_network_policy_would_cut_it_off(manual):
    group = Leaving(manual, networkPolicy={}, **V1)
    group.apply(GATED, annotations=DRAIN)
    look(manual)
    look(manual)
    manual.event("ray", "InvalidSetting", "Use autoscaler v2")
    assert (version_of(group.latest()), group.annotation(READY)) == (version_of(group.pod), None)


def test_a_dry_run_changes_nothing(manual):
    group = Leaving(manual)
    look(manual)
    group.apply(annotations=DRAIN | {Annotation.DRAIN_TIMEOUT: "0s"})
    before = version_of(group.cluster), version_of(group.pod)
    look(manual, dry_run=True)
    assert (version_of(group.cluster), version_of(group.latest())) == before
    look(manual)
    assert not group.latest()


@pytest.mark.slow
def test_only_the_clusters_own_head_pod_is_dialled(manual, servers, monkeypatch):
    own, decoy = servers.listener(reply=b"not gRPC\r\n" * 3), servers.listener(OTHER_IP)
    monkeypatch.setenv("grpc_proxy", f"http://{decoy.address}")
    group = Leaving(manual, port=own.port)
    look(manual)
    stranger = operator.head_for(group.cluster)
    other = manual.kube.create(api.RAY_CLUSTERS, manual.manifest("other", address=""))
    owners = operator.head_for(other)["metadata"]["ownerReferences"]
    stranger["metadata"] |= {"name": "a-stranger", "ownerReferences": owners}
    manual.kube.create(api.PODS, stranger)
    wait_for(lambda: group.latest(stranger)["status"].get("podIP"), "the stranger")
    elsewhere = {"podIP": OTHER_IP, "podIPs": [{"ip": OTHER_IP}]}
    manual.patch(api.PODS, "a-stranger", {"status": elsewhere}, "/status")
    claimed = {"head": {"podIP": OTHER_IP, "serviceIP": OTHER_IP}, "endpoints": {"gcs": decoy.port}}
    manual.patch(api.RAY_CLUSTERS, "ray", {"status": claimed}, "/status")
    parameters = group.manifest["spec"]["headGroupSpec"]["rayStartParams"]
    parameters |= {"node-ip-address": OTHER_IP, "address": decoy.address}

    def detail(port):
        parameters["port"] = str(port)
        assert group.apply(annotations=DRAIN).returncode == 0
        look(manual)
        return read_progress(group.latest()).detail

    assert f"the GCS at {own.address} is unreachable" in detail(own.port)
    assert f"the GCS at {LOOPBACK}:{decoy.port}" in detail(decoy.port)
    for port in (f"{own.port},{decoy.address}", f"1@{decoy.address}"):
        assert "not a port number" in detail(port)
    manual.kube.delete(api.PODS, group.head)
    assert "no running head" in detail(decoy.port)
    assert (bool(own.connections), decoy.connections) == (True, [])


def test_the_right_to_patch_a_pod_does_not_reach_its_spec(manual):
    group, own = Leaving(manual), context_for(manual.box, "worker-group-guard").kube
    containers = [group.pod["spec"]["containers"][0] | {"image": "another"}]
    for pod, change in (
        (group.pod, {"spec": {"containers": containers}}),
        (group.head, {"metadata": {"labels": {"a": "b"}}}),
    ):
        with pytest.raises(api.KubeError, match="only the metadata of a Ray worker"):
            own.patch(api.PODS, pod, change)
