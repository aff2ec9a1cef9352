"""The edits that `raywarden drain` makes for its user, as merge patches. No I/O."""

import copy

from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, annotations_of, entries, text
from raywarden.platform.names import Annotation
from raywarden.ray.groups import group_names, worker_groups
from raywarden.worker_groups.consent import USED, Way, fold, has_gate, listed
from raywarden.worker_groups.timeouts import with_timeout, written_timeouts


def consent(cluster: Obj, groups: list[str], timeout: str | None, *, gate: bool) -> Obj:
    """The first edit. It removes nothing, since the policy reads the stored object's marks."""
    written = text(annotations_of(cluster), Annotation.DRAIN).split(",")
    named = {fold(name.strip()): name.strip() for name in (*written, *groups) if name.strip()}
    used = listed(cluster, USED) - set(map(Way.DRAIN.consent, groups))
    annotations = {Annotation.DRAIN: ",".join(named.values()), USED: ",".join(sorted(used)) or None}
    # A drain that is only followed again keeps its timeout. A new one inherits none.
    beginning = {fold(group) for group in groups if group in group_names(cluster)}
    if timeout is not None:
        annotations[Annotation.DRAIN_TIMEOUT] = with_timeout(cluster, groups, timeout)
    elif beginning & written_timeouts(cluster).keys():
        annotations[Annotation.DRAIN_TIMEOUT] = with_timeout(cluster, beginning, None)
    edit: Obj = {"metadata": {"annotations": annotations}}
    if gate:
        specs = copy.deepcopy(worker_groups(cluster))
        for group in (each for each in specs if each.get("groupName") in groups):
            pod = group.setdefault("template", {}).setdefault("spec", {})
            if not has_gate(pod):
                gates = entries(pod, "schedulingGates")
                pod["schedulingGates"] = [*gates, {"name": names.DRAIN_GATE}]
        edit["spec"] = {"workerGroupSpecs": specs}
    return edit


def removal(cluster: Obj, groups: list[str]) -> Obj:
    kept = [each for each in worker_groups(cluster) if each.get("groupName") not in groups]
    return {"spec": {"workerGroupSpecs": kept}}
