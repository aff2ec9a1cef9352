"""Signing in to a Ray that takes Kubernetes tokens.

Whoever runs the head sees the token, so it is never raywarden's own. It is that of an account in
the cluster's namespace, which the cluster's author could have mounted in a pod.
"""

from raywarden.platform.context import Context
from raywarden.platform.kube.api import SERVICE_ACCOUNTS, KubeError
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import Obj, dig, entries, mapping, namespace_of, text

ACCOUNT = "raywarden-drain"
NO_ACCOUNT = (
    f"it takes Kubernetes tokens, and raywarden can get none for the ServiceAccount {ACCOUNT} in "
    "its namespace. Create that account, and grant it ray:write on the cluster"
)
# The shortest that Kubernetes issues.
_TOKEN_SECONDS = 600


def takes_kubernetes_tokens(cluster: Obj) -> bool:
    pod = mapping(cluster, "spec", "headGroupSpec", "template", "spec")
    return dig(cluster, "spec", "authOptions", "enableK8sTokenAuth") is True or any(
        each.get("name") == "RAY_ENABLE_K8S_TOKEN_AUTH"
        and text(each, "value").lower() in ("1", "true")
        for container in entries(pod, "containers")
        for each in entries(container, "env")
    )


def account_token(context: Context, cluster: Obj) -> str:
    """Empty for a cluster that needs none."""
    if not takes_kubernetes_tokens(cluster):
        return ""
    path = f"{SERVICE_ACCOUNTS.path(namespace_of(cluster), ACCOUNT)}/token"
    try:
        issued = context.kube.request("POST", path, {"spec": {"expirationSeconds": _TOKEN_SECONDS}})
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        raise Unreadable(NO_ACCOUNT) from None
    return text(issued, "status", "token")
