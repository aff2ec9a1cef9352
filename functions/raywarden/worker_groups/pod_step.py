"""What a drain does next with one pod. No I/O."""

from msgspec.structs import replace

from raywarden.platform.kube.objects import (
    Obj,
    dig,
    entries,
    integer,
    listing,
    mapping,
    name_of,
    ray_container,
    text,
)
from raywarden.ray.cluster_state import Node, Owners, Work
from raywarden.ray.groups import is_suspended
from raywarden.worker_groups.progress import Progress, State, read_progress
from raywarden.worker_groups.snapshot import Delete, Keep, Snapshot

# Longer than Ray takes to start, and than the minute for which a raylet outlives a lost GCS.
JOIN_GRACE = 120
_LONGEST_DETAIL, _MOST_WORK = 400, 5
NO_WORK = "Ray names no work on it"


class Roster:
    """Which of Ray's nodes belong to which pod."""

    def __init__(self, nodes: list[Node], pods: list[Obj]) -> None:
        by_name = {name_of(pod) for pod in pods}
        # An address is a pod's own only while it runs, and not on the host's network.
        by_ip = {
            text(pod, "status", "podIP"): name_of(pod)
            for pod in pods
            if text(pod, "status", "phase") == "Running" and not dig(pod, "spec", "hostNetwork")
        }
        self.dead = {node.id for node in nodes if node.is_dead}
        # Under the empty name are those of no known pod.
        self.alive: dict[str, list[Node]] = {}
        for node in (each for each in nodes if not each.is_dead):
            owner = node.pod if node.pod in by_name else by_ip.get(node.ip, "")
            self.alive.setdefault(owner, []).append(node)


def pod_step(
    snapshot: Snapshot,
    roster: Roster | None,
    pod: Obj,
    deadline: float,
    *,
    hide: bool,
    now: float,
    since: float = 0,
) -> Keep | Delete:
    """`deadline` is 0 where there is none."""
    earlier = read_progress(pod) or Progress(State.UNKNOWN, "")
    found = _what_holds(pod, earlier, roster, snapshot.problem, now)
    if found is None:
        return Delete(pod, is_empty=True)
    alive = roster.alive.get(name_of(pod), []) if roster else []
    # KubeRay deletes the pods of a suspended cluster, but it cannot see a hidden one.
    if 0 < deadline <= now or is_suspended(snapshot.cluster):
        work = _activity(alive, with_tasks=True) if alive else found.detail
        return Delete(pod, is_empty=False, work=work)
    to_drain = [node.id for node in alive if not node.is_draining or found.told != deadline]
    told = deadline if to_drain else found.told
    return Keep(
        pod,
        hide,
        replace(found, deadline=deadline, told=told, since=since, work=_longest(alive)),
        to_drain,
    )


def _what_holds(
    pod: Obj, earlier: Progress, roster: Roster | None, problem: str, now: float
) -> Progress | None:
    """None if nothing runs on the pod."""
    if text(pod, "status", "phase") in ("Succeeded", "Failed") or not text(pod, "spec", "nodeName"):
        return None

    def unknown(why: str) -> Progress:
        return replace(earlier, state=State.UNKNOWN, detail=why, absent_since=0)

    if roster is None:
        return unknown(problem)
    ray = ray_container(mapping(pod, "spec")).get("name")
    statuses = entries(pod, "status", "containerStatuses")
    status = next((each for each in statuses if each.get("name") == ray), {})
    restarts = integer(status, "restartCount")
    if alive := roster.alive.get(name_of(pod)):
        ids = sorted(node.id for node in alive)[:10]
        return Progress(State.DRAINING, _activity(alive), 0, ids, restarts, earlier.told)
    is_same_run = restarts == earlier.restarts
    has_drained = is_same_run and earlier.nodes and roster.dead.issuperset(earlier.nodes)
    if has_drained or "running" not in mapping(status, "state"):
        return None
    if "" in roster.alive:
        return unknown("Ray has a node that matches no pod, and it may be this pod's")
    since = earlier.absent_since if is_same_run and earlier.absent_since else now
    if now - since >= JOIN_GRACE:
        return None
    detail = "its container runs, and has no Ray node yet"
    return Progress(State.ABSENT, detail, restarts=restarts, absent_since=since)


def _longest(nodes: list[Node]) -> list[Work]:
    work = (each for node in nodes for each in node.work)
    return sorted(work, key=lambda w: (not w.is_detached, w.started, w.name))[:_MOST_WORK]


def _activity(nodes: list[Node], *, with_tasks: bool = False) -> str:
    """Tasks come and go, and each change of a pod's detail makes an Event."""
    said = [line.rstrip(".") for node in nodes for line in node.activity]
    if any(node.owners is Owners.SOME for node in nodes):
        said.append("objects or actors that its workers own")
    if with_tasks and (tasks := [task for node in nodes for task in node.tasks]):
        said.insert(0, f"tasks {listing(tasks, 3)}")
    if actors := [actor for node in nodes for actor in node.actors]:
        said.insert(0, f"actors {listing(actors, 3)}")
    return "; ".join(dict.fromkeys(said))[:_LONGEST_DETAIL] or NO_WORK
