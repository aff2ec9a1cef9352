"""Finding a cluster's pods."""

from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube.api import PODS
from raywarden.platform.kube.objects import Obj, is_head, is_owned_by, owner_of, text


def list_pods(
    context: Context, namespace: str, cluster_name: str, since: str | None, cluster_uid: str = ""
) -> list[Obj]:
    """The pods that bear a cluster's name: no older than `since`, or consistent if it is None.

    An older answer will do if it shows a head of `cluster_uid`, since that can only mean waiting.
    """

    def shows_head(pods: list[Obj]) -> bool:
        return any(is_head(pod) and is_owned_by(pod, cluster_uid) for pod in pods)

    # No label can hold a longer name. The callers tell the pods apart by their owners.
    fits = len(cluster_name) <= 63
    labels = f"{names.RAY_CLUSTER_LABEL}={cluster_name}" if fits else names.RAY_NODE_TYPE_LABEL
    if since is None:
        pods = list(context.kube.scan(PODS, namespace, labels=labels))
    else:
        pods = context.kube.cached(PODS, namespace, labels=labels, since=since, will_do=shows_head)
    return [p for p in pods if fits or text(owner_of(p, "RayCluster"), "name") == cluster_name]
