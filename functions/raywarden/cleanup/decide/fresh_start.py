"""`next-start: fresh`: no new head starts on a deleted cluster's state until it is purged.

Admission policies do the holding. They read the marks on a cluster and on its owner, which are in
place before any deletion, and then the claim, which outlives both.

A cluster that came after the deletion and has had no head is no sharer while the hold lasts. A
consistent list of its pods shows that, so a missing policy costs the fresh start and never the
state. The same goes for a deletion too recent for the API server's cache of the parameters.
"""

from collections.abc import Iterable

from raywarden.cleanup.messages import notices
from raywarden.cleanup.model import Claim, Obstacle, Phase, Report, Sharing
from raywarden.platform import names
from raywarden.platform.kube.objects import Obj, created_at, mapping
from raywarden.platform.settings import Mode, NextStart, Settings
from raywarden.platform.times import format_time, parse_time

# Under `strict` the hold is renewed, so that it still ends if raywarden does.
_LEASE, _RENEW_WHEN_LEFT = 300, 120
_LABELS = (names.PINNED_LABEL,)
_ANNOTATIONS = (names.STORAGES_ANNOTATION, names.HOLD_ANNOTATION, names.WAITS_ANNOTATION)


def is_fresh(claim: Claim, settings: Settings) -> bool:
    policy = claim.policy(settings)
    is_purged = policy.mode is not Mode.RETAIN and claim.status.phase is not Phase.RETAINED
    is_purged = is_purged and not claim.spec.unswitched
    return claim.is_pinned and is_purged and policy.next_start is NextStart.FRESH


def _is_handed_on(claim: Claim) -> bool:
    """Whether its owner lives, and keeps the state for the cluster that it will make next."""
    spec = claim.spec
    is_keeper = spec.owner and (spec.owner.kind == "RayService" or spec.kept_for_owner)
    return bool(is_keeper) and not (spec.owner_deleted_at or spec.owner_gone)


def marks(obj: Obj | None, claims: Iterable[Claim], settings: Settings) -> Obj:
    """The change of metadata that a cluster or an owner with these claims needs, if any."""
    is_cluster = (obj or {}).get("kind") == "RayCluster"
    # State that another running cluster needs is not purged, and its head must be free to restart.
    unshared = (Sharing.NONE,) if is_cluster else (Sharing.NONE, Sharing.SIBLING)
    every = list(claims)
    pinned = [claim for claim in every if claim.is_pinned and claim.status.shared_with in unshared]
    ending = (claim for claim in pinned if not (is_cluster and _is_handed_on(claim)))
    timeouts = [claim.policy(settings).timeout for claim in ending if is_fresh(claim, settings)]
    storages = sorted({claim.spec.storage_namespace for claim in pinned})
    wanted = {
        names.PINNED_LABEL: "true" if pinned else None,
        # The one character that no storage namespace holds.
        names.STORAGES_ANNOTATION: "@".join(storages) if pinned else None,
        names.HOLD_ANNOTATION: str(max(timeouts)) if timeouts else None,
        # Taking it off has KubeRay try the head again at once, whatever its backoff.
        names.WAITS_ANNOTATION: next(
            (c.status.waits_for for c in every if c.status.waits_for and is_cluster), None
        ),
    }
    changes = {
        kind: {
            key: wanted[key]
            for key in keys
            if mapping(obj, "metadata", kind).get(key) != wanted[key]
        }
        for kind, keys in (("labels", _LABELS), ("annotations", _ANNOTATIONS))
    }
    return {kind: changed for kind, changed in changes.items() if changed}


def with_hold(claim: Claim, settings: Settings, now: float) -> Claim:
    """With the time until which it holds heads, or without one."""
    if claim.status.settled:
        return claim
    last = claim.spec.owner_deleted_at if claim.spec.kept_for_owner else claim.spec.deleted_at
    policy, began = claim.policy(settings), parse_time(last or claim.spec.owner_deleted_at)
    is_alone = claim.status.shared_with == Sharing.NONE or (
        claim.status.shared_with == Sharing.SIBLING and bool(claim.spec.owner_deleted_at)
    )
    # A Redis that was uninstalled with its cluster may be installed again with the next.
    is_blocked = claim.status.obstacle not in ("", Obstacle.SERVICE_GONE)
    is_hopeless = claim.is_restored or is_blocked or _is_handed_on(claim)
    until = (
        began + policy.timeout
        if began and is_alone and is_fresh(claim, settings) and not is_hopeless
        else 0
    )
    if until and policy.mode is Mode.STRICT and claim.is_awaited:
        earlier = max(until, parse_time(claim.status.holds_heads_until) or 0)
        until = earlier if earlier - now > _RENEW_WHEN_LEFT else now + _LEASE
    return claim.having(holds_heads_until=format_time(until) if until > now else "")


def follows(departed: Claim, cluster: Obj | None, claim: Claim) -> bool:
    """Whether `cluster`, whose claim is `claim`, came once the other's deletion had begun."""
    began = parse_time(
        min(filter(None, (departed.spec.deleted_at, departed.spec.owner_deleted_at)), default="")
    )
    is_neighbour = claim.spec.namespace_uid == departed.spec.namespace_uid
    # Both times are cut to the second.
    is_later = began is not None and created_at(cluster) >= began
    return is_neighbour and is_later and departed.spec.cluster.uid not in claim.status.came_before


def holds(departed: Claim, cluster: Obj | None, claim: Claim, now: float) -> bool:
    """Whether that cluster waits for the purge. It has then never used the state."""
    lasts = (parse_time(departed.status.holds_heads_until) or 0) > now
    return lasts and not claim.has_started and follows(departed, cluster, claim)


def sharing(claim: Claim, peers: Iterable[Claim]) -> Sharing:
    """A hold reaches only its own namespace, so only the clusters there matter."""
    owners = {
        peer.spec.owner
        for peer in peers
        if peer.spec.namespace_uid == claim.spec.namespace_uid
        and peer.status.phase is Phase.ACTIVE
        and peer.has_started
        and not (peer.spec.owner_deleted_at and peer.spec.owner != claim.spec.owner)
    }
    if not owners:
        return Sharing.NONE
    return Sharing.SIBLING if claim.spec.owner and owners == {claim.spec.owner} else Sharing.OTHER


def sharing_notice(settings: Settings, cluster: Obj | None, claim: Claim, other: Claim) -> Report:
    # Times are cut to the second, so one that already ran beside the other may seem to follow it.
    ran_beside = other.status.shared_with == Sharing.OTHER or (
        claim.spec.owner and claim.spec.owner == other.spec.owner
    )
    is_successor = not (ran_beside or other.is_kept) and follows(other, cluster, claim)
    was_held = is_successor and is_fresh(other, settings)
    return notices.shared(cluster, claim, other, is_successor=is_successor, was_held=was_held)
