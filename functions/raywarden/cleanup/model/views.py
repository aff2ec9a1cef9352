"""The RedisClaimView: a claim as its tenant may see it, in the tenant's namespace.

Nothing is ever decided from one. All that raywarden reads back is a request, from its metadata.
"""

from enum import StrEnum

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import API_VERSION, sections
from raywarden.cleanup.model.claim_parts import Obstacle, Phase, Size, Spec
from raywarden.platform.eventing.hints import VIEW_KIND
from raywarden.platform.kube.objects import Obj, digest, uid_of
from raywarden.platform.names import Annotation
from raywarden.platform.redis.addresses import is_listed
from raywarden.platform.settings import RouteChoice, Settings


class Request(StrEnum):
    RETRY = "retry"
    PURGE_RETAINED = "purge-retained"
    # For as long as the view's `retain-for` annotation says, if it has one.
    RETAIN = "retain"


def view_of(claim: Claim, settings: Settings) -> Obj:
    """The fleet's defaults are written out, since a tenant cannot read the settings."""
    policy = claim.policy(settings)
    effective = {
        Annotation.CLEANUP: policy.named_mode
        if claim.spec.owner and claim.spec.owner.kind == "RayJob"
        else policy.mode,
        Annotation.TIMEOUT: policy.timeout,
        Annotation.NEXT_START: policy.next_start,
        Annotation.RETAIN_FOR: f"{policy.retain_for}s" if policy.retain_for else "off",
    }
    is_live = claim.status.phase is Phase.ACTIVE
    spec = claim.spec
    shown = Claim(Spec(spec.cluster, spec.redis, spec.storage_namespace)).having(
        head_pods=() if is_live else claim.spec.head_pods,
        annotations={str(key): str(value) for key, value in effective.items()},
        owner=claim.spec.owner,
        earlier_owners=spec.earlier_owners,
        attempt=spec.attempt,
        retention=None if spec.purge_asked else spec.retention,
        deleted_at=claim.spec.deleted_at,
        phase=claim.status.phase,
        since=claim.status.since,
        last_error=claim.error_for_tenant,
        next_attempt="" if is_live else claim.status.next_attempt,
        route=expected_route(claim, settings),
        conditions=(claim.purgeable,) if is_live and claim.purgeable.status else (),
        obstacle=claim.status.obstacle,
        expiry_warned_at=claim.status.expiry_warned_at,
        waits_for=claim.status.waits_for,
        waits_until=claim.status.waits_until,
        size=Size(claim.status.size.at, claim.status.size.bytes),
        shared_with="" if is_live else claim.status.shared_with,
        lost=claim.status.lost,
        kept_for_owner=claim.spec.kept_for_owner,
        unswitched=claim.spec.unswitched,
    )
    metadata = {"name": claim.name, "namespace": claim.spec.cluster.namespace}
    return {"apiVersion": API_VERSION, "kind": VIEW_KIND, "metadata": metadata} | sections(shown)


def view_digest(claim: Claim, settings: Settings) -> str:
    return digest(uid_of(claim.stored), view_of(claim, settings), length=12)


def expected_route(claim: Claim, settings: Settings) -> str:
    """From the claim alone. Empty where there is nothing to reach."""
    spec, status = claim.spec, claim.status
    if status.obstacle == Obstacle.SERVICE_GONE:
        return ""
    is_at_home = spec.service and spec.service.namespace == spec.cluster.namespace
    can_dial = is_at_home or is_listed(
        claim.state.address, settings.direct_hosts, settings.cluster_domain
    )
    is_direct = can_dial and claim.policy(settings).route is RouteChoice.AUTO and not status.job
    return "direct" if is_direct else "job"
