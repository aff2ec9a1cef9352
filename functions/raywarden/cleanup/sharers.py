"""Gathering everyone who may need a claim's state."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from raywarden.cleanup.claim import Claim, claim_name, storage_selector
from raywarden.cleanup.derive import draft_claim
from raywarden.cleanup.kuberay_job import kuberay_risk
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, connect
from raywarden.cleanup.sharing import Server, Sharer, compare_servers, need_of
from raywarden.cleanup.users import find_users
from raywarden.cleanup.visit import Visit, save
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.kube import CLAIMS, Gone
from raywarden.platform.names import Function, Reason
from raywarden.platform.objects import Obj, name_of, reference, uid_of
from raywarden.platform.settings import RouteChoice


@dataclass
class Peers:
    """The other clusters' claims on a storage namespace, unless on a server known to differ."""

    stored: list[Claim] = field(default_factory=list)
    drafts: list[Claim] = field(default_factory=list)


def claimed_peers(context: Context, claim: Claim) -> list[Claim]:
    """No older than `claim`, so of two claims written at once, at least one sees the other."""
    selector = storage_selector(claim.state.storage_namespace)
    namespace = context.settings.namespace
    found = context.kube.cached_after(CLAIMS, claim.body, labels=selector, namespace=namespace)
    return [peer for peer in map(Claim, found) if _may_share(claim, peer)]


def gather_peers(visit: Visit, claim: Claim, *, consistent: bool) -> Peers:
    """Saves `claim`, between the two lists.

    A cluster gets its claim before its label. One that is labelled by the time of the first list
    therefore has a claim older than our write, which the second list cannot miss.
    """
    context = visit.context
    users = find_users(context, claim, visit.cluster_of(claim), consistent=consistent)
    save(context, claim)
    peers = Peers(stored=claimed_peers(context, claim))
    known = {peer.name for peer in peers.stored}
    for user in users:
        if (
            uid_of(user.cluster) == claim.cluster_uid
            or claim_name(user.cluster, user.state) in known
        ):
            continue
        draft = draft_claim(context, user.cluster, user.state)
        if _may_share(claim, draft):
            draft.record_heads(user.heads)
            known.add(draft.name)
            peers.drafts.append(draft)
    return peers


def _may_share(claim: Claim, peer: Claim) -> bool:
    is_other = peer.cluster_uid != claim.cluster_uid
    return is_other and compare_servers(claim, peer) is not Server.DIFFERENT


def sharers(visit: Visit, claim: Claim, peers: Peers, *, may_dial: bool) -> Iterator[Sharer]:
    """Lazily, since each one costs a visit of its own."""
    context = visit.context
    for peer in peers.stored + peers.drafts:
        is_claimed = peer in peers.stored
        theirs = Visit(context, peer.namespace, peer.cluster_name)
        theirs.claims.append(peer)
        theirs.record_annotations(peer)
        cluster, policy = theirs.cluster_of(peer), peer.policy(context.settings)
        need = need_of(peer, cluster, policy, has_head=False) or need_of(
            peer, cluster, policy, has_head=bool(theirs.heads_of(peer))
        )
        if need is None:
            continue
        server = compare_servers(claim, peer)
        if server is Server.UNKNOWN and may_dial and is_claimed:
            server = _compare_identities(visit, claim, theirs, peer)
        if server is not Server.DIFFERENT:
            yield Sharer(peer, need, server, is_claimed)


def _compare_identities(visit: Visit, claim: Claim, theirs: Visit, peer: Claim) -> Server:
    defaults = visit.context.settings
    if RouteChoice.JOB in (claim.policy(defaults).route, peer.policy(defaults).route):
        return Server.UNKNOWN
    with suppress(*DIRECT_FAILURES), connect(visit, claim) as one, connect(theirs, peer) as other:
        # Both connections are open, so a restart between the two answers cannot go unnoticed.
        first, second = one.identity(), other.identity()
        if first and first == second:
            return Server.SAME
        if first and second and first.isdisjoint(second):
            return Server.DIFFERENT
    return Server.UNKNOWN


def wake(context: Context, peer: Claim, **status: object) -> None:
    """Makes another cluster's claim due, because its situation has changed."""

    def make_due() -> None:
        if body := context.kube.get(CLAIMS, context.settings.namespace, peer.name):
            current = Claim(body)
            current.set_status(**status)
            current.come_back_at(time.time())
            with suppress(Gone):
                save(context, current)

    until_fresh(make_due)
    context.revisit(Function.FINALIZER_CLEANUP, peer.namespace, peer.cluster_name)


def warn_of_sharing(context: Context, cluster: Obj, claim: Claim, other: Claim) -> None:
    """Tells `cluster`, whose claim is `claim`, that `other` names the same state."""
    # A tenant is not told what runs in other namespaces.
    is_neighbour = other.namespace == claim.namespace
    whose = f"RayCluster {other.cluster_name}" if is_neighbour else "a cluster in another namespace"
    message = (
        f"{name_of(cluster)} shares {claim.describe_state()} with {whose}, and may come up with "
        "its apps and actors. The keys stay until the last of them is gone."
    )
    risk = kuberay_risk(cluster, context.settings)
    key = f"{claim.name}{bool(risk)}"
    context.recorder.record(reference(cluster), Reason.SHARED, message + risk, key=key)
