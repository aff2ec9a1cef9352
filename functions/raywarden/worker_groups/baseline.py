"""A cluster's last seen worker groups, who removed one, and its drains.

No event carries the old object, so they are kept on a ControllerRevision that the cluster owns.
"""

from collections import Counter

from msgspec import Struct

from raywarden.platform import names
from raywarden.platform.kube.notes import Note
from raywarden.platform.kube.objects import Obj, digest
from raywarden.platform.names import Annotation
from raywarden.ray.groups import group_names, groups_that_may_have_pods, is_suspended
from raywarden.worker_groups.consent import DRAINING, READY, USED, gated_groups, listed

# The operator may create a pod from the spec as it was before a removal, but not this much later.
SETTLES_AFTER = 300


class Removal(Struct, frozen=True):
    """It happened after `after_generation` and `after_time`, and by `generation` and `time`.

    `doomed_by` is the setting under which KubeRay was to delete the groups' pods, if there was one.
    """

    groups: list[str]
    event_key: str
    after_generation: int
    generation: int
    after_time: float
    time: float
    user: str = ""
    user_rank: list[float] = []
    doomed_by: str = ""


class Drain(Struct, frozen=True):
    """`unfinished` has the start of the UID of each pod that has not been seen empty.

    `lost` says, for a few pods, what was on them when they or their nodes ended.
    """

    group: str
    since: float
    event_key: str
    unfinished: list[str] = []
    lost: dict[str, str] = {}
    has_told_ray: bool = False


class Hold(Struct, frozen=True, omit_defaults=True):
    """On one Ray node. `quiet_since` is 0 while the node has anything else to stay for."""

    since: float
    quiet_since: float = 0
    is_released: bool = False

    @property
    def has_been_quiet(self) -> bool:
        return self.is_released or bool(self.quiet_since)


class Baseline(Struct, frozen=True):
    """`consents` holds, for each removed group, the consents that it has used and still has.

    `spent_timeouts` are the groups whose drain has ended, and whose own timeout is still written.
    """

    groups: list[str]
    watched: str = ""
    generation: int = 0
    time: float = 0
    reported: list[str] = []
    removals: list[Removal] = []
    without_pods: list[str] = []
    consents: dict[str, list[str]] = {}
    drains: list[Drain] = []
    has_marked_pods: bool = False
    holds: dict[str, Hold] = {}
    spent_timeouts: list[str] = []

    @property
    def is_busy(self) -> bool:
        """Whether pods are being drained, or made ready for it."""
        return bool(self.drains) or self.has_marked_pods

    @property
    def is_settling(self) -> bool:
        """Whether its pods have yet to be looked at well after the last removal."""
        return bool(self.removals) and self.time < self.removals[-1].time + SETTLES_AFTER


BASELINE = Note(Baseline, "groups", names.BASELINE_LABEL, "raywarden.dev/baseline")


def watched_digest(cluster: Obj) -> str:
    """Changes exactly when the guard has something to do."""
    first = sorted(set(group_names(cluster))), sorted(listed(cluster, Annotation.ALLOW_REMOVAL))
    lists = (Annotation.DRAIN, Annotation.DRAIN_TIMEOUT, USED, READY)
    more = [sorted(listed(cluster, annotation)) for annotation in lists]
    more += [groups_without_pods(cluster), sorted(gated_groups(cluster))]
    more += filter(None, [repeated_groups(cluster), sorted(listed(cluster, DRAINING))])
    # Most clusters have none of the rest, and keep the digest that an earlier version stored.
    return digest(*first, *(more if any(more) else ()), length=16)


def repeated_groups(cluster: Obj) -> list[str]:
    return sorted(name for name, count in Counter(group_names(cluster)).items() if count > 1)


def groups_without_pods(cluster: Obj) -> list[str]:
    others = [] if is_suspended(cluster) else groups_that_may_have_pods(cluster)
    return sorted(set(group_names(cluster)).difference(others))
