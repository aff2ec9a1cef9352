"""Reading who else uses a claim's state."""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from functools import cache, partial

from msgspec.structs import replace

from raywarden.cleanup.claim import Claim, claim_name, storage_selector
from raywarden.cleanup.claim_parts import Phase
from raywarden.cleanup.fresh_start import holds
from raywarden.cleanup.lookups import look_up, with_cluster, with_pods
from raywarden.cleanup.manifest import draft_claim
from raywarden.cleanup.policy import recorded_annotations
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, connect
from raywarden.cleanup.sharing import (
    Need,
    Server,
    Sharer,
    User,
    compare_identities,
    compare_servers,
    may_share,
    need_of,
)
from raywarden.cleanup.snapshot import Snapshot
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.environment import Unreadable
from raywarden.platform.kube import (
    CLAIMS,
    PODS,
    RAY_CLUSTERS,
)
from raywarden.platform.objects import (
    Obj,
    namespace_of,
    uid_of,
    version_of,
)
from raywarden.platform.settings import RouteChoice
from raywarden.ray.fault_tolerance import (
    cluster_behind,
    is_inside_head,
    may_name_redis,
    pins_storage,
    uses_redis,
)
from raywarden.ray.head_settings import Head
from raywarden.ray.pods import list_pods


def read_peers(context: Context, claim: Claim) -> tuple[Claim, ...]:
    """No older than `claim`, so of two claims written at once, at least one sees the other."""
    labels, namespace = storage_selector(claim.storage_namespace), context.settings.namespace
    found = context.kube.cached_after(CLAIMS, claim.stored, labels=labels, namespace=namespace)
    return tuple(peer for peer in map(Claim.read, found) if may_share(claim, peer))


def read_users(context: Context, snapshot: Snapshot, claim: Claim) -> tuple[User, ...]:
    """From every cluster, since no label that a tenant can write may hide one. Cleanups that wait
    at the same time share one list, or deleting a fleet would list the fleet once for each."""
    since = version_of(snapshot.cluster_of(claim) or claim.stored) if claim.is_pinned else None
    found = context.fleet_read.ask((claim.storage_namespace, since), partial(_read_fleet, context))
    return tuple(user for user in found if user.state.storage_namespace == claim.storage_namespace)


def _read_fleet(context: Context, questions: list[tuple[str, str | None]]) -> list[User]:
    """Each question is a storage namespace and, if heads count, the version they must reach."""
    storages = {storage for storage, _ in questions}
    versions = [version for _, version in questions if version is not None]
    # Reading what `envFrom` imports costs requests, and nobody imports another cluster's UID.
    may_use = partial(may_name_redis, by_import=bool(versions))
    clusters: Iterator[tuple[Obj, list[Obj]]] = (
        (each, []) for each in context.kube.scan(RAY_CLUSTERS) if uses_redis(each) or may_use(each)
    )
    users = list(_users_among(context, clusters, storages))
    if versions:
        # A head may have outlived a cluster that raywarden never saw, or an edit of its cluster.
        since = max(versions, key=lambda each: (len(each), each))
        heads = context.kube.cached(PODS, labels=names.HEAD_SELECTOR, since=since)
        behind = ((cluster_behind(each), [each]) for each in heads)
        users += _users_among(context, (each for each in behind if may_use(each[0])), storages)
    return users


def _users_among(
    context: Context, candidates: Iterator[tuple[Obj, list[Obj]]], storages: Collection[str]
) -> Iterator[User]:
    """A cluster whose settings cannot be read counts only through its claims."""
    lookup_in = cache(context.lookup)
    for cluster, heads in candidates:
        if not uses_redis(cluster) or pins_storage(cluster) or uid_of(cluster) in storages:
            head = Head(cluster, lookup_in(namespace_of(cluster)))
            with suppress(Unreadable):
                if head.storage() in storages:
                    state = head.state(context.settings.cluster_domain)
                    if not is_inside_head(cluster, state.address, context.settings):
                        yield User(cluster, state, heads)


def with_sharers(context: Context, snapshot: Snapshot, claim: Claim, *, may_dial: bool) -> Snapshot:
    facts, peers, sharers = snapshot.facts(claim), read_peers(context, claim), []
    others = {peer.name: peer for peer in peers}
    for user in facts.users or ():
        if (
            uid_of(user.cluster) != claim.cluster.uid
            and claim_name(user.cluster, user.state) not in others
        ):
            draft = draft_claim(context, user.cluster, user.state).with_heads(user.heads)
            draft = replace(draft, annotations=recorded_annotations(user.cluster))
            others |= {draft.name: draft} if may_share(claim, draft) else {}
    for other in others.values():
        if sharer := _sharer(context, snapshot, claim, other, may_dial=may_dial):
            sharers.append(sharer)
            # Each costs several reads, and a claim that is leaving needs only one heir.
            if sharer.can_inherit and claim.phase in (Phase.CLEANING, Phase.OWED):
                break
    if facts.is_watched and snapshot.cluster_of(claim):
        # `retain` may have been set while the keys were scanned or watched.
        latest = with_cluster(context, snapshot)
        snapshot = latest.with_all_recorded() if latest.cluster_of(claim) else snapshot
    return snapshot.learn(claim, peers=peers, sharers=tuple(sharers))


def _sharer(
    context: Context, ours: Snapshot, claim: Claim, other: Claim, *, may_dial: bool
) -> Sharer | None:
    theirs = look_up(context, other.cluster.namespace, other.cluster.name)
    if not other.stored:
        # It may have been claimed since, and even have left.
        other = next((each for each in theirs.claims if each.name == other.name), other)
    theirs = theirs.with_claim(other)
    other, cluster = theirs.recorded(other), theirs.cluster_of(other)
    need = need_of(other, cluster, context.settings) or need_of(
        other, cluster, context.settings, has_head=bool(with_pods(context, theirs).heads_of(other))
    )
    if need is Need.LIVE and holds(claim, cluster, other, time.time()):
        # Only a consistent list shows that the hold has really kept the head out.
        pods = list_pods(context, theirs.namespace, theirs.name, None)
        need = need if replace(theirs, pods=tuple(pods)).heads_of(other) else None
    server = compare_servers(claim, other)
    if need and server is Server.UNKNOWN:
        server = _identify(context, [(ours, claim), (theirs, other)], may_dial=may_dial)
    return Sharer(other, cluster, need, server) if need and server is not Server.DIFFERENT else None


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
            one, two = (
                servers[c.name].identity() if c.name in servers else c.server for _, c in pair
            )
            return compare_identities(one, two, are_simultaneous=len(servers) == len(pair))
    return Server.UNKNOWN
