"""The RedisClaimView: a claim as its tenant may see it, in the tenant's namespace. No I/O.

Nothing is ever decided from one. All that raywarden reads back is the label that asks for a retry.
"""

from enum import StrEnum

from msgspec.structs import replace

from raywarden.cleanup.claim import API_VERSION, Claim
from raywarden.cleanup.claim_parts import Obstacle, Phase
from raywarden.platform.eventing.hints import VIEW_KIND
from raywarden.platform.kube.objects import Obj, digest, uid_of
from raywarden.platform.names import Annotation
from raywarden.platform.redis.addresses import is_listed
from raywarden.platform.settings import RouteChoice, Settings


class Request(StrEnum):
    RETRY = "retry"
    PURGE_RETAINED = "purge-retained"


def view_of(claim: Claim, settings: Settings) -> Obj:
    """The fleet's defaults are written out, since a tenant cannot read the settings."""
    policy = claim.policy(settings)
    effective = {
        Annotation.CLEANUP: policy.mode,
        Annotation.TIMEOUT: policy.timeout,
        Annotation.NEXT_START: policy.next_start,
        Annotation.RETAIN_FOR: f"{policy.retain_for}s" if policy.retain_for else "off",
    }
    is_live = claim.phase is Phase.ACTIVE
    shown = Claim(
        cluster=claim.cluster,
        redis=claim.redis,
        storage_namespace=claim.storage_namespace,
        head_pods=() if is_live else claim.head_pods,
        annotations={str(key): str(value) for key, value in effective.items()},
        owner=claim.owner,
        deleted_at=claim.deleted_at,
        phase=claim.phase,
        since=claim.since,
        last_error=claim.error_for_tenant,
        next_attempt="" if is_live else claim.next_attempt,
        route=expected_route(claim, settings),
        conditions=(claim.purgeable,) if is_live and claim.purgeable.status else (),
        obstacle=claim.obstacle,
        expiry_warned_at=claim.expiry_warned_at,
        waits_for=claim.waits_for,
        shared_with="" if is_live else claim.shared_with,
        lost=claim.lost,
        kept_for_owner=claim.kept_for_owner,
        unswitched=claim.unswitched,
    )
    metadata = {"name": claim.name, "namespace": claim.cluster.namespace}
    return {"apiVersion": API_VERSION, "kind": VIEW_KIND, "metadata": metadata} | shown.sections()


def view_digest(claim: Claim, settings: Settings) -> str:
    return digest(uid_of(claim.stored), view_of(claim, settings), length=12)


def expected_route(claim: Claim, settings: Settings) -> str:
    """From the claim alone. Empty where there is nothing to reach."""
    if claim.obstacle == Obstacle.SERVICE_GONE:
        return ""
    is_at_home = claim.service and claim.service.namespace == claim.cluster.namespace
    can_dial = is_at_home or is_listed(
        claim.state.address, settings.direct_hosts, settings.cluster_domain
    )
    is_direct = can_dial and claim.policy(settings).route is RouteChoice.AUTO and not claim.job
    return "direct" if is_direct else "job"


def granted(claim: Claim, request: Request, now: float) -> Claim:
    """Every check still applies to the attempt that follows."""
    is_freed = request is Request.PURGE_RETAINED and claim.phase is Phase.RETAINED
    return replace((claim.no_longer_retained(now) if is_freed else claim).due_at(now), probed="")
