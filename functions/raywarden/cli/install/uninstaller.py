"""`raywarden detach --when-uninstalled`: what stays behind when raywarden is removed."""

import time
from collections.abc import Callable

from raywarden.cli.shared.output import say
from raywarden.platform.context import Context
from raywarden.platform.kube.api import DEPLOYMENTS, SERVICE_ACCOUNTS, KubeError, Resource
from raywarden.platform.kube.objects import is_deleting, namespace_of, owner_reference

NAME = "raywarden-uninstaller"
# The guard's rights, with which it ends the drains that are under way.
_FOR_DRAINS = f"{NAME}-tenant"
_RBAC = "rbac.authorization.k8s.io/v1"
_CLUSTER_ROLES = Resource(_RBAC, "ClusterRole", "clusterroles")
_CLUSTER_BINDINGS = Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings")
_BINDINGS = Resource(_RBAC, "RoleBinding", "rolebindings")
_NAMESPACED = (SERVICE_ACCOUNTS, Resource(_RBAC, "Role", "roles"), _BINDINGS)
_LOOK_EVERY = 3
# The API server honours a deleted account's token for ten seconds more.
_FUNCTIONS_MAY_WRITE = 12
# As often as a sweep, since a drain takes one step each time.
_RETRY_AFTER = 15


def stand_by(context: Context, detach: Callable[[], bool]) -> None:
    """`detach` says whether it left nothing behind. Returns once it has removed itself."""
    noticed_at, has_narrowed = None, False
    while True:
        pause = _LOOK_EVERY
        try:
            if _is_installed(context):
                noticed_at = None
                if not has_narrowed:
                    _give_up_unwatched(context)
                    has_narrowed = True
            elif noticed_at is None:
                # One look is not enough: a tool may replace the account by deleting it first.
                noticed_at = time.monotonic()
            else:
                is_last = time.monotonic() - noticed_at >= _FUNCTIONS_MAY_WRITE
                is_done = detach()
                if is_last and is_done and not _is_installed(context):
                    _remove_itself(context)
                    return
                pause = _RETRY_AFTER if is_last else _FUNCTIONS_MAY_WRITE - _LOOK_EVERY
        except KubeError as error:
            say(f"{error}; trying again")
        time.sleep(pause)


def _is_installed(context: Context) -> bool:
    home = context.settings.namespace
    account = context.kube.get(SERVICE_ACCOUNTS, home, "raywarden-finalizer-cleanup")
    return account is not None and not is_deleting(account)


def _give_up_unwatched(context: Context) -> None:
    """What outlives an uninstall also outlives an upgrade that watches fewer namespaces."""
    if context.settings.namespaces:
        context.kube.delete_named(_CLUSTER_BINDINGS, "", _FOR_DRAINS)
        for namespace in set(_bound_in(context)) - context.settings.namespaces:
            context.kube.delete_named(_BINDINGS, namespace, _FOR_DRAINS)


def _bound_in(context: Context) -> list[str]:
    found = context.kube.scan(_BINDINGS, fields=f"metadata.name={_FOR_DRAINS}")
    return list(map(namespace_of, found))


def _remove_itself(context: Context) -> None:
    """Deleting any one of its rights would keep it from deleting the next, so they go as one."""
    kube, home = context.kube, context.settings.namespace
    role = kube.request("GET", _CLUSTER_ROLES.path("", NAME))
    owned = {"metadata": {"ownerReferences": [owner_reference(role)]}}
    for namespace in _bound_in(context):
        kube.delete_named(_BINDINGS, namespace, _FOR_DRAINS)
    kube.delete_named(_CLUSTER_BINDINGS, "", _FOR_DRAINS)
    kube.delete_named(_CLUSTER_ROLES, "", _FOR_DRAINS)
    for path in (
        _CLUSTER_BINDINGS.path("", NAME),
        *(each.path(home, NAME) for each in _NAMESPACED),
    ):
        kube.request("PATCH", path, owned)
    kube.delete_named(DEPLOYMENTS, home, NAME)
    kube.delete(_CLUSTER_ROLES, role)
