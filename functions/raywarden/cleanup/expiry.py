"""The steps of key expiry, the opt-in backstop for the day a Kubernetes cluster is lost. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import messages, steps
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.routes.allowed import NotAllowed
from raywarden.cleanup.sharing import agreed_key_ttl
from raywarden.cleanup.snapshot import Facts, Snapshot
from raywarden.cleanup.steps import Step
from raywarden.platform.names import Annotation
from raywarden.platform.settings import Mode, RouteChoice


def renew(snapshot: Snapshot, claim: Claim) -> Step | None:
    """Sets, renews or clears the TTL of a live cluster's keys."""
    facts, policy = snapshot.facts(claim), claim.policy(snapshot.settings)
    if not policy.key_ttl or policy.mode is Mode.RETAIN:
        return clear(snapshot, claim)
    if obstacle := _obstacle(claim, facts, policy.route):
        said = messages.invalid(snapshot, f"{Annotation.KEY_TTL} is ignored: {obstacle}.")
        return snapshot.once(said) or clear(snapshot, claim)
    if facts.failure or facts.ttl_error is not None:
        return None
    if facts.eviction_policies is None:
        return steps.NeedEvictionPolicy(claim)
    if facts.users is None:
        return steps.NeedUsers(claim)
    if claim.key_ttl != policy.key_ttl:
        # On record before any key has a TTL, so that whoever comes later knows to clear it.
        return steps.Update(replace(claim, key_ttl=policy.key_ttl))
    if facts.sharers is None:
        return steps.NeedSharers(claim, may_dial=True)
    return steps.SetTTL(claim, agreed_key_ttl(policy, facts.sharers, snapshot.settings))


def _obstacle(claim: Claim, facts: Facts, route: RouteChoice) -> str:
    if route is RouteChoice.JOB or isinstance(facts.failure, NotAllowed):
        return f"it needs the direct route, but {facts.failure or f'{Annotation.ROUTE} is job'}"
    for name in sorted(facts.eviction_policies or ()):
        if not name or name.startswith("volatile-"):
            return (
                f"the maxmemory-policy of Redis at {claim.state.address} is "
                f"{name[:32] or 'hidden from INFO'}, and under a volatile-* policy a TTL would let "
                "Redis evict live keys"
            )
    return ""


def clear(snapshot: Snapshot, claim: Claim) -> Step | None:
    return (
        steps.ClearTTL(claim) if claim.key_ttl and snapshot.facts(claim).ttl_error is None else None
    )


def error(facts: Facts) -> str:
    has_failed = facts.failure and not isinstance(facts.failure, NotAllowed)
    return facts.ttl_error or (f"cannot renew the keys' TTL: {facts.failure}" if has_failed else "")


def concerns(snapshot: Snapshot, claim: Claim) -> bool:
    return bool(claim.key_ttl or claim.policy(snapshot.settings).key_ttl)
