"""Whether KubeRay's own cleanup is on: by the operator's environment, or else by what it does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from raywarden.cli.shared.connection import Connection
from raywarden.platform import names
from raywarden.platform.kube.api import DEPLOYMENTS, RAY_CLUSTERS
from raywarden.platform.kube.environment import Environment, Unreadable, plain
from raywarden.platform.kube.objects import (
    Obj,
    created_at,
    entries,
    finalizers_of,
    is_deleting,
    listing,
    name_of,
    namespace_of,
)
from raywarden.ray.fault_tolerance import wants_claim


@dataclass(frozen=True)
class Switch:
    is_on: bool
    evidence: str


def read_switch(connection: Connection) -> Switch:
    operators = dict(_operators(connection))
    if switched_on := [name for name, is_on in operators.items() if is_on]:
        return Switch(True, f"is on in {listing(switched_on)}")
    if operators and None not in operators.values():
        return Switch(False, f"is off in {listing(operators)}")
    # While it is on, the operator marks every such cluster before it writes a status. Old marks
    # outlast the setting, so the newest cluster is the best witness.
    handled = (
        (created_at(each), _label(each), names.KUBERAY_FINALIZER in finalizers_of(each))
        for each in connection.kube.scan_if_served(RAY_CLUSTERS)
        if wants_claim(each) and each.get("status") and not is_deleting(each)
    )
    _, newest, is_marked = max(handled, default=(0, "", False))
    if not newest:
        return Switch(False, "cannot be seen until there is a fault-tolerant cluster")
    evidence = f"was {'on' if is_marked else 'off'} for the newest fault-tolerant cluster, {newest}"
    return Switch(is_marked, evidence)


def _operators(connection: Connection) -> Iterator[tuple[str, bool | None]]:
    """None where the variable comes from something that cannot be read."""
    context = connection.context(dry_run=True)
    for deployment in connection.kube.scan(DEPLOYMENTS):
        for container in entries(deployment, "spec", "template", "spec", "containers"):
            described = f"{container.get('name')} {container.get('image')}"
            if not re.search("kuberay[/-]operator", described):
                continue
            environment = Environment(container, {}, context.lookup(namespace_of(deployment)))
            try:
                value = plain(environment.get(names.KUBERAY_CLEANUP_VARIABLE) or (), "the switch")
            except Unreadable:
                yield _label(deployment), None
            else:
                yield _label(deployment), value.lower() != "false"


def _label(obj: Obj) -> str:
    return f"{namespace_of(obj)}/{name_of(obj)}"
