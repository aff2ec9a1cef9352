"""Reading who else uses a claim's state."""

import time
from contextlib import ExitStack, suppress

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
    compare_identities,
    compare_servers,
    may_share,
    need_of,
)
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import NeedSharers
from raywarden.platform.context import Context
from raywarden.platform.kube import (
    CLAIMS,
    Stale,
)
from raywarden.platform.objects import (
    name_of,
    uid_of,
    version_of,
)
from raywarden.platform.settings import RouteChoice
from raywarden.ray.pods import list_pods


def read_peers(context: Context, claim: Claim) -> tuple[Claim, ...]:
    """No older than `claim`, so of two claims written at once, at least one sees the other."""
    labels, namespace = storage_selector(claim.storage_namespace), context.settings.namespace
    found = context.kube.cached_after(CLAIMS, claim.stored, labels=labels, namespace=namespace)
    return tuple(peer for peer in map(Claim.read, found) if may_share(claim, peer))


def _confirmed_peers(context: Context, claim: Claim) -> tuple[Claim, ...]:
    """Proves without a write that the claim was read as it now stands, and so were the others."""
    labels = storage_selector(claim.storage_namespace)
    found = list(context.kube.scan(CLAIMS, context.settings.namespace, labels=labels))
    if (claim.name, version_of(claim.stored)) not in [(name_of(c), version_of(c)) for c in found]:
        raise Stale(409, "the claim has changed since it was read")
    return tuple(peer for peer in map(Claim.read, found) if may_share(claim, peer))


def with_sharers(context: Context, snapshot: Snapshot, step: NeedSharers) -> Snapshot:
    claim, may_dial = step.claim, step.may_dial
    if step.confirms:
        peers = _confirmed_peers(context, claim)
        snapshot = snapshot.with_claim(claim).learn(claim, is_confirmed=True)
    else:
        peers = read_peers(context, claim)
    facts, sharers = snapshot.facts(claim), []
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
