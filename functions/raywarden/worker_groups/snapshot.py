"""What the guard has read, and what it plans to do."""

from msgspec import Struct

from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, is_owned_by, label_of, uid_of
from raywarden.platform.names import Reason
from raywarden.ray.cluster_state import Node
from raywarden.worker_groups.baseline import Baseline
from raywarden.worker_groups.progress import Progress


class Snapshot(Struct, frozen=True):
    """`revision` holds the baseline. `pods` is None where `needs_a_look` says no.

    `nodes` is None unless the GCS has answered. `problem` then says why it has not.
    `is_uninstalling` has drains carried on, and no group made ready for one.
    """

    cluster: Obj
    revision: Obj | None
    baseline: Baseline | None
    pods: list[Obj] | None
    read_at: float
    nodes: list[Node] | None = None
    problem: str = ""
    has_had_a_job: bool = True
    is_uninstalling: bool = False


class Report(Struct, frozen=True):
    message: str
    key: str
    is_warning: bool
    reason: Reason = Reason.GROUP_REMOVED
    group: str = ""


class Credit(Struct, frozen=True):
    """The sentence that takes the place of `earlier` at the end of a removal's Event."""

    event_key: str
    earlier: str
    sentence: str


class Keep(Struct, frozen=True):
    """A pod that stays, as it is to be marked. `to_drain` are Ray nodes that have to be told."""

    pod: Obj
    is_hidden: bool
    progress: Progress | None = None
    to_drain: list[str] = []


class Delete(Struct, frozen=True):
    """`work` is what goes with a pod that is not empty."""

    pod: Obj
    is_empty: bool
    work: str = ""


class Plan(Struct, frozen=True):
    """`marks` are the cluster's annotations that have to change. `to_release` are holds."""

    reports: list[Report]
    doomed_pods: list[Obj]
    credits: list[Credit]
    baseline: Baseline
    marks: dict[str, str | None] = {}
    steps: list[Keep | Delete] = []
    to_release: list[str] = []


def workers_by_group(cluster: Obj, pods: list[Obj]) -> dict[str, list[Obj]]:
    workers: dict[str, list[Obj]] = {}
    for pod in pods:
        group = label_of(pod, names.RAY_GROUP_LABEL)
        is_worker = label_of(pod, names.RAY_NODE_TYPE_LABEL) == "worker"
        if group and is_worker and is_owned_by(pod, uid_of(cluster)):
            workers.setdefault(group, []).append(pod)
    return workers


def is_hidden(pod: Obj) -> bool:
    return bool(label_of(pod, names.HIDDEN_LABEL))
