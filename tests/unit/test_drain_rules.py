"""When a draining pod may be deleted, and how the head's credentials are found."""

import subprocess
import sys

import pytest
import trustme
from cryptography import x509
from msgspec.json import encode

from raywarden.platform.kube.environment import Unreadable
from raywarden.ray.certificates import with_certificate
from raywarden.ray.cluster_state import Node
from raywarden.ray.groups import runs_autoscaler_v1
from raywarden.ray.head import Tls, auth_token, tls_of
from raywarden.worker_groups.pod_step import JOIN_GRACE, Roster, pod_step
from raywarden.worker_groups.progress import PROGRESS, Progress, State
from raywarden.worker_groups.snapshot import Delete, Snapshot

NOW = 10_000
IP = "10.0.0.2"
HEAD = Node("00", "head")
ALIVE, DRAINING = Node("aa", "pod", IP), Node("aa", "pod", IP, is_draining=True)
DEAD = Node("aa", "pod", IP, is_dead=True)
SEEN = Progress(State.DRAINING, "", nodes=["aa"])


def pod(progress=None, *, phase="Running", state="running", restarts=0, **spec):
    annotations = {PROGRESS: encode(progress).decode()} if progress else {}
    statuses = [
        {"name": "a-sidecar", "state": {"waiting": {}}},
        {"name": "ray", "state": {state: {}}, "restartCount": restarts},
    ]
    return {
        "metadata": {"name": "pod", "annotations": annotations},
        "spec": {"nodeName": "node", "containers": [{"name": "ray"}]} | spec,
        "status": {"phase": phase, "podIP": IP, "containerStatuses": statuses},
    }


def absent(seconds):
    return Progress(State.ABSENT, "", absent_since=NOW - seconds)


def fate(worker, nodes, deadline=0, **spec):
    pods = [worker, {"metadata": {"name": "head"}}]
    roster = None if nodes is None else Roster([HEAD, *nodes], pods)
    snapshot = Snapshot({"spec": spec}, None, None, pods, NOW, problem="no answer")
    step = pod_step(snapshot, roster, worker, deadline, hide=False, now=NOW)
    if isinstance(step, Delete):
        return "empty" if step.is_empty else "forced"
    return " ".join([step.progress.state, *step.to_drain])


CASES = {
    "a live node is told": (pod(), [ALIVE], "Draining aa"),
    "and told once": (pod(SEEN), [DRAINING], "Draining"),
    "and again if a new GCS has forgotten": (pod(SEEN), [ALIVE], "Draining aa"),
    "a drained node": (pod(SEEN), [DEAD], "empty"),
    "no answer": (pod(SEEN), None, "Unknown"),
    "no answer, and a container that is down": (pod(state="waiting"), None, "Unknown"),
    "a pod that has ended": (pod(phase="Failed"), None, "empty"),
    "a pod that has no machine": (pod(phase="Pending", nodeName=""), None, "empty"),
    "a container that is down": (pod(SEEN, state="terminated"), [DEAD], "empty"),
    "a status that lags": (pod(SEEN, state="terminated"), [DRAINING], "Draining"),
    "a restart, not yet joined": (pod(SEEN, restarts=1), [DEAD], "Absent"),
    "a restart, joined": (pod(SEEN), [DEAD, Node("bb", "pod")], "Draining bb"),
    "a GCS that has lost its state": (pod(SEEN), [], "Absent"),
    "a dead node that was never seen alive": (pod(), [DEAD], "Absent"),
    "still time to join": (pod(absent(JOIN_GRACE - 1)), [], "Absent"),
    "it never joined": (pod(absent(JOIN_GRACE)), [], "empty"),
    "a restart gives it time again": (pod(absent(JOIN_GRACE), restarts=1), [], "Absent"),
    "a node of no known pod": (pod(absent(JOIN_GRACE)), [Node("cc", ip="10.9.9.9")], "Unknown"),
    "known only by its address": (pod(), [Node("aa", ip=IP)], "Draining aa"),
    "the host's address": (pod(hostNetwork=True), [Node("aa", ip=IP)], "Unknown"),
    "another pod's node": (pod(), [Node("aa", "head", IP)], "Absent"),
}


@pytest.mark.parametrize("case", CASES)
def test_what_becomes_of_a_pod(case):
    worker, nodes, expected = CASES[case]
    assert fate(worker, nodes) == expected
    assert fate(worker, nodes, NOW + 1).split()[0] == expected.split()[0]
    at_the_end = "empty" if expected == "empty" else "forced"
    assert fate(worker, nodes, NOW) == fate(worker, nodes, suspend=True) == at_the_end


def test_ray_is_told_of_a_new_deadline():
    told = Progress(State.DRAINING, "", nodes=["aa"], told=NOW + 5)
    fates = [fate(pod(told), [DRAINING], deadline) for deadline in (NOW + 5, NOW + 9, 0)]
    assert fates == ["Draining", "Draining aa", "Draining aa"]


def test_a_head_keeps_the_autoscaler_that_it_started_with():
    cluster = {"spec": {"enableInTreeAutoscaling": True, "autoscalerOptions": {"version": "v2"}}}
    started = head_with({"RAY_enable_autoscaler_v2": "false"})
    assert (runs_autoscaler_v1(cluster), runs_autoscaler_v1(cluster, started)) == (False, True)


FILES = {"ca.crt": "CA", "tls.crt": "CERT", "tls.key": "KEY", "other": "OTHER"}
TLS = {
    "RAY_USE_TLS": "1",
    "RAY_TLS_CA_CERT": "/tls/ca.crt",
    "RAY_TLS_SERVER_CERT": "/tls/tls.crt",
    "RAY_TLS_SERVER_KEY": "/tls/../tls/tls.key",
}
SECRET = {"secret": {"secretName": "tls"}}


def head_with(env, volume=SECRET, **mount):
    container = {
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "volumeMounts": [{"name": "v", "mountPath": "/tls"} | mount],
    }
    return {"spec": {"containers": [container], "volumes": [{"name": "v"} | volume]}}


def lookup(kind, name):
    return FILES if (kind, name) == ("Secret", "tls") else None


def test_certificates_come_from_the_secret_behind_the_volume():
    projected = {
        "projected": {"sources": [{"configMap": {"name": "x"}}, {"secret": {"name": "tls"}}]}
    }
    for volume in (SECRET, projected):
        assert tls_of(head_with(TLS, volume), lookup) == Tls("CA", "CERT", "KEY")
    assert tls_of(head_with(TLS | {"RAY_USE_TLS": "0"}), lookup) is None


@pytest.mark.parametrize(
    ("path", "volume", "mount", "expected"),
    [
        ("/tls", SECRET, {"subPath": "other"}, "OTHER"),
        (
            "/tls/t",
            {"secret": {"secretName": "tls", "items": [{"key": "other", "path": "t"}]}},
            {},
            "OTHER",
        ),
        (
            "/tls/other",
            {"secret": {"secretName": "tls", "items": [{"key": "other", "path": "t"}]}},
            {},
            "",
        ),
        ("/tls/other", {"hostPath": {"path": "/"}}, {}, ""),
        ("/tlsother", SECRET, {}, ""),
        (__file__, SECRET, {}, ""),
    ],
)
def test_a_file_is_never_opened(path, volume, mount, expected):
    head = head_with({"RAY_AUTH_TOKEN_PATH": path}, volume, **mount)
    assert auth_token({}, head, lookup) == expected


def test_only_the_cas_own_key_issues_a_certificate():
    authority = trustme.CA()
    ca, key = (pem.bytes().decode() for pem in (authority.cert_pem, authority.private_key_pem))
    issued = x509.load_pem_x509_certificate(with_certificate(Tls(ca, "", key)).certificate.encode())
    issued.verify_directly_issued_by(x509.load_pem_x509_certificate(ca.encode()))
    for wrong in (trustme.CA().private_key_pem.bytes().decode(), "hunter2"):
        with pytest.raises(Unreadable, match="CA"):
            with_certificate(Tls(ca, "", wrong))
    with pytest.raises(Unreadable, match="RAY_TLS_CA_CERT"):
        tls_of(head_with(TLS, {"emptyDir": {}}), lookup)


@pytest.mark.slow
def test_the_guard_starts_without_grpc():
    code = "import sys, raywarden.worker_groups.handler; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=120).split()
    assert "raywarden.worker_groups.apply" in loaded
    assert {"grpc", "raywarden.ray.certificates"}.isdisjoint(loaded)
