"""What KubeRay and a Ray head would do, for the demo and the tests. No operator runs here."""

import secrets
import time

import redis

from raywarden.platform import names
from raywarden.platform.kube.api import NAMESPACES, PODS, RAY_CLUSTERS, SERVICE_ACCOUNTS, Kube
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    entries,
    first_container,
    name_of,
    namespace_of,
    owner_reference,
    text,
    uid_of,
)
from raywarden.ray import nodes
from raywarden.ray.fault_tolerance import STORAGE_VARIABLE, head_pod_spec, options_of, uses_redis
from raywarden.sandbox.processes import LOOPBACK, wait_for

_IMAGE = "rayproject/ray:2.52.0"


def create_namespace(kube: Kube, name: str) -> None:
    kube.create(NAMESPACES, {"metadata": {"name": name}})
    wait_for(lambda: kube.get(SERVICE_ACCOUNTS, name, "default"), "the default ServiceAccount")


def worker_group(name: str) -> Obj:
    template = {"spec": {"containers": [{"name": "ray-worker", "image": _IMAGE}]}}
    sizes = {"replicas": 1, "minReplicas": 0, "maxReplicas": 5}
    return {"groupName": name, **sizes, "rayStartParams": {}, "template": template}


def cluster_manifest(namespace: str, name: str, address: str = "", storage: str = "") -> Obj:
    """Fault-tolerant if it has an `address`."""
    template = {"spec": {"containers": [{"name": "ray-head", "image": _IMAGE}]}}
    spec: Obj = {
        "rayVersion": "2.52.0",
        "headGroupSpec": {"rayStartParams": {}, "template": template},
        "workerGroupSpecs": [worker_group("small-group")],
    }
    if address:
        pinned = {"externalStorageNamespace": storage} if storage else {}
        spec["gcsFaultToleranceOptions"] = {"redisAddress": address, **pinned}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": spec}


def _controlled_by(owner: Obj) -> list[Obj]:
    return [owner_reference(owner) | {"controller": True, "blockOwnerDeletion": True}]


def create_cluster_for(kube: Kube, owner: Obj) -> Obj:
    return kube.create(RAY_CLUSTERS, cluster_for(owner))


def cluster_for(owner: Obj) -> Obj:
    """The cluster of a RayService or RayJob, with the owner's annotations as they are now."""
    metadata = {
        "name": f"{name_of(owner)}-{secrets.token_hex(3)}",
        "namespace": namespace_of(owner),
        "annotations": annotations_of(owner),
        "labels": {
            "ray.io/originated-from-crd": owner["kind"],
            "ray.io/originated-from-cr-name": name_of(owner),
        },
        "ownerReferences": _controlled_by(owner),
    }
    spec = owner["spec"].get("rayClusterConfig") or owner["spec"]["rayClusterSpec"]
    return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": metadata, "spec": spec}


def storage_of(cluster: Obj) -> str:
    """Without the override that a container's environment can make."""
    annotated = text(annotations_of(cluster), names.STORAGE_NAMESPACE_ANNOTATION)
    return text(options_of(cluster), "externalStorageNamespace") or annotated or uid_of(cluster)


def create_head(kube: Kube, cluster: Obj, **metadata: object) -> Obj:
    return kube.create(PODS, head_for(cluster, **metadata))


def head_for(cluster: Obj, **metadata: object) -> Obj:
    container = dict(first_container(head_pod_spec(cluster)))
    env = container["env"] = entries(container, "env")
    if uses_redis(cluster) and all(each["name"] != STORAGE_VARIABLE for each in env):
        env.append({"name": STORAGE_VARIABLE, "value": storage_of(cluster)})
    if address := text(options_of(cluster), "redisAddress"):
        env.append({"name": "RAY_REDIS_ADDRESS", "value": address})
    spec = head_pod_spec(cluster) | {"containers": [container]}
    annotations = {names.FT_ENABLED_ANNOTATION: str(uses_redis(cluster)).lower()}
    return _pod(cluster, "head", "headgroup", spec, metadata | {"annotations": annotations})


def create_worker(kube: Kube, cluster: Obj, group: str) -> Obj:
    spec = worker_group(group)["template"]["spec"]
    return kube.create(PODS, _pod(cluster, "worker", group, spec, {}))


def _pod(cluster: Obj, role: str, group: str, spec: Obj, metadata: Obj) -> Obj:
    labels = {
        names.RAY_CLUSTER_LABEL: name_of(cluster),
        names.RAY_NODE_TYPE_LABEL: role,
        names.RAY_GROUP_LABEL: group,
    }
    prefix = f"{name_of(cluster)}-{'head' if role == 'head' else f'{group}-worker'}-"
    metadata = metadata | {
        "generateName": prefix,
        "namespace": namespace_of(cluster),
        "labels": labels,
        "ownerReferences": _controlled_by(cluster),
    }
    return {"metadata": metadata, "spec": spec}


def node_row(name: str, ip: str, started: float, *, is_head: bool = True) -> bytes:
    """As much of a `GcsNodeInfo` as says which node it was."""
    fields = {nodes.ADDRESS: ip, nodes.HOSTNAME: name[:63], nodes.INSTANCE: name}
    row = b"".join(
        _varint(key << 3 | 2) + _varint(len(value)) + value.encode()
        for key, value in fields.items()
    )
    numbers = {nodes.START_TIME: int(started * 1000), nodes.IS_HEAD: is_head}
    return row + b"".join(_varint(key << 3) + _varint(value) for key, value in numbers.items())


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def write_state(
    client: redis.Redis, storage: str, head: str = "", ip: str = LOOPBACK
) -> set[bytes]:
    """The keys of a current Ray head that has run a job. Without `head`, its row is unreadable."""
    keys = {f"RAY{storage}@{table}".encode() for table in ("KV", "JOB", "ACTOR")}
    table, counter = f"RAY{storage}@NODE".encode(), f"RAY{storage}@JobCounter".encode()
    with client.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.hset(key, "record", "value")
        pipeline.hset(table, f"{head} {ip}", node_row(head, ip, time.time()) if head else "value")
        pipeline.set(counter, 1)
        pipeline.execute()
    return keys | {table, counter}
