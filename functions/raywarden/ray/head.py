"""A cluster's head pod, and what it takes to be let in by the servers on it."""

import posixpath
from dataclasses import dataclass, field

from raywarden.platform.kube.environment import Environment, Lookup, Unreadable, plain, read_source
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    is_deleting,
    is_head,
    mapping,
    name_of,
    owner_of,
    ray_container,
    text,
)
from raywarden.platform.kube.volumes import file_source, mounted_at
from raywarden.ray.lineage import belongs_to

_DEFAULT_GCS_PORT = 6379
# Where a CA's key lies beside its certificate: in KubeRay's sample, and in a TLS Secret.
_CA_KEY_FILES = ("ca.key", "tls.key")


@dataclass(frozen=True)
class Tls:
    """PEM text. Without a certificate, `key` is the CA's own and can issue one."""

    ca: str = field(repr=False)
    certificate: str = field(repr=False)
    key: str = field(repr=False)


def running_head(cluster: Obj, pods: list[Obj]) -> Obj | None:
    """The only pod that is ever dialled for a cluster."""
    # One that a backup has restored has no owner.
    for pod in sorted(pods, key=lambda each: not owner_of(each, "RayCluster")):
        is_up = text(pod, "status", "phase") == "Running" and text(pod, "status", "podIP")
        if is_head(pod) and belongs_to(pod, cluster) and is_up and not is_deleting(pod):
            return pod
    return None


def gcs_port(cluster: Obj) -> int:
    written = text(cluster, "spec", "headGroupSpec", "rayStartParams", "port").strip("\"' ")
    if not written:
        return _DEFAULT_GCS_PORT
    if written.isascii() and written.isdigit() and len(written) < 6 and 0 < int(written) < 65536:
        return int(written)
    raise Unreadable("the head's start parameter port is not a port number")


def auth_token(cluster: Obj, head: Obj, lookup: Lookup) -> str:
    token = _variable(head, "RAY_AUTH_TOKEN", lookup)
    if not token and (path := _variable(head, "RAY_AUTH_TOKEN_PATH", lookup)):
        token = _mounted_file(head, path, lookup)
    options = mapping(cluster, "spec", "authOptions")
    if not token and options.get("mode") == "token":
        secret = lookup("Secret", text(options, "secretName") or name_of(cluster))
        token = (secret or {}).get("auth_token", "")
    return token.strip()


def tls_of(head: Obj, lookup: Lookup) -> Tls | None:
    """The GCS wants a client certificate, so this is the head's own, or the means to issue one."""
    if _variable(head, "RAY_USE_TLS", lookup).lower() not in ("1", "true"):
        return None
    paths = [
        _variable(head, f"RAY_TLS_{name}", lookup)
        for name in ("CA_CERT", "SERVER_CERT", "SERVER_KEY")
    ]
    ca, certificate, key = (_mounted_file(head, path, lookup) for path in paths)
    if not ca:
        raise Unreadable("RAY_TLS_CA_CERT is not a file from a Secret or ConfigMap")
    if certificate and key:
        return Tls(ca, certificate, key)
    for name in _CA_KEY_FILES:
        if key := _mounted_file(head, posixpath.join(posixpath.dirname(paths[0]), name), lookup):
            return Tls(ca, "", key)
    raise Unreadable(
        "RAY_TLS_SERVER_CERT and RAY_TLS_SERVER_KEY are not files from a Secret, and no ca.key "
        "lies beside RAY_TLS_CA_CERT"
    )


def _variable(head: Obj, name: str, lookup: Lookup) -> str:
    environment = Environment(ray_container(mapping(head, "spec")), {}, lookup)
    return plain(environment.get(name) or (), f"env {name}")


def _mounted_file(pod: Obj, path: str, lookup: Lookup) -> str:
    """What Ray's container finds at `path`, if a Secret or ConfigMap puts it there."""
    spec = mapping(pod, "spec")
    source = file_source(mounted_at(ray_container(spec), entries(spec, "volumes"), path), lookup)
    return (read_source(source, lookup) or "") if source else ""
