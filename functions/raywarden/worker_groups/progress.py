"""How far a pod's drain has come. It is kept on the pod, where its tenant can read it."""

from enum import StrEnum

import msgspec

from raywarden.platform.kube.objects import Obj, annotations_of, text
from raywarden.platform.kube.stored import Stored
from raywarden.ray.cluster_state import Work

PROGRESS = "raywarden.dev/drain-progress"
# On a drain's Events.
GROUP_ANNOTATION = "raywarden.dev/worker-group"


class State(StrEnum):
    DRAINING = "Draining"
    # Ray lists no live node for the pod, but one may be about to join.
    ABSENT = "Absent"
    UNKNOWN = "Unknown"


class Progress(Stored, frozen=True):
    """`nodes` were last seen alive, after `restarts` restarts, and given the deadline `told`.

    `since` is when the group's drain began. `work` is what is likeliest to keep the pod longest.
    """

    state: State
    detail: str
    deadline: float = 0
    nodes: list[str] = []
    restarts: int = 0
    told: float = 0
    absent_since: float = 0
    since: float = 0
    work: list[Work] = []


def read_progress(pod: Obj) -> Progress | None:
    try:
        return msgspec.json.decode(text(annotations_of(pod), PROGRESS), type=Progress)
    except (ValueError, RecursionError):
        return None
