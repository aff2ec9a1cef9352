"""The verdict on a change of worker groups. The admission policy in `infra/` says the same."""

import re
from dataclasses import dataclass
from enum import StrEnum

from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, name_of, namespace_of, owner_of, text, uid_of
from raywarden.platform.names import Annotation
from raywarden.ray.groups import (
    group_names,
    groups_that_may_have_pods,
    is_suspended,
    multi_host_groups,
    runs_autoscaler_v1,
)
from raywarden.worker_groups.consent import (
    DRAINING,
    READY,
    USED,
    Way,
    fold,
    gated_slices,
    given,
    groups_to_prepare,
    listed,
    way_of,
)

# The states of a RayJob in which its cluster exists, and edits no longer reach it.
_RUNNING = ("Initializing", "Waiting", "Running")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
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


def recreates_pods(cluster: Obj) -> bool:
    return text(cluster, "spec", "upgradeStrategy", "type") == "Recreate"


def removed_groups(before: list[str], after: list[str]) -> list[str]:
    kept = set(after)
    return [name for name in before if name not in kept]


def judge(old: Obj, new: Obj, user: str = "") -> Verdict:
    removed = tuple(removed_groups(group_names(old), group_names(new)))
    kind, subject = text(new, "kind"), f"{text(new, 'kind')} {name_of(new)}"
    is_operator = user.startswith("system:") and bool(owner_of(old, "RayService"))
    if kind != "RayCluster":
        named = listed(new, Annotation.DRAIN)
        if named - listed(old, Annotation.DRAIN) or named.intersection(map(fold, removed)):
            return Verdict(Decision.DENY, removed, _drains_nothing(kind, subject))
    elif not is_operator:
        added = removed_groups(group_names(new), group_names(old))
        draining = listed(old, DRAINING)
        if back := tuple(name for name in added if fold(name) in draining):
            return Verdict(Decision.DENY, removed, _still_draining(back, old, new))
        slices = tuple(removed_groups(gated_slices(new), gated_slices(old)))
        if slices and runs_autoscaler_v1(old):
            return Verdict(Decision.DENY, removed, cannot_hide_slices(slices))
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
    if is_operator:
        return allow("the operator is updating a RayService's cluster")
    if is_suspended(new) or (is_suspended(old) and text(old, "status", "state") == "suspended"):
        return allow("a suspended cluster has no pods")
    consents = given(new) - listed(old, USED)
    at_risk = removed_groups(groups_that_may_have_pods(old), group_names(new))
    ways = [(name, way_of(name, consents)) for name in at_risk]
    drained = tuple(name for name, way in ways if way is Way.DRAIN)
    if recreates_pods(new):
        if drained:
            return Verdict(Decision.DENY, drained, _cannot_drain(drained, subject))
        return allow("the Recreate strategy replaces every pod")
    if refused := tuple(name for name, way in ways if way is None):
        return Verdict(Decision.DENY, refused, _no_consent(refused, old, new))
    if runs_autoscaler_v1(old):
        # A file lacks what the guard writes. It is ready if it asks the guard to make it so.
        ready = listed(old, READY) if uid_of(old) else set(map(fold, groups_to_prepare(old)))
        if early := tuple(name for name in drained if fold(name) not in ready):
            multi_host = multi_host_groups(old)
            if slices := tuple(name for name in early if name in multi_host):
                return Verdict(Decision.DENY, slices, cannot_hide_slices(slices))
            return Verdict(Decision.DENY, early, _not_ready(early, old, new))
    reasons = {
        Way.DRAIN: f"{Annotation.DRAIN} has their pods drained",
        Way.DELETE: f"{Annotation.ALLOW_REMOVAL} consents to the loss of their pods",
    }
    taken = {way for _, way in ways}
    why = [reason for way, reason in reasons.items() if way in taken]
    return allow("; ".join(why) or "a group that is held at zero has no pods")


def _no_consent(groups: tuple[str, ...], old: Obj, new: Obj) -> str:
    message = (
        f"Removing worker groups {_joined(groups)} from RayCluster {name_of(new)} would leave "
        "their pods running and put the Ray autoscaler in a crash loop. To let their work finish "
        f'first, add the annotation {Annotation.DRAIN}: "{",".join(_words(groups))}" to this '
        f"change, or run: {_drain_command(groups, old, new)}. To delete their pods at once, name "
        f"them in {Annotation.ALLOW_REMOVAL} instead."
    )
    if any(way_of(name, given(new)) for name in groups):
        message += (
            " The consent that is there was used by an earlier group of the same name. To give it "
            f"again, run: kubectl annotate raycluster {_target(old, new)} {USED}-"
        )
    return message


def _not_ready(groups: tuple[str, ...], old: Obj, new: Obj) -> str:
    return (
        f"Ray's autoscaler v1 would stop the nodes of worker groups {_joined(groups)} before they "
        f"have drained. Run: {_drain_command(groups, old, new)}. Or take two steps: first keep the "
        f"groups, with the annotation {Annotation.DRAIN} and with schedulingGates: "
        f"[{{name: {names.DRAIN_GATE}}}] in their pod template; then remove them once the "
        f"annotation {READY} names them."
    )


def cannot_hide_slices(groups: tuple[str, ...]) -> str:
    return (
        f"Worker groups {_joined(groups)} have several hosts, and cannot be drained under "
        "autoscaler v1: their pods must be hidden from it one by one, and KubeRay would delete the "
        "rest of each slice. Use autoscaler v2, or wait until they are idle and name them in "
        f"{Annotation.ALLOW_REMOVAL}."
    )


def _still_draining(groups: tuple[str, ...], old: Obj, new: Obj) -> str:
    return (
        f"Worker groups {_joined(groups)} are being drained, which Ray cannot undo: their pods "
        "would look ready and take no work. Add them again once the drain has ended, or under "
        "other names. If a GitOps tool is putting them back, remove them in its source. To see "
        f"what the drain waits for, run: raywarden explain {_target(old, new)}"
    )


def _drains_nothing(kind: str, subject: str) -> str:
    instead = (
        "moves the service to a new cluster and deletes the old one with whatever runs there, "
        "or does nothing if the upgrade strategy is None"
        if kind == "RayService"
        else "does nothing to a cluster that is already running"
    )
    return (
        f"{Annotation.DRAIN} works only on a RayCluster, so take it off {subject}. When a worker "
        f"group is removed here, KubeRay {instead}."
    )


def _cannot_drain(groups: tuple[str, ...], subject: str) -> str:
    return (
        f"Worker groups {_joined(groups)} cannot be drained, because the Recreate strategy would "
        f"replace every pod of {subject} at once. Set upgradeStrategy.type to None in this change, "
        f"or take them out of {Annotation.DRAIN}."
    )


def _drain_command(groups: tuple[str, ...], old: Obj, new: Obj) -> str:
    return f"raywarden drain {_target(old, new)} {' '.join(_words(groups))}"


def _target(old: Obj, new: Obj) -> str:
    namespace = namespace_of(new) or namespace_of(old)
    return " ".join(
        [*(["-n", *_words((namespace,))] if namespace else ()), *_words((name_of(new),))]
    )


def _words(values: tuple[str, ...]) -> tuple[str, ...]:
    """People paste these into a shell."""
    fits = len(", ".join(values)) <= _LONGEST_NAME_LIST
    return values if fits and all(map(_PLAIN_NAME.fullmatch, values)) else ("NAME",)


def _joined(groups: tuple[str, ...]) -> str:
    joined = ", ".join(groups)
    cut = joined if len(joined) <= _LONGEST_NAME_LIST else joined[:_LONGEST_NAME_LIST] + "..."
    return f"[{cut}]"
