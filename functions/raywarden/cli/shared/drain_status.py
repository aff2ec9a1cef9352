"""The pods of worker groups that are leaving, as `drain` and `explain` show them."""

from raywarden.platform.context import Context
from raywarden.platform.kube.objects import Obj, annotations_of, is_deleting, name_of
from raywarden.platform.names import Annotation
from raywarden.platform.times import format_time
from raywarden.ray.groups import group_names
from raywarden.worker_groups.consent import DRAINING, given, way_of
from raywarden.worker_groups.observe import every_pod
from raywarden.worker_groups.progress import read_progress
from raywarden.worker_groups.snapshot import is_hidden, workers_by_group

NOT_SEEN = "Waiting"
# A tenant can write any number there.
_LAST_DATE = 2**35


def leaving_pods(context: Context, cluster: Obj | None) -> list[Obj]:
    if cluster is None:
        return []
    present, rows = set(group_names(cluster)), []
    for group, pods in sorted(workers_by_group(cluster, every_pod(context, cluster)).items()):
        for pod in sorted(pods, key=name_of):
            if group not in present or is_hidden(pod):
                rows.append({"pod": name_of(pod), "group": group} | _state(cluster, group, pod))
    return rows


def draining_pods(context: Context, cluster: Obj) -> list[Obj]:
    """As `leaving_pods`, at no cost for a cluster that has asked for no drain."""
    is_asked = {Annotation.DRAIN, DRAINING} & annotations_of(cluster).keys()
    return leaving_pods(context, cluster) if is_asked and not is_deleting(cluster) else []


def _state(cluster: Obj, group: str, pod: Obj) -> Obj:
    progress, deadline = read_progress(pod), None
    if is_deleting(pod):
        state, detail = "Terminating", "it has been deleted"
    elif group in group_names(cluster):
        state, detail = "Ready", "it is hidden from the autoscaler, and drains once its group goes"
    elif progress:
        state, detail = str(progress.state), progress.detail
        deadline = format_time(progress.deadline) if 0 < progress.deadline < _LAST_DATE else None
    elif way_of(group, given(cluster)):
        state, detail = NOT_SEEN, "worker_group_guard has not taken it up"
    else:
        state, detail = "Stranded", f"its group is not named in {Annotation.DRAIN}"
    return {"state": state, "detail": detail, "deadline": deadline}


def describe_pod(row: Obj) -> str:
    until = f" It is deleted at {row['deadline']} at the latest." if row["deadline"] else ""
    return f"{row['pod']} ({row['group']}) is {row['state']}: {row['detail']}.{until}"


def describe_leaving(rows: list[Obj]) -> list[str]:
    heading = ["", "Pods of worker groups that are leaving:"] if rows else []
    return heading + [f"  {describe_pod(row)}" for row in rows]
