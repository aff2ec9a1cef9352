"""A live cluster: its claim, its finalizer, and the warnings that are better given early."""

import random
import time

from raywarden.adapters import logs
from raywarden.adapters.kube import OWNERS, RAY_CLUSTERS, Resource
from raywarden.handlers.cleanup.derive import refresh_claims
from raywarden.handlers.cleanup.expiry import renew_expiry
from raywarden.handlers.cleanup.owners import warn_if_pinned
from raywarden.handlers.cleanup.sharers import claimed_peers, wake, warn_of_sharing
from raywarden.handlers.cleanup.visit import Visit, save
from raywarden.handlers.context import Context
from raywarden.rules import names
from raywarden.rules.addresses import service_name
from raywarden.rules.claims import Claim, Phase
from raywarden.rules.environment import is_a_lack
from raywarden.rules.names import Annotation
from raywarden.rules.objects import Obj, created_at, finalizers_of, is_deleting, label_of
from raywarden.rules.policy import Mode
from raywarden.rules.sharing import Server, compare_servers
from raywarden.rules.times import HOUR, growing_interval

# `kubectl apply` creates a cluster before the Secret that follows it in the same file.
_GRACE_FOR_MISSING_OBJECTS = 3


def adopt(visit: Visit, cluster: Obj) -> None:
    context = visit.context
    problem = refresh_claims(visit)
    is_young = time.time() - created_at(cluster) < _GRACE_FOR_MISSING_OBJECTS
    if problem and not (is_young and is_a_lack(problem)):
        visit.report_invalid(f"The Redis settings cannot be read: {problem}.")
    if not visit.own_claims:
        logs.debug("no claim is needed or can be made")
        return

    for claim in visit.own_claims:
        save(context, claim)
    visit.cluster = _hold(context, RAY_CLUSTERS, cluster, labelled=True)
    if visit.owner and not is_deleting(visit.owner):
        _hold(context, OWNERS[visit.owner["kind"]], visit.owner, labelled=False)
        warn_if_pinned(context, visit.owner)

    policy = visit.policy
    for invalid in policy.problems:
        visit.report_invalid(invalid)
    if policy.mode is Mode.RETAIN and names.KUBERAY_FINALIZER in finalizers_of(cluster):
        visit.report_invalid(
            f"{Annotation.CLEANUP} is retain, but KubeRay's own cleanup is on and purges the keys "
            "regardless; set ENABLE_GCS_FT_REDIS_CLEANUP=false on the operator."
        )
    for claim in visit.own_claims:
        _tend(visit, visit.cluster, claim, problem)


def _hold(context: Context, resource: Resource, obj: Obj, *, labelled: bool) -> Obj:
    metadata: Obj = {}
    if names.FINALIZER not in finalizers_of(obj):
        metadata["finalizers"] = [*finalizers_of(obj), names.FINALIZER]
    if labelled and not label_of(obj, names.CLAIMED_LABEL):
        metadata["labels"] = {names.CLAIMED_LABEL: "true"}
    if not metadata:
        return obj
    held = context.kube.patch(resource, obj, {"metadata": metadata})
    if not context.kube.dry_run:
        logs.info(f"added the finalizer to the {resource.kind}")
    return held


def _tend(visit: Visit, cluster: Obj, claim: Claim, problem: str) -> None:
    """No next attempt means that the claim is new or its annotations changed."""
    context, now = visit.context, time.time()
    peers = claimed_peers(context, claim)
    for peer in peers:
        if compare_servers(claim, peer) is Server.SAME:
            warn_of_sharing(context, cluster, claim, peer)
            break
    if not claim.is_due(now):
        return
    if claim.next_attempt is None:
        defaults = context.settings.default_policy
        for peer in peers:
            expires = peer.key_ttl or peer.policy(defaults).key_ttl
            if peer.phase is not Phase.ACTIVE or expires or len(peers) == 1:
                wake(context, peer)

    failure = renew_expiry(visit, claim)
    claim.set_error(failure or problem)
    # Nothing watches Secrets or Services, so even a claim that is whole is read again hourly.
    interval = HOUR * random.uniform(0.8, 1)
    lacks_service = service_name(claim.state.address.host) and not claim.service
    if claim.key_ttl or visit.policy.key_ttl:
        longest = 60 if failure else min(interval, (claim.key_ttl or HOUR) / 6)
        interval = growing_interval(claim.time_in_phase(now), most=longest)
    elif problem or lacks_service:
        interval = growing_interval(claim.time_in_phase(now), most=interval)
    claim.come_back_at(now + interval)
    save(context, claim)
