"""What belongs to what. KubeRay goes by labels, and a backup tool may drop owner references.

So a pod with a cluster's label and no owner is that cluster's, and a cluster with no owner belongs
to the RayService or RayJob that its labels name.
"""

from raywarden.platform.kube.objects import Obj, is_owned_by, label_of, mapping, owner_of, uid_of

OWNER_KINDS = ("RayService", "RayJob")


def owner_named(cluster: Obj | None) -> Obj:
    """The `kind` and `name` of a cluster's RayService or RayJob, and its `uid` if that is known."""
    kind = label_of(cluster, "ray.io/originated-from-crd")
    labelled = {"kind": kind, "name": label_of(cluster, "ray.io/originated-from-cr-name")}
    return owner_of(cluster, *OWNER_KINDS) or (labelled if kind in OWNER_KINDS else {})


def belongs_to(pod: Obj, cluster: Obj | None) -> bool:
    """For a pod with the cluster's label. Only an owner reference tells namesakes apart."""
    return is_owned_by(pod, uid_of(cluster)) or not owner_of(pod, "RayCluster")


def next_cluster_of(owner: Obj) -> Obj:
    spec = mapping(owner, "spec", "rayClusterConfig") or mapping(owner, "spec", "rayClusterSpec")
    return {"metadata": mapping(owner, "metadata"), "spec": spec}
