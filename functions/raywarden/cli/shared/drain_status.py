"""The pods of worker groups that are leaving, as `drain` and `explain` show them."""

from raywarden.cli.shared.drain_work import NEVER_ENDS, as_time, describe_work, work_row
from raywarden.platform.context import Context
from raywarden.platform.kube.objects import Obj, annotations_of, is_deleting, name_of
from raywarden.platform.names import Annotation
from raywarden.ray.groups import group_names
from raywarden.ray.head import running_head
from raywarden.worker_groups.consent import DRAINING, given, way_of
from raywarden.worker_groups.observe import every_pod
from raywarden.worker_groups.progress import read_progress
from raywarden.worker_groups.snapshot import is_hidden, workers_by_group

NOT_SEEN = "Waiting"


def leaving_pods(context: Context, cluster: Obj | None) -> list[Obj]:
    if cluster is None:
        return []
    every = every_pod(context, cluster)
    present, head, rows = set(group_names(cluster)), running_head(cluster, every), []
    for group, pods in sorted(workers_by_group(cluster, every).items()):
        for pod in sorted(pods, key=name_of):
            if group not in present or is_hidden(pod):
                state = _state(cluster, group, pod, head)
                rows.append({"pod": name_of(pod), "group": group} | state)
    return rows


def draining_pods(context: Context, cluster: Obj) -> list[Obj]:
    """As `leaving_pods`, at no cost for a cluster that has asked for no drain."""
    is_asked = {Annotation.DRAIN, DRAINING} & annotations_of(cluster).keys()
    return leaving_pods(context, cluster) if is_asked and not is_deleting(cluster) else []


def _state(cluster: Obj, group: str, pod: Obj, head: Obj | None) -> Obj:
    progress, deadline, work = read_progress(pod), None, []
    since = as_time(progress.since) if progress else None
    if is_deleting(pod):
        state, detail = "Terminating", "it has been deleted"
    elif group in group_names(cluster):
        state, detail = "Ready", "it is hidden from the autoscaler, and drains once its group goes"
    elif progress:
        state, detail = str(progress.state), progress.detail
        deadline, work = as_time(progress.deadline), [work_row(w, head) for w in progress.work]
        detail += f"; {NEVER_ENDS}" if any(each["detached"] for each in work) else ""
    elif way_of(group, given(cluster)):
        state, detail = NOT_SEEN, "worker_group_guard has not taken it up"
    else:
        state, detail = "Stranded", f"its group is not named in {Annotation.DRAIN}"
    return {"state": state, "detail": detail, "deadline": deadline, "since": since, "work": work}


def describe_pod(row: Obj) -> str:
    until = f" It is deleted at {row['deadline']} at the latest." if row["deadline"] else ""
    return f"{row['pod']} ({row['group']}) is {row['state']}: {row['detail']}.{until}"


def describe_leaving(rows: list[Obj]) -> list[str]:
    lines = ["", "Pods of worker groups that are leaving:"] if rows else []
    for row in rows:
        lines += [f"  {describe_pod(row)}", *(f"    {describe_work(w)}" for w in row["work"])]
    return lines
