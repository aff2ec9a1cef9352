"""The manifests of the Jobs: the purge, and the preflight that goes the same way.

A purge's result counts only if its Job has the UID that is on the claim. A Job has 30 s at least,
and gets no go-ahead in its last 15, since its deadline would take the pod and the result with it.
"""

import copy
import posixpath

from msgspec import Struct
from msgspec.structs import replace

from raywarden.cleanup.model import Claim
from raywarden.cleanup.model.access import SERVER_NAME, Access, KeyRef, Material, Piece
from raywarden.cleanup.model.evidence import GO_AHEAD_VARIABLE
from raywarden.cleanup.model.jobs import CONTAINER, LAST_SECONDS, OWN_SECRET, probe_job_name
from raywarden.platform import names
from raywarden.platform.kube.environment import escape_for_kubelet
from raywarden.platform.kube.objects import Obj, entries, mapping
from raywarden.platform.kube.volumes import mounted_at
from raywarden.platform.settings import Settings
from raywarden.ray.ownership import OwnHeads, ownership_options

_RESULT_OPTION = "--result-to=/dev/termination-log"
_GO_AHEAD = "raywarden-go-ahead"
_KEPT_FOR_ITS_LOGS = 3600
_PROBE = ["python", "-m", "raywarden.cli.probe"]
_PROBE_DEADLINE, _SCAN_DEADLINE = 120, 600
# Linux allows an argument 128 KiB.
_MOST_TAGS = 10_000
# Their tags fill a third of a termination message.
_MOST_PROBED = 100
_IMAGE_FILES = "raywarden-files"
# Ray's images name their user, which the kubelet cannot tell from root.
_RAY_USER = 1000
_LOCKED_DOWN = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
}


class Pod(Struct, frozen=True):
    access: Access
    material: Material
    account: str


def purge_job(
    claim: Claim, name: str, pod: Pod, settings: Settings, own: OwnHeads, *, late: bool
) -> Obj:
    # No cluster waits for a late one, and a timeout too short for a pod would doom every retry.
    least = max(2 * LAST_SECONDS, settings.default_timeout if late else 0)
    timeout = max(claim.policy(settings).timeout, least)
    arguments = [
        f"--storage-namespace={claim.spec.storage_namespace}",
        f"--retry-for={timeout - LAST_SECONDS}",
        f"--watch-seconds={settings.writer_watch:g}",
        f"--watch={'always' if late else 'after-waiting'}",
        *ownership_options(own, claim.spec.cluster.name),
        *(() if claim.status.size.bytes is None else ["--measure"]),
    ]
    job = _job(claim, name, pod, settings, ["raywarden", "purge"], arguments, timeout)
    # A pod may start minutes after the checks, and has no token to make them again. So it waits
    # until a function has made them, and has said so in an annotation that it can read as a file.
    spec = job["spec"]["template"]["spec"]
    field = {"fieldPath": f"metadata.annotations['{names.GO_AHEAD}']"}
    items = [{"path": "time", "fieldRef": field}]
    spec["volumes"].append({"name": _GO_AHEAD, "downwardAPI": {"items": items}})
    (container,) = spec["containers"]
    container["volumeMounts"].append({"name": _GO_AHEAD, "mountPath": f"/{_GO_AHEAD}"})
    container["env"].append({"name": GO_AHEAD_VARIABLE, "value": f"/{_GO_AHEAD}/time"})
    return job


def probe_job(claim: Claim, pod: Pod, settings: Settings, storages: list[str]) -> Obj:
    name = probe_job_name(claim, pod.material)
    arguments = [f"--storage-namespace={each}" for each in dict.fromkeys(storages)]
    return _job(claim, name, pod, settings, _PROBE, arguments[:_MOST_PROBED], _PROBE_DEADLINE)


def scan_job(claim: Claim, name: str, pod: Pod, settings: Settings, tags: list[str]) -> Obj:
    arguments = [f"--census={','.join(tags[:_MOST_TAGS])}"]
    return _job(claim, name, pod, settings, _PROBE, arguments, _SCAN_DEADLINE)


def from_own_secret(access: Access, name: str, material: Material) -> Access:
    """With every credential and certificate taken from the Secret `name`."""

    def moved(piece: Piece) -> Piece:
        return Piece(piece.key, secret_key_ref=KeyRef(name, piece.key, piece.key not in material))

    container = {"volumeMounts": access.volume_mounts}
    others = [
        mounted_at(container, access.volumes, f.path) for f in access.files.values() if not f.key
    ]
    return replace(
        access,
        variables={key: list(map(moved, parts)) for key, parts in access.variables.items()},
        files={
            key: Piece(path=f"/{OWN_SECRET}/{f.key}") if f.key else f
            for key, f in access.files.items()
        },
        volumes=[
            *(each for each in access.volumes if any(file.volume == each for file in others)),
            {"name": OWN_SECRET, "secret": {"secretName": name}},
        ],
        volume_mounts=[
            *(each for each in access.volume_mounts if any(file.mount == each for file in others)),
            {"name": OWN_SECRET, "mountPath": f"/{OWN_SECRET}", "readOnly": True},
        ],
    )


def _job(
    claim: Claim,
    name: str,
    given: Pod,
    settings: Settings,
    command: list[str],
    arguments: list[str],
    timeout: int,
) -> Obj:
    spec = claim.spec
    access, size = given.access, {"cpu": settings.job_cpu, "memory": settings.job_memory}
    common = {"resources": {"requests": size, "limits": size}, "securityContext": _LOCKED_DOWN}
    words = [f"--address={access.address or spec.redis}", *arguments, _RESULT_OPTION]
    container: Obj = common | {
        "name": CONTAINER,
        "image": settings.image,
        "command": command,
        "args": [escape_for_kubelet(word) for word in words],
        "env": _job_env(access, given.material),
        "volumeMounts": [m | {"mountPath": _moved(m["mountPath"])} for m in access.volume_mounts],
    }
    pod: Obj = access.pod | {
        "serviceAccountName": given.account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [_readable(volume) for volume in access.volumes],
        # Never met, so no Service that selects the head's labels sends anything here.
        "readinessGates": [{"conditionType": "raywarden.dev/never-ready"}],
    }
    if in_image := {key: file.path for key, file in access.files.items() if file.in_image}:
        mount = {"name": _IMAGE_FILES, "mountPath": f"/{_IMAGE_FILES}"}
        container["volumeMounts"].append(mount)
        pod["volumes"].append({"name": _IMAGE_FILES, "emptyDir": {}})
        pod["securityContext"]["runAsUser"] = access.user or _RAY_USER
        pod["initContainers"] = [
            common
            | {
                "name": f"copy-{key.lower().replace('_', '-')}",
                "image": access.image,
                "command": ["cp", "-RL", "--", escape_for_kubelet(path), f"/{_IMAGE_FILES}/{key}"],
                "volumeMounts": [mount],
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
            for key, path in in_image.items()
        ]
    labels, annotations = ({names.JOB_LABEL: "true"}, {names.CLUSTER_ANNOTATION: spec.cluster.name})
    marks = {"labels": access.labels | labels, "annotations": access.annotations | annotations}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        # No owner: foreground deletion would collect the Job while the finalizer waits for it.
        "metadata": {
            "name": name,
            "namespace": spec.cluster.namespace,
            "labels": labels,
            "annotations": annotations,
        },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": timeout,
            "ttlSecondsAfterFinished": _KEPT_FOR_ITS_LOGS,
            "template": {"metadata": marks, "spec": pod},
        },
    }


def _job_env(access: Access, material: Material) -> list[Obj]:
    """What came from a Secret goes by reference. Only text from the RayCluster is written out."""

    def entry(name: str, part: Piece) -> Obj:
        if source := part.source:
            return {"name": name, "valueFrom": source}
        return {"name": name, "value": escape_for_kubelet(material[part.key])}

    env = []
    for variable, parts in access.variables.items():
        if len(parts) == 1:
            env.append(entry(variable, parts[0]))
        else:
            pieces = [entry(f"{variable}_{index}", part) for index, part in enumerate(parts)]
            joined = "".join(f"$({piece['name']})" for piece in pieces)
            env += [*pieces, {"name": variable, "value": joined}]
    plain, mounts = dict[str, str](), {"volumeMounts": access.volume_mounts}
    for name, file in access.files.items():
        path = (
            _moved(file.path) if mounted_at(mounts, access.volumes, file.path).mount else file.path
        )
        plain[name] = f"/{_IMAGE_FILES}/{name}" if file.in_image else path
    plain[SERVER_NAME] = access.server_name
    return env + [
        {"name": name, "value": escape_for_kubelet(value)} for name, value in plain.items() if value
    ]


def _moved(path: str) -> str:
    """Where the head mounts a volume, this image may have its programs."""
    return f"/raywarden-mounts{posixpath.normpath(path)}"


def _readable(volume: Obj) -> Obj:
    """File modes chosen for the head's user would lock out the Job's."""
    volume = copy.deepcopy(volume)
    for holder in [volume, *entries(volume, "projected", "sources")]:
        for kind in ("secret", "configMap", "projected"):
            mapping(holder, kind).pop("defaultMode", None)
            for item in entries(holder, kind, "items"):
                item.pop("mode", None)
    return volume
