"""What a cluster's annotations allow. The admission policy in `infra/` reads them the same way."""

from enum import StrEnum

from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.objects import Obj, annotations_of, entries, mapping, text
from raywarden.platform.times import parse_duration
from raywarden.ray.groups import worker_groups

# The guard writes these two, since an admission policy has no memory and sees no pod.
USED = "raywarden.dev/used-consent"
READY = "raywarden.dev/ready-to-drain"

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


def drain_timeout(cluster: Obj) -> tuple[int | None, str]:
    """The seconds, if any, and what is wrong with the annotation."""
    written = text(annotations_of(cluster), Annotation.DRAIN_TIMEOUT)
    try:
        return parse_timeout(written or "off"), ""
    except ValueError:
        return None, (
            f"{Annotation.DRAIN_TIMEOUT} must be off, or a duration such as 90s or 2h. Until it "
            "is, no busy pod is deleted."
        )


def parse_timeout(written: str) -> int | None:
    return None if written.strip().lower() == "off" else parse_duration(written)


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


def groups_to_prepare(cluster: Obj) -> set[str]:
    """Those whose pods are to be hidden from autoscaler v1 before they leave the spec."""
    unused = given(cluster) - listed(cluster, USED)
    return {group for group in gated_groups(cluster) if way_of(group, unused) is Way.DRAIN}


def isolates_by_label(cluster: Obj) -> bool:
    """KubeRay's NetworkPolicies would cut a hidden pod off from its head."""
    return isinstance(mapping(cluster, "spec").get("networkPolicy"), dict)
