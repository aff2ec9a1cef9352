"""Reading who else uses a claim's state."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice

from msgspec.structs import replace

from raywarden.cleanup.claim import UNFILED, Claim, claim_name, storage_selector
from raywarden.cleanup.claim_parts import Phase
from raywarden.cleanup.fleet import read_users
from raywarden.cleanup.fresh_start import holds
from raywarden.cleanup.lookups import look_up, with_cluster, with_pods
from raywarden.cleanup.manifest import draft_claim
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, connect
from raywarden.cleanup.sharing import (
    Need,
    Server,
    Sharer,
    User,
    compare_identities,
    compare_servers,
    is_recent,
    may_share,
    need_of,
    will_start_again,
)
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import NeedSharers
from raywarden.cleanup.wishes import recorded_annotations
from raywarden.platform.context import Context
from raywarden.platform.kube.api import CLAIMS, Stale
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import created_at, is_deleting, uid_of, version_of
from raywarden.platform.redis.addresses import Address
from raywarden.platform.settings import RouteChoice
from raywarden.ray.fault_tolerance import State, uses_redis
from raywarden.ray.head_settings import Head
from raywarden.ray.lineage import next_cluster_of
from raywarden.ray.pods import list_pods

# For a cluster whose address cannot be read. It may be any server, and is never dialled.
_ANYWHERE = Address("unknown.invalid", 6379)


def read_peers(context: Context, claim: Claim, *, confirms: bool = False) -> tuple[Claim, ...]:
    """No older than `claim`, so of two claims written at once, at least one sees the other.

    `confirms` proves without a write that the claim was read as it now stands, as were the others.
    """
    kube, home = context.kube, context.settings.namespace
    labels = storage_selector(claim.storage_namespace)
    # First, or one that gets its labels back in between would be in neither list.
    bodies = kube.cached_after(CLAIMS, claim.stored, labels=UNFILED, namespace=home)
    if confirms:
        bodies += kube.scan(CLAIMS, home, labels=labels)
    else:
        bodies += kube.cached_after(CLAIMS, claim.stored, labels=labels, namespace=home)
    found = {each.name: each for each in map(Claim.read, bodies)}
    own = found.get(claim.name)
    if confirms and not (own and version_of(own.stored) == version_of(claim.stored)):
        raise Stale(409, "the claim has changed since it was read")
    alike = (each for each in found.values() if each.storage_namespace == claim.storage_namespace)
    return tuple(peer for peer in alike if may_share(claim, peer))


def with_peers(context: Context, snapshot: Snapshot, claim: Claim) -> Snapshot:
    """Times cannot tell which came first within a second: this cluster, or a peer's deletion."""
    peers, living = read_peers(context, claim), []
    is_new = snapshot.is_live and time.time() < created_at(snapshot.cluster_of(claim)) + 2
    neighbours = (peer for peer in peers if peer.namespace_uid == claim.namespace_uid)
    for peer in islice(neighbours, 8) if is_new and not claim.has_started else ():
        theirs = with_cluster(
            context, Snapshot(context.settings, snapshot.namespace, peer.cluster.name)
        )
        has_owner = not peer.owner or (theirs.owner and not is_deleting(theirs.owner))
        living += (
            [peer.cluster.uid] if theirs.is_live and theirs.cluster_of(peer) and has_owner else []
        )
    return snapshot.learn(claim, peers=peers, living=tuple(living))


def has_namesakes(context: Context, snapshot: Snapshot, storage: str) -> bool:
    draft = Claim.draft(snapshot.cluster or {}, State(_ANYWHERE, storage), time.time())
    return bool(read_users(context, snapshot, draft) or read_peers(context, draft))


def with_sharers(context: Context, snapshot: Snapshot, step: NeedSharers) -> Snapshot:
    claim = step.claim
    peers = read_peers(context, claim, confirms=step.confirms)
    if step.confirms:
        snapshot = snapshot.with_claim(claim).learn(claim, is_confirmed=True)
    facts, sharers = snapshot.facts(claim), []
    is_leaving = claim.phase in (Phase.CLEANING, Phase.OWED)
    is_pinned = is_leaving and _owner_pins(context, snapshot, claim)
    for other in (*peers, *_unclaimed(context, claim, facts.users or (), peers)):
        # The owner's next cluster may answer for its state. Anybody else would one day purge it.
        if is_pinned and other.owner != claim.owner:
            continue
        if sharer := _sharer(context, snapshot, claim, other, may_dial=step.may_dial):
            sharers.append(sharer)
            # Each costs several reads, and a claim that is leaving needs only one heir.
            if sharer.can_inherit and is_leaving:
                break
    if is_pinned and not any(each.can_inherit and each.need is Need.LIVE for each in sharers):
        sharers = [Sharer(claim, None, Need.OWNER, Server.UNKNOWN)]
    if facts.is_watched:
        # `retain` may have been set while the keys were scanned or watched.
        latest = with_cluster(context, snapshot)
        is_as_it_was = bool(latest.cluster_of(claim)) == bool(snapshot.cluster_of(claim))
        snapshot = latest.with_all_recorded() if is_as_it_was else snapshot
    return snapshot.learn(claim, peers=peers, sharers=tuple(sharers))


def _unclaimed(
    context: Context, claim: Claim, users: Iterable[User], peers: tuple[Claim, ...]
) -> Iterator[Claim]:
    """A draft for each user that no peer stands for."""
    seen, claimed = {peer.name for peer in peers}, {peer.cluster.uid for peer in peers}
    for user in users:
        state = user.state or State(_ANYWHERE, claim.storage_namespace)
        uid, name = uid_of(user.cluster), claim_name(user.cluster, state)
        if uid != claim.cluster.uid and name not in seen and (user.state or uid not in claimed):
            seen.add(name)
            draft = draft_claim(context, user.cluster, state).with_heads(user.heads)
            if may_share(claim, draft):
                yield replace(draft, annotations=recorded_annotations(user.cluster))


def _owner_pins(context: Context, snapshot: Snapshot, claim: Claim) -> bool:
    """Whether the next cluster of the claim's owner would start on this state."""
    owner = snapshot.owner_for(claim)
    if not (owner and will_start_again(owner) and uses_redis(cluster := next_cluster_of(owner))):
        return False
    try:
        storage = Head(cluster, context.lookup(snapshot.namespace)).storage()
    except Unreadable:
        return claim.is_pinned
    return storage == claim.storage_namespace


def _sharer(
    context: Context, ours: Snapshot, claim: Claim, other: Claim, *, may_dial: bool
) -> Sharer | None:
    now = time.time()
    theirs = look_up(context, other.cluster.namespace, other.cluster.name)
    if not other.stored:
        # It may have been claimed since, and even have left.
        other = next((each for each in theirs.claims if each.name == other.name), other)
    elif not other.is_filed:
        theirs = with_cluster(context, theirs.with_claim(other))
    theirs = theirs.with_claim(other)
    other, cluster = theirs.recorded(other), theirs.cluster_of(other)
    need = need_of(other, cluster, context.settings, now)
    if not need and _owner_pins(context, theirs, other):
        need = Need.OWNER
    if not need and with_pods(context, theirs).heads_of(other):
        need = Need.HEAD
    if need is Need.LIVE and holds(claim, cluster, other, now):
        # Only a consistent list shows that the hold has really kept the head out.
        pods = list_pods(context, theirs.namespace, theirs.name, None)
        need = need if replace(theirs, pods=tuple(pods)).heads_of(other) else None
    server = compare_servers(claim, other)
    if need and server is Server.UNKNOWN:
        server = _identify(context, [(ours, claim), (theirs, other)], may_dial=may_dial)
    if not need or server is Server.DIFFERENT:
        return None
    return Sharer(
        other, cluster, need, server, only_lists=other.unswitched and not claim.unswitched
    )


def _identify(context: Context, pair: list[tuple[Snapshot, Claim]], *, may_dial: bool) -> Server:
    """Each server is asked if it can be, and is otherwise known by its claim."""
    with ExitStack() as stack:
        servers = {}
        for snapshot, claim in pair if may_dial and pair[1][1].stored else ():
            if claim.policy(context.settings).route is RouteChoice.AUTO:
                with suppress(*DIRECT_FAILURES):
                    servers[claim.name] = stack.enter_context(connect(context, snapshot, claim))
        # Both connections are open, so a restart between the two answers cannot go unnoticed.
        with suppress(*DIRECT_FAILURES):
            seen = [servers[c.name].identity() if c.name in servers else c.server for _, c in pair]
            found = compare_identities(*seen, are_simultaneous=len(servers) == len(pair))
            is_old = not all(is_recent(each, pair[0][1], time.time()) for each in seen)
            return Server.UNCONFIRMED if found is Server.DIFFERENT and is_old else found
    return Server.UNKNOWN
