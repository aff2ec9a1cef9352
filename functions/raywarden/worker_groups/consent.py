"""What a cluster's annotations allow. The admission policy in `infra/` reads them the same way."""

from enum import StrEnum

from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, annotations_of, entries, integer, mapping, text
from raywarden.platform.names import Annotation
from raywarden.ray.groups import worker_groups

# The guard writes these three, since an admission policy has no memory and sees no pod.
USED = "raywarden.dev/used-consent"
READY = "raywarden.dev/ready-to-drain"
DRAINING = "raywarden.dev/draining"

_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


class Way(StrEnum):
    """How a group may go. Where both are allowed, the one that destroys less comes first."""

    DRAIN = "drain"
    DELETE = "delete"

    @property
    def annotation(self) -> Annotation:
        return Annotation.DRAIN if self is Way.DRAIN else Annotation.ALLOW_REMOVAL

    def consent(self, group: str) -> str:
        return f"{self}:{fold(group)}"


def fold(name: str) -> str:
    return name.translate(_ASCII_LOWER)


def listed(cluster: Obj, annotation: str) -> frozenset[str]:
    written = text(annotations_of(cluster), annotation)
    return frozenset(fold(name.strip()) for name in written.split(",")) - {""}


def given(cluster: Obj) -> frozenset[str]:
    """Every consent that is written, used or not."""
    return frozenset(way.consent(name) for way in Way for name in listed(cluster, way.annotation))


def way_of(group: str, consents: frozenset[str]) -> Way | None:
    return next((way for way in Way if way.consent(group) in consents), None)


def has_gate(pod_spec: Obj) -> bool:
    gates = entries(pod_spec, "schedulingGates")
    return any(gate.get("name") == names.DRAIN_GATE for gate in gates)


def gated_groups(cluster: Obj) -> set[str]:
    """Those whose new pods cannot start."""
    gated: set[str] = set()
    others: set[str] = set()
    for group in worker_groups(cluster):
        is_gated = has_gate(mapping(group, "template", "spec"))
        (gated if is_gated else others).add(text(group, "groupName"))
    return gated - others


def gated_slices(cluster: Obj) -> list[str]:
    """The multi-host groups for which the first step under autoscaler v1 has been taken."""
    named = listed(cluster, Annotation.DRAIN)
    gated = (each for each in worker_groups(cluster) if has_gate(mapping(each, "template", "spec")))
    slices = (text(each, "groupName") for each in gated if integer(each, "numOfHosts") > 1)
    return [group for group in slices if fold(group) in named]


def groups_to_prepare(cluster: Obj) -> set[str]:
    """Those whose pods are to be hidden from autoscaler v1 before they leave the spec."""
    unused = given(cluster) - listed(cluster, USED)
    return {group for group in gated_groups(cluster) if way_of(group, unused) is Way.DRAIN}


def isolates_by_label(cluster: Obj) -> bool:
    """KubeRay's NetworkPolicies would cut a hidden pod off from its head."""
    return isinstance(mapping(cluster, "spec").get("networkPolicy"), dict)
