"""Whether a RayCluster keeps its GCS state in Redis, and whose business that is."""

from dataclasses import dataclass

from raywarden.platform import names
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    dig,
    digest,
    entries,
    finalizers_of,
    first_container,
    generation_of,
    label_of,
    mapping,
    name_of,
    namespace_of,
    owner_of,
    ray_container,
    text,
    uid_of,
)
from raywarden.platform.redis.addresses import Address, is_listed, is_loopback
from raywarden.platform.settings import Settings
from raywarden.platform.times import parse_time

ADDRESS_VARIABLE = "RAY_REDIS_ADDRESS"
STORAGE_VARIABLE = "RAY_external_storage_namespace"
USERNAME_VARIABLE = "REDIS_USERNAME"
PASSWORD_VARIABLE = "REDIS_PASSWORD"

_OPERATOR = "ray.io/kuberay-operator"


@dataclass(frozen=True)
class State:
    """One storage namespace on one Redis. The address is qualified and has no credentials."""

    address: Address
    storage_namespace: str

    def __str__(self) -> str:
        return f"storage namespace {self.storage_namespace[:128]!r} on {self.address}"


def options_of(cluster: Obj) -> Obj:
    return mapping(cluster, "spec", "gcsFaultToleranceOptions")


def head_pod_spec(cluster: Obj) -> Obj:
    return mapping(cluster, "spec", "headGroupSpec", "template", "spec")


def uses_redis(cluster: Obj) -> bool:
    if dig(cluster, "spec", "gcsFaultToleranceOptions") is not None:
        return text(options_of(cluster), "backend").lower() != "rocksdb"
    return text(annotations_of(cluster), names.FT_ENABLED_ANNOTATION).strip().lower() == "true"


def loses_its_volume(cluster: Obj) -> bool:
    """Whether its state is in a RocksDB whose volume is deleted with it."""
    options = options_of(cluster)
    stays = text(options, "storage", "deletionPolicy") == "Retain"
    return text(options, "backend") == "rocksdb" and not (
        stays or text(options, "storage", "claimName")
    )


def may_name_redis(cluster: Obj, *, by_import: bool = True) -> bool:
    """Ray uses a Redis whose address it finds, whether or not KubeRay's switch is on."""
    container = first_container(head_pod_spec(cluster))
    is_named = any(entry.get("name") == ADDRESS_VARIABLE for entry in entries(container, "env"))
    return is_named or (by_import and bool(entries(container, "envFrom")))


class Outlined(Obj):
    """A cluster whose templates have been left out, but for their digest."""

    head: str


def head_digest(cluster: Obj) -> str:
    """Changes with the part of the spec that the head's Redis settings come from."""
    if isinstance(cluster, Outlined):
        return cluster.head
    keys = ("gcsFaultToleranceOptions", "headGroupSpec", "rayVersion", "managedBy")
    return digest(*(dig(cluster, "spec", key) for key in keys), length=16)


def head_edited_at(cluster: Obj) -> float:
    """When those who manage the head's settings last wrote. Zero for a spec that never changed."""
    fields = {"f:headGroupSpec", "f:gcsFaultToleranceOptions"}
    times = [
        parse_time(text(entry, "time")) or 0
        for entry in entries(cluster, "metadata", "managedFields")
        if fields & mapping(entry, "fieldsV1", "f:spec").keys()
    ]
    return max(times, default=0) if generation_of(cluster) > 1 else 0


def is_managed_elsewhere(cluster: Obj) -> bool:
    return text(cluster, "spec", "managedBy") not in ("", _OPERATOR)


def wants_claim(cluster: Obj) -> bool:
    return uses_redis(cluster) and not is_managed_elsewhere(cluster)


def is_our_business(obj: Obj, settings: Settings) -> bool:
    """Our own finalizer is ours to take off wherever it is."""
    is_in_scope = settings.watches(namespace_of(obj)) and not is_managed_elsewhere(obj)
    return is_in_scope or names.FINALIZER in finalizers_of(obj)


def is_inside_head(cluster: Obj, address: Address, settings: Settings) -> bool:
    """Such a Redis cannot be reached from any other pod."""
    if not is_loopback(address.host):
        return False
    pod = head_pod_spec(cluster)
    declared = any(
        port.get("containerPort") == address.port
        for container in entries(pod, "containers") + entries(pod, "initContainers")
        for port in entries(container, "ports")
    )
    return declared or not is_listed(address, settings.direct_hosts, settings.cluster_domain)


def pins_storage(cluster: Obj) -> bool:
    """Whether anything overrides the default storage namespace, which is the cluster's UID."""
    env = entries(first_container(head_pod_spec(cluster)), "env")
    return (
        any(entry.get("name") == STORAGE_VARIABLE for entry in env)
        or bool(options_of(cluster).get("externalStorageNamespace"))
        or names.STORAGE_NAMESPACE_ANNOTATION in annotations_of(cluster)
    )


def cluster_behind(head: Obj) -> Obj:
    """The cluster that a head pod implies, for a head whose real cluster is out of sight."""
    spec = mapping(head, "spec")
    ray = ray_container(spec)
    # A template has Ray's container first.
    containers = sorted(entries(spec, "containers"), key=lambda each: each is not ray)
    return {
        "metadata": {
            "name": label_of(head, names.RAY_CLUSTER_LABEL) or name_of(head),
            "namespace": namespace_of(head),
            "uid": text(owner_of(head, "RayCluster"), "uid") or uid_of(head),
        },
        "spec": {"headGroupSpec": {"template": head | {"spec": spec | {"containers": containers}}}},
    }
