"""Key expiry: the opt-in backstop for the day the whole Kubernetes cluster is lost."""

from raywarden.cleanup.claim import Claim, key_ttl_failure
from raywarden.cleanup.routes.allowed import NotAllowed
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, connect
from raywarden.cleanup.sharers import gather_peers, sharers
from raywarden.cleanup.sharing import agreed_key_ttl
from raywarden.cleanup.visit import Visit, save
from raywarden.platform import logs
from raywarden.platform.names import Annotation
from raywarden.platform.settings import Mode, RouteChoice


def renew_expiry(visit: Visit, claim: Claim) -> str:
    """Sets, renews or clears the TTL of a live cluster's keys. Says what went wrong."""
    defaults = visit.context.settings
    policy = claim.policy(defaults)
    if not policy.key_ttl or policy.mode is Mode.RETAIN:
        return clear_expiry(visit, claim)
    had_ttl = claim.key_ttl
    try:
        if policy.route is RouteChoice.JOB:
            raise NotAllowed(f"{Annotation.ROUTE} is job")
        with connect(visit, claim) as server:
            from raywarden.ray import redis_state

            policies = server.eviction_policies()
            if unsafe := [name for name in policies if not name or name.startswith("volatile-")]:
                visit.report_invalid(
                    f"{Annotation.KEY_TTL} is ignored: the maxmemory-policy of Redis at "
                    f"{claim.state.address} is {unsafe[0][:32] or 'hidden from INFO'}, and under a "
                    "volatile-* policy a TTL would let Redis evict live keys."
                )
                return clear_expiry(visit, claim)
            # On record before any key has a TTL, so that whoever comes later knows to clear it.
            claim.set_status(keyTTLSeconds=policy.key_ttl)
            peers = gather_peers(visit, claim, consistent=True)
            seconds = agreed_key_ttl(policy, sharers(visit, claim, peers, may_dial=True), defaults)
            if visit.context.kube.dry_run:
                logs.info(f"dry run: would set a TTL of {seconds} s on {claim.describe_state()}")
            elif seconds or had_ttl:
                found = redis_state.find(server, claim.state.storage_namespace)
                redis_state.set_expiry(found, seconds)
            claim.set_status(keyTTLSeconds=seconds)
    except NotAllowed as error:
        visit.report_invalid(
            f"{Annotation.KEY_TTL} is ignored: it needs the direct route, but {error}."
        )
        return clear_expiry(visit, claim)
    except DIRECT_FAILURES as error:
        return _warn(claim, key_ttl_failure("renew", error))
    return ""


def clear_expiry(visit: Visit, claim: Claim) -> str:
    """Says what went wrong, if anything."""
    if not claim.key_ttl:
        return ""
    if visit.context.kube.dry_run:
        logs.info(f"dry run: would clear the TTL of {claim.describe_state()}")
        return ""
    try:
        with connect(visit, claim) as server:
            from raywarden.ray import redis_state

            redis_state.set_expiry(redis_state.find(server, claim.state.storage_namespace), 0)
    except DIRECT_FAILURES as error:
        return _warn(claim, key_ttl_failure("clear", error))
    claim.set_status(keyTTLSeconds=None)
    save(visit.context, claim)
    return ""


def _warn(claim: Claim, message: str) -> str:
    logs.warning(message, claim=claim.name)
    return message
