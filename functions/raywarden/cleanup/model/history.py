"""What a claim remembers of the heads and the servers that have had its state."""

import math
from collections.abc import Iterable

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Obstacle, Ref
from raywarden.platform.kube.objects import Obj, name_of, text, uid_of
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.times import format_time, parse_time
from raywarden.ray.ownership import KnownHead, OwnHeads, any_head_of

_MOST_KNOWN_HEADS = 64
_MOST_COPIES = 8


def with_heads(claim: Claim, heads: list[Obj]) -> Claim:
    refs = [Ref(name_of(pod), uid_of(pod)) for pod in sorted(heads, key=name_of)]
    seen = (KnownHead(name_of(pod), text(pod, "status", "podIP")) for pod in heads[:16])
    ended = "" if heads else claim.spec.heads_ended_at
    awaits = claim.status.awaits_its_head and not heads
    return knowing(claim, seen).having(
        head_pods=tuple(refs[:16]), heads_ended_at=ended, awaits_its_head=awaits
    )


def knowing(claim: Claim, heads: Iterable[KnownHead]) -> Claim:
    every = dict.fromkeys((*claim.spec.known_heads, *heads))
    placed = {head.name for head in every if head.ip}
    known = tuple(head for head in every if head.ip or head.name not in placed)
    return claim.having(known_heads=known[-_MOST_KNOWN_HEADS:])


def noting_heads_ended(claim: Claim, now: float) -> Claim:
    is_news = not (claim.spec.head_pods or claim.spec.heads_ended_at)
    return claim.having(heads_ended_at=format_time(now, precise=True)) if is_news else claim


def own_heads(claim: Claim, peers: Iterable[Claim] = ()) -> OwnHeads:
    """With those of the other claims on the state."""
    claims = (*peers, claim)
    heads = (h for c in claims for h in (any_head_of(c.spec.cluster.name), *c.spec.known_heads))
    ends = (parse_time(claim.spec.heads_ended_at) or math.inf for claim in claims)
    began = min(parse_time(claim.spec.heads_began_at) or 0 for claim in claims)
    has_met_one = claim.status.obstacle in (Obstacle.WRITER, Obstacle.TAKEN_OVER)
    return OwnHeads(
        tuple(dict.fromkeys(heads)), max(ends), claim.spec.contested or has_met_one, began
    )


def seen_on(claim: Claim, server: ServerIdentity) -> Claim:
    """With the server that has the keys now. One that was up beside it may have a copy."""
    left = (
        (claim.spec.server,) if claim.spec.server and claim.spec.server.is_another(server) else ()
    )
    copies = tuple(each for each in (*claim.spec.left_on, *left) if not each.is_same(server))
    selector = claim.spec.service.selector if claim.spec.service else ""
    return claim.having(server=server, seen_behind=selector, left_on=copies[-_MOST_COPIES:])


def to_be_looked_at(claim: Claim, now: float) -> Claim:
    return claim.having(kept_at=format_time(now, precise=True), probed="")


def bequest(claim: Claim, heir: Claim, now: float) -> Claim:
    """`heir`, with what it must know to answer for this claim's state."""
    news = knowing(claim, [any_head_of(claim.spec.cluster.name)])
    return told_of(heir, to_be_looked_at(news, now))


def with_earlier_owners(claim: Claim, owners: Iterable[Ref | None]) -> Claim:
    others = (each for each in owners if each and each != claim.spec.owner)
    return claim.having(earlier_owners=tuple(dict.fromkeys(others))[-_MOST_COPIES:])


def told_of(claim: Claim, news: Claim) -> Claim:
    """With what another cluster's cleanup has learnt about the state."""
    ours, theirs = claim.spec, news.spec
    servers = [each for each in (ours.server, theirs.server) if each]
    latest = max(servers, key=lambda each: each.seen_at, default=None)
    left = (each for each in servers if latest and each.is_another(latest))
    if news.name == claim.name:
        claim = with_earlier_owners(claim, (*ours.earlier_owners, *theirs.earlier_owners))
    return knowing(claim, theirs.known_heads).having(
        awaits_its_head=claim.status.awaits_its_head
        or bool(theirs.known_heads and not claim.has_started),
        heads_began_at=min(ours.heads_began_at, theirs.heads_began_at),
        heads_ended_at=ours.heads_ended_at and max(ours.heads_ended_at, theirs.heads_ended_at),
        contested=ours.contested or theirs.contested,
        key_ttl=claim.status.key_ttl or news.status.key_ttl,
        server=latest,
        has_nodes=ours.has_nodes or theirs.has_nodes,
        left_on=tuple(dict.fromkeys((*ours.left_on, *theirs.left_on, *left)))[-_MOST_COPIES:],
        kept_at=max(claim.status.kept_at, news.status.kept_at),
        probed="" if news.status.kept_at > claim.status.kept_at else claim.status.probed,
    )
