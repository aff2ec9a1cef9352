"""A live cluster: its claim, its finalizer, and the warnings that are better given early."""

import random
import time

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.derive import refresh_claims
from raywarden.cleanup.expiry import renew_expiry
from raywarden.cleanup.kuberay_job import kuberay_risk
from raywarden.cleanup.messages import describe_head
from raywarden.cleanup.owners import warn_if_pinned
from raywarden.cleanup.sharers import claimed_peers, wake, warn_of_sharing
from raywarden.cleanup.sharing import Server, compare_servers
from raywarden.cleanup.visit import Visit, save
from raywarden.platform import logs, names
from raywarden.platform.addresses import service_name
from raywarden.platform.environment import is_a_lack
from raywarden.platform.kube import OWNERS, RAY_CLUSTERS, KubeError, Resource, Stale
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.objects import (
    Obj,
    created_at,
    finalizers_of,
    is_deleting,
    is_head,
    is_owned_by,
    label_of,
    reference,
    uid_of,
)
from raywarden.platform.settings import Mode
from raywarden.platform.times import HOUR, growing_interval

# `kubectl apply` creates a cluster before the Secret that follows it in the same file.
_GRACE_FOR_MISSING_OBJECTS = 3


def adopt(visit: Visit, cluster: Obj) -> None:
    context = visit.context
    problem = refresh_claims(visit)
    is_young = time.time() - created_at(cluster) < _GRACE_FOR_MISSING_OBJECTS
    if problem and not (is_young and is_a_lack(problem)):
        visit.report_invalid(f"The Redis settings cannot be read: {problem}.")
    if visit.claims:
        _warn_of_old_head(visit, cluster)
    if not visit.own_claims:
        logs.debug("no claim is needed or can be made")
        return

    for claim in visit.own_claims:
        save(context, claim)
    visit.cluster = _hold(visit, RAY_CLUSTERS, cluster, labelled=True)
    if visit.owner and not is_deleting(visit.owner):
        _hold(visit, OWNERS[visit.owner["kind"]], visit.owner, labelled=False)
        warn_if_pinned(context, visit.owner)

    policy = visit.policy
    for invalid in policy.problems:
        visit.report_invalid(invalid)
    if policy.mode is Mode.RETAIN and (risk := kuberay_risk(cluster, context.settings)):
        visit.report_invalid(f"{Annotation.CLEANUP} is retain.{risk}")
    for claim in visit.own_claims:
        _tend(visit, visit.cluster, claim, problem)


def restore_annotations(visit: Visit) -> None:
    """Back on the cluster, where the user can see them and take them back."""
    for claim in visit.own_claims:
        if visit.cluster and (lost := visit.lost_annotations(claim)):
            metadata = {"annotations": lost, "labels": {names.CLAIMED_LABEL: "true"}}
            visit.cluster = _mark(visit, RAY_CLUSTERS, visit.cluster, metadata)


def _warn_of_old_head(visit: Visit, cluster: Obj) -> None:
    heads = list(filter(is_head, visit.pods))
    if heads and not any(is_owned_by(head, uid_of(cluster)) for head in heads):
        message = (
            f"An earlier cluster of this name left its head behind: {describe_head(heads[0])}. "
            "KubeRay counts it as this cluster's head, and starts no other until it is gone."
        )
        about = reference(cluster)
        visit.context.recorder.record(about, Reason.HEAD_HELD, message, key=uid_of(heads[0]))


def _hold(visit: Visit, resource: Resource, obj: Obj, *, labelled: bool) -> Obj:
    metadata: Obj = {}
    if names.FINALIZER not in finalizers_of(obj):
        metadata["finalizers"] = [*finalizers_of(obj), names.FINALIZER]
    if labelled and not label_of(obj, names.CLAIMED_LABEL):
        metadata["labels"] = {names.CLAIMED_LABEL: "true"}
    held = _mark(visit, resource, obj, metadata) if metadata else obj
    if finalizers_of(held) != finalizers_of(obj):
        logs.info(f"added the finalizer to the {resource.kind}")
    return held


def _mark(visit: Visit, resource: Resource, obj: Obj, metadata: Obj) -> Obj:
    try:
        return visit.context.kube.patch(resource, obj, {"metadata": metadata})
    except KubeError as error:
        if isinstance(error, Stale) or not error.is_refusal:
            raise
        visit.report_invalid(
            f"raywarden cannot set its finalizer and label on this {resource.kind}, so a deletion "
            "may not wait for the cleanup. If a mutating admission policy would change the spec, "
            f"any edit of your own, such as a new label, ends that. The API server said: {error}"
        )
        return obj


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
        defaults = context.settings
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
