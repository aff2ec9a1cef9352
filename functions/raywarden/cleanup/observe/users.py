"""Reading who else uses a claim's state."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice

from msgspec.structs import replace

from raywarden.cleanup.decide.record import recorded, with_all_recorded
from raywarden.cleanup.decide.sharing import (
    Rival,
    Sightings,
    may_share,
    sharers_of,
    will_start_again,
)
from raywarden.cleanup.model import Claim, Snapshot
from raywarden.cleanup.model.claim import claim_name
from raywarden.cleanup.model.claim_body import UNFILED, is_filed, storage_selector
from raywarden.cleanup.model.history import with_heads
from raywarden.cleanup.model.sharers import User
from raywarden.cleanup.model.steps import NeedSharers
from raywarden.cleanup.model.wishes import recorded_annotations
from raywarden.cleanup.observe.credentials import sign_in
from raywarden.cleanup.observe.fleet import read_users
from raywarden.cleanup.observe.lookups import look_up, with_cluster, with_pods
from raywarden.cleanup.observe.manifest import draft_claim
from raywarden.cleanup.routes.direct import DIRECT_FAILURES
from raywarden.platform.context import Context
from raywarden.platform.kube.api import CLAIMS, KubeError, Stale, field_is
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    created_at,
    is_deleting,
    is_owned_by,
    uid_of,
    version_of,
)
from raywarden.platform.redis.addresses import Address
from raywarden.platform.settings import RouteChoice
from raywarden.ray.fault_tolerance import State, uses_redis
from raywarden.ray.head_settings import Head
from raywarden.ray.lineage import next_cluster_of
from raywarden.ray.pods import list_pods

# For a cluster whose address cannot be read. It may be any server, and is never dialled.
_ANYWHERE = Address("unknown.invalid", 6379)
_STORAGE_FIELD = "spec.storageNamespace"


def read_peers(context: Context, claim: Claim, *, confirms: bool = False) -> tuple[Claim, ...]:
    """No older than `claim`, so of two claims written at once, at least one sees the other.

    `confirms` proves without a write that the claim was read as it now stands, as were the others.
    """
    spec = claim.spec
    bodies = _on_storage(context, claim, is_consistent=confirms)
    found = {each.name: each for each in map(Claim.read, bodies)}
    own = found.get(claim.name)
    if confirms and not (own and version_of(own.stored) == version_of(claim.stored)):
        raise Stale(409, "the claim has changed since it was read")
    alike = (
        each for each in found.values() if each.spec.storage_namespace == spec.storage_namespace
    )
    return tuple(peer for peer in alike if may_share(claim, peer))


def _on_storage(context: Context, claim: Claim, *, is_consistent: bool) -> list[Obj]:
    kube, home, storage = context.kube, context.settings.namespace, claim.spec.storage_namespace

    def select(labels: str = "", fields: str = "") -> list[Obj]:
        if is_consistent and labels != UNFILED:
            return list(kube.scan(CLAIMS, home, labels=labels, fields=fields))
        return kube.cached_after(CLAIMS, claim.stored, labels=labels, fields=fields, namespace=home)

    if not context.unselectable.get(_STORAGE_FIELD):
        try:
            return select(fields=field_is(_STORAGE_FIELD, storage))
        except KubeError as error:
            if error.status != 400:
                raise
            context.unselectable.put(_STORAGE_FIELD, True)
    # On Kubernetes 1.30. In this order, or one that gets its labels back would be in neither list.
    return select(UNFILED) + select(storage_selector(storage))


def with_peers(context: Context, snapshot: Snapshot, claim: Claim) -> Snapshot:
    """Times cannot tell which came first within a second: this cluster, or a peer's deletion."""
    peers, living = read_peers(context, claim), []
    is_new = snapshot.is_live and time.time() < created_at(snapshot.cluster_of(claim)) + 2
    neighbours = (peer for peer in peers if peer.spec.namespace_uid == claim.spec.namespace_uid)
    for peer in islice(neighbours, 8) if is_new and not claim.has_started else ():
        theirs = with_cluster(
            context, Snapshot(context.settings, snapshot.namespace, peer.spec.cluster.name)
        )
        has_owner = not peer.spec.owner or (theirs.owner and not is_deleting(theirs.owner))
        living += (
            [peer.spec.cluster.uid]
            if theirs.is_live and theirs.cluster_of(peer) and has_owner
            else []
        )
    return snapshot.learn(claim, peers=peers, living=tuple(living))


def has_namesakes(context: Context, snapshot: Snapshot, storage: str) -> bool:
    draft = Claim.draft(snapshot.cluster or {}, State(_ANYWHERE, storage), time.time())
    return bool(read_users(context, snapshot, draft) or read_peers(context, draft))


def with_sharers(context: Context, snapshot: Snapshot, step: NeedSharers) -> Snapshot:
    claim = step.claim
    peers = read_peers(context, claim, confirms=step.confirms and not context.kube.dry_run)
    if step.confirms:
        snapshot = snapshot.with_claim(claim).learn(claim, is_confirmed=True)
    snapshot = _with_owners_pin(context, snapshot, claim)
    facts = snapshot.facts(claim)
    others = (*peers, *_unclaimed(context, claim, facts.users or (), peers))
    read = partial(_rival, context, snapshot, step)
    sharers = sharers_of(snapshot, claim, others, read, time.time())
    if facts.is_watched:
        # `retain` may have been set while the keys were scanned or watched.
        latest = with_cluster(context, snapshot)
        if not (latest.cluster_of(claim) and snapshot.cluster_of(claim)):
            # A namesake stays as it was read, with its pods and its settings.
            latest = replace(snapshot, later_owners=latest.later_owners)
        snapshot = with_all_recorded(latest)
    return snapshot.learn(claim, peers=peers, sharers=sharers)


def _unclaimed(
    context: Context, claim: Claim, users: Iterable[User], peers: tuple[Claim, ...]
) -> Iterator[Claim]:
    """A draft for each user that no peer stands for."""
    spec = claim.spec
    seen, claimed = {peer.name for peer in peers}, {peer.spec.cluster.uid for peer in peers}
    for user in users:
        state = user.state or State(_ANYWHERE, spec.storage_namespace)
        uid, name = uid_of(user.cluster), claim_name(user.cluster, state)
        if uid != spec.cluster.uid and name not in seen and (user.state or uid not in claimed):
            seen.add(name)
            draft = with_heads(draft_claim(context, user.cluster, state), user.heads)
            owner = spec.owner if spec.owner and is_owned_by(user.cluster, spec.owner.uid) else None
            if may_share(claim, draft):
                yield draft.having(annotations=recorded_annotations(user.cluster), owner=owner)


def _with_owners_pin(context: Context, snapshot: Snapshot, claim: Claim) -> Snapshot:
    owner = None if snapshot.is_live and snapshot.cluster_of(claim) else snapshot.owner_for(claim)
    if not (owner and will_start_again(owner) and uses_redis(cluster := next_cluster_of(owner))):
        return snapshot.learn(claim, is_pinned_by_owner=False)
    is_pinned = claim.is_pinned
    with suppress(Unreadable):
        storage = Head(cluster, context.lookup(snapshot.namespace)).storage()
        is_pinned = storage == claim.spec.storage_namespace
    return snapshot.learn(claim, is_pinned_by_owner=is_pinned)


def _rival(context: Context, ours: Snapshot, step: NeedSharers, other: Claim) -> Rival:
    theirs = look_up(context, other.spec.cluster.namespace, other.spec.cluster.name)
    if not other.stored:
        # It may have been claimed since, and even have left.
        other = next((each for each in theirs.claims if each.name == other.name), other)
    elif not is_filed(other):
        theirs = with_cluster(context, theirs.with_claim(other))
    theirs = theirs.with_claim(other)
    other = recorded(theirs, other)
    if not (theirs.is_live and theirs.cluster_of(other)):
        theirs = with_pods(context, _with_owners_pin(context, theirs, other))
    elif step.claim.status.holds_heads_until:
        # Only a consistent list shows that the hold has really kept the head out.
        theirs = replace(
            theirs, pods=tuple(list_pods(context, theirs.namespace, theirs.name, None))
        )
    to_ask = [(ours, step.claim), (theirs, other)] if step.may_dial and other.stored else []
    return Rival(theirs, other, partial(_sight, context, (step.claim, other), to_ask))


def _sight(
    context: Context, pair: tuple[Claim, Claim], to_ask: list[tuple[Snapshot, Claim]]
) -> Sightings:
    """Each server is asked if it can be, and is otherwise known by its claim."""
    with ExitStack() as stack:
        servers = {}
        for snapshot, claim in to_ask:
            if claim.policy(context.settings).route is RouteChoice.AUTO:
                with suppress(*DIRECT_FAILURES):
                    servers[claim.name], _ = stack.enter_context(sign_in(context, snapshot, claim))
        # Both connections are open, so a restart between the two answers cannot go unnoticed.
        with suppress(*DIRECT_FAILURES):
            one, other = (
                servers[c.name].identity() if c.name in servers else c.spec.server for c in pair
            )
            return Sightings((one, other), len(servers) == len(pair))
    return Sightings()
