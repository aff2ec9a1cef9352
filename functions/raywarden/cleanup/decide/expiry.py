"""The steps of key expiry, the opt-in backstop for the day a Kubernetes cluster is lost."""

from raywarden.cleanup.decide.sharing import agreed_key_ttl
from raywarden.cleanup.messages import causes, notices
from raywarden.cleanup.model import Claim, Snapshot, Step, steps
from raywarden.cleanup.model.snapshot import Facts
from raywarden.platform.redis.errors import NotAllowed
from raywarden.platform.settings import Mode, RouteChoice


def renew(snapshot: Snapshot, claim: Claim) -> Step | None:
    """Sets, renews or clears the TTL of a live cluster's keys."""
    facts, policy = snapshot.facts(claim), claim.policy(snapshot.settings)
    if not policy.key_ttl or policy.mode is Mode.RETAIN:
        return clear(snapshot, claim)
    if obstacle := _obstacle(claim, facts, policy.route):
        return snapshot.once(notices.ttl_ignored(snapshot, obstacle)) or clear(snapshot, claim)
    if facts.failure or facts.ttl_error is not None:
        return None
    if facts.eviction_policies is None:
        return steps.NeedEvictionPolicy(claim)
    if facts.users is None:
        return steps.NeedUsers(claim)
    if claim.status.key_ttl != policy.key_ttl:
        # On record before any key has a TTL, so that whoever comes later knows to clear it.
        return steps.Update(claim.having(key_ttl=policy.key_ttl))
    if facts.sharers is None:
        return steps.NeedSharers(claim, may_dial=True)
    return steps.SetTTL(claim, agreed_key_ttl(policy, facts.sharers, snapshot.settings))


def _obstacle(claim: Claim, facts: Facts, route: RouteChoice) -> str:
    if route is RouteChoice.JOB or isinstance(facts.failure, NotAllowed):
        return f"it needs the direct route, but {facts.failure or causes.ROUTE_IS_JOB}"
    for name in sorted(facts.eviction_policies or ()):
        if not name or name.startswith("volatile-"):
            return causes.may_evict(claim, name)
    return ""


def clear(snapshot: Snapshot, claim: Claim) -> Step | None:
    return (
        steps.ClearTTL(claim)
        if claim.status.key_ttl and snapshot.facts(claim).ttl_error is None
        else None
    )


def error(facts: Facts) -> str:
    has_failed = facts.failure and not isinstance(facts.failure, NotAllowed)
    return facts.ttl_error or (f"cannot renew the keys' TTL: {facts.failure}" if has_failed else "")


def concerns(snapshot: Snapshot, claim: Claim) -> bool:
    return bool(claim.status.key_ttl or claim.policy(snapshot.settings).key_ttl)
