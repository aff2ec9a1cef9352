"""The verdict on a change of worker groups. The admission policy in `infra/` says the same."""

from dataclasses import dataclass
from enum import StrEnum

from raywarden.platform.names import Annotation
from raywarden.platform.objects import Obj, annotations_of, name_of, owner_of, text
from raywarden.ray.groups import group_names

# The states of a RayJob in which its cluster exists, and edits no longer reach it.
_RUNNING = ("Initializing", "Waiting", "Running")
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")
_LONGEST_NAME_LIST = 1000


class Decision(StrEnum):
    ALLOW = "allow"
    WARN = "warn"
    DENY = "deny"


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    removed: tuple[str, ...]
    message: str


def consented_groups(cluster: Obj) -> frozenset[str]:
    written = text(annotations_of(cluster), Annotation.ALLOW_REMOVAL)
    return frozenset(name.strip().translate(_ASCII_LOWER) for name in written.split(",")) - {""}


def is_consented(group: str, consented: frozenset[str]) -> bool:
    return group.translate(_ASCII_LOWER) in consented


def recreates_pods(cluster: Obj) -> bool:
    return text(cluster, "spec", "upgradeStrategy", "type") == "Recreate"


def removed_groups(before: list[str], after: list[str]) -> list[str]:
    kept = set(after)
    return [name for name in before if name not in kept]


def judge(old: Obj, new: Obj, user: str = "") -> Verdict:
    removed = tuple(removed_groups(group_names(old), group_names(new)))
    kind, subject = text(new, "kind"), f"{text(new, 'kind')} {name_of(new)}"
    if not removed:
        return Verdict(Decision.ALLOW, removed, "No worker group is removed.")

    def allow(why: str) -> Verdict:
        return Verdict(Decision.ALLOW, removed, f"Removes {_joined(removed)}: {why}.")

    def ignored(why: str) -> Verdict:
        message = (
            f"KubeRay ignores the removal of worker groups {_joined(removed)} from {subject}, "
            f"because {why}. Their pods keep running."
        )
        return Verdict(Decision.WARN, removed, message)

    if kind == "RayService":
        if text(new, "spec", "upgradeStrategy", "type") == "None":
            return ignored("its upgrade strategy is None")
        return allow("KubeRay upgrades to a new cluster")
    if kind == "RayJob":
        if text(old, "status", "jobDeploymentStatus") in _RUNNING:
            return ignored("its cluster is already running")
        return allow("the job is not known to be running")
    if recreates_pods(new):
        return allow("the Recreate strategy replaces every pod")
    if user.startswith("system:") and owner_of(old, "RayService"):
        return allow("the operator is updating a RayService's cluster")
    consented = consented_groups(new)
    refused = tuple(name for name in removed if not is_consented(name, consented))
    if not refused:
        return allow(f"{Annotation.ALLOW_REMOVAL} consents to the loss of their pods")
    message = (
        f"Removing worker groups {_joined(refused)} from {subject} would leave their pods running "
        "and put the Ray autoscaler in a crash loop. Keep each group and scale it to zero "
        "(replicas, minReplicas and maxReplicas), or name it in the annotation "
        f"{Annotation.ALLOW_REMOVAL} to have its pods deleted."
    )
    return Verdict(Decision.DENY, refused, message)


def _joined(groups: tuple[str, ...]) -> str:
    joined = ", ".join(groups)
    cut = joined if len(joined) <= _LONGEST_NAME_LIST else joined[:_LONGEST_NAME_LIST] + "..."
    return f"[{cut}]"
