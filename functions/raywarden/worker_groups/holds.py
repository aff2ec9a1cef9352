"""When the hold on a Ray node is placed, and when it is taken off. No I/O.

It is taken off when, at two looks, Ray lists nothing else on the node, stored or spilled objects
included, and no worker there owns an object or an actor elsewhere, as one does whose task has
returned a reference. The hosts of a slice are let go together. A hold is taken off even if its pod
is deleted.
"""

from msgspec import Struct
from msgspec.structs import replace

from raywarden.platform.kube.objects import Obj, label_of, name_of
from raywarden.ray.cluster_state import Node, Owners, hold_key
from raywarden.worker_groups.baseline import Hold
from raywarden.worker_groups.pod_step import Roster
from raywarden.worker_groups.snapshot import Snapshot

# A result is pinned a moment after its task has ended, and the GCS hears of that later still.
QUIET_FOR = 2
# A NetworkPolicy may let the guard reach the head alone, and the drain must end all the same.
RAYLET_GRACE = 120
# The GCS shows a hold or a drain about a second late.
_SHOWS_WITHIN = 10
# KubeRay's name for a slice, and that of GKE's TPU webhook.
_SLICE_LABELS = ("ray.io/worker-group-replica-name", "replicaIndex")


class Holds(Struct, frozen=True):
    """By `hold_key`. `unasked` are pods that are let go though their raylet has not answered."""

    kept: dict[str, Hold]
    to_release: list[str] = []
    unasked: list[str] = []


def tend_holds(snapshot: Snapshot, roster: Roster | None, to_drain: set[str], now: float) -> Holds:
    """A hold is recorded before it is placed, and forgotten only once it has been removed."""
    earlier = snapshot.baseline.holds if snapshot.baseline else {}
    if roster is None:
        return Holds(earlier)
    kept: dict[str, Hold] = {}
    slices: dict[str, list[tuple[str, Node]]] = {}
    slice_of = {name_of(pod): _slice(pod) for pod in snapshot.pods or []}
    for pod, nodes in roster.alive.items():
        for node in nodes:
            key, is_wanted = hold_key(node.id), node.id in to_drain and not node.is_draining
            hold = earlier.get(key)
            if is_wanted and snapshot.has_had_a_job:
                kept[key] = hold if hold and not hold.has_been_quiet else Hold(now)
            elif node.is_held:
                kept[key] = _watched(hold or Hold(now), node, now)
                slices.setdefault(slice_of.get(pod) or key, []).append((pod, node))
            elif hold and (node.is_draining or now - hold.since < _SHOWS_WITHIN):
                kept[key] = hold
    # A host that is not yet held and draining is as busy as any.
    waiting = {
        slice_of.get(pod)
        for pod, nodes in roster.alive.items()
        if any(node.id in to_drain and not node.is_draining for node in nodes)
    }
    holds = Holds(kept, sorted(earlier.keys() - kept.keys()))
    for name, hosts in slices.items():
        if name not in waiting and all(_is_ripe(kept[hold_key(n.id)], n, now) for _, n in hosts):
            for pod, node in hosts:
                key = hold_key(node.id)
                holds.to_release.append(key)
                kept[key] = replace(kept[key], is_released=True)
                if node.owners is Owners.NO_ANSWER:
                    holds.unasked.append(pod)
    return holds


def _slice(pod: Obj) -> str:
    """The hosts of a slice work as one, so none of them is let go before the others."""
    return next(filter(None, (label_of(pod, each) for each in _SLICE_LABELS)), "")


def _watched(hold: Hold, node: Node, now: float) -> Hold:
    if hold.is_released or (node.is_quiet and node.owners is Owners.NOT_ASKED):
        return hold
    is_quiet = node.is_quiet and node.owners is not Owners.SOME
    return replace(hold, quiet_since=(hold.quiet_since or now) if is_quiet else 0)


def _is_ripe(hold: Hold, node: Node, now: float) -> bool:
    wait = {Owners.NONE: QUIET_FOR, Owners.NO_ANSWER: RAYLET_GRACE}.get(node.owners)
    return hold.is_released or bool(wait and hold.quiet_since and now - hold.quiet_since >= wait)
