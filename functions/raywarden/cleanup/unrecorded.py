"""Ending a deletion while the API server refuses to store its claim."""

import time

from raywarden.cleanup.messages import deadline_of, unrecorded_message
from raywarden.cleanup.release import release
from raywarden.cleanup.visit import ClaimRefused, Visit
from raywarden.platform import names
from raywarden.platform.names import Reason
from raywarden.platform.objects import Obj
from raywarden.platform.settings import Mode


def would_lose_a_wish(visit: Visit) -> bool:
    """Whether `retain` or `strict` is asked for, and the claims as stored do not say so."""
    defaults = visit.context.settings
    as_stored = Visit(visit.context, visit.namespace, visit.name)
    stored = {claim.name: claim.policy(defaults).mode for claim in as_stored.own_claims}
    for claim in visit.own_claims:
        visit.record_annotations(claim)
    return any(
        claim.policy(defaults).mode not in (Mode.BEST_EFFORT, stored.get(claim.name))
        for claim in visit.own_claims
    )


def release_unrecorded(visit: Visit, cluster: Obj, refusal: ClaimRefused) -> None:
    """A stored claim, however stale, is taken up by the sweep once it can be written again."""
    is_risky = would_lose_a_wish(visit)
    policy = visit.policy
    if time.time() < deadline_of(cluster, policy):
        return
    stays = is_risky or policy.mode is Mode.STRICT
    for claim in (each for each in visit.own_claims if stays or not each.is_settled):
        message = unrecorded_message(claim, policy, str(refusal), stays=stays)
        visit.report(claim, Reason.DEADLINE_EXCEEDED, message, key=f"unrecorded {stays}")
    if not stays:
        release(visit, names.FINALIZER, names.KUBERAY_FINALIZER)
