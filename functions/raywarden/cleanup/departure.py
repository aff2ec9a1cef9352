"""A cluster that is being deleted, and the claims that clusters have left behind."""

import time
from contextlib import suppress

from raywarden.cleanup.attempt import Attempt, ends_with_its_server
from raywarden.cleanup.attribution import pass_on_deleter
from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.derive import refresh_claims
from raywarden.cleanup.expiry import clear_expiry
from raywarden.cleanup.kuberay_job import may_reach_loopback
from raywarden.cleanup.ledger import follow_job, postpone, retain, settle
from raywarden.cleanup.messages import deadline_of, describe_head, reason_to_give_up
from raywarden.cleanup.purge_pods import read_kuberay_job, stop_purge_pods
from raywarden.cleanup.release import release
from raywarden.cleanup.routes.job import cancel_job
from raywarden.cleanup.sharers import Peers, claimed_peers, sharers, wake
from raywarden.cleanup.sharing import Need
from raywarden.cleanup.visit import Visit, save
from raywarden.platform import logs, names
from raywarden.platform.context import Context
from raywarden.platform.kube import CLAIMS, PODS, Gone, KubeError, Stale
from raywarden.platform.names import Function, Reason
from raywarden.platform.objects import (
    Obj,
    finalizers_of,
    is_deleting,
    is_head,
    is_held,
    is_owned_by,
    name_of,
    reference,
)
from raywarden.platform.settings import Mode
from raywarden.platform.times import HOUR, format_time
from raywarden.ray.fault_tolerance import is_our_business, uses_redis


def depart(visit: Visit, cluster: Obj) -> None:
    problem = refresh_claims(visit)
    claims = visit.own_claims
    if not claims:
        if problem:
            visit.report_invalid(f"The Redis settings cannot be read: {problem}.")
        else:
            _release_unclaimed(visit, cluster)
        return
    policy = visit.policy
    for invalid in policy.problems:
        visit.report_invalid(invalid)
    if (
        is_held(cluster)
        and policy.mode is not Mode.RETAIN
        and "orphan" not in finalizers_of(cluster)
    ):
        _delete_pods(visit)

    try:
        for claim in claims:
            advance(visit, claim)
        is_done = all(claim.lets_cluster_go for claim in claims)
        if not is_held(cluster) or (is_done and _is_quiet(visit, cluster)):
            release(visit, names.FINALIZER, names.KUBERAY_FINALIZER)
    except KubeError:
        # What is done must not be done again because something else failed.
        for claim in claims:
            if claim.is_settled:
                with suppress(KubeError):
                    save(visit.context, claim)
        raise
    for claim in claims:
        close(visit, claim)
    has_failed = any(claim.has_failed for claim in claims)
    if is_held(visit.cluster) and reason_to_give_up(
        cluster, policy, time.time(), has_failed=has_failed
    ):
        visit.context.revisit(Function.CLEANUP_DEADLINE, visit.namespace, visit.name)


def _is_quiet(visit: Visit, cluster: Obj) -> bool:
    return stop_purge_pods(visit, cluster) or time.time() >= deadline_of(cluster, visit.policy)


def _release_unclaimed(visit: Visit, cluster: Obj) -> None:
    """With KubeRay's cleanup off, nothing else would take its finalizer off."""
    context, heads = visit.context, list(filter(is_head, visit.owned_pods))
    if (
        names.KUBERAY_FINALIZER not in finalizers_of(cluster)
        or not is_our_business(cluster, context.settings)
        or (not context.settings.take_over and may_reach_loopback(cluster, heads, time.time()))
    ):
        release(visit, names.FINALIZER)
    elif _is_quiet(visit, cluster):
        why = "its Redis is inside its head pod" if uses_redis(cluster) else "it uses no Redis"
        message = f"Nothing to purge: {why}. KubeRay's cleanup finalizer is removed."
        context.recorder.record(reference(cluster), Reason.SKIPPED, message, key="no purge")
        release(visit, names.FINALIZER, names.KUBERAY_FINALIZER)


def close(visit: Visit, claim: Claim) -> None:
    """A settled claim goes only after its cluster's release, or the cleanup would start anew."""
    if claim.is_settled and not visit.holds(claim):
        _delete_claim(visit.context, claim)
    else:
        with suppress(Gone):
            save(visit.context, claim)


def _delete_claim(context: Context, claim: Claim) -> None:
    try:
        context.kube.delete(CLAIMS, claim.body, only_as_read=True)
    except Stale:
        # An audit event may have left the deleter's name on it, and found no Event yet.
        with suppress(KubeError):
            latest = context.kube.get(CLAIMS, context.settings.namespace, claim.name)
            pass_on_deleter(context, Claim(latest or {}))
        context.kube.delete(CLAIMS, claim.body)


def _delete_pods(visit: Visit) -> None:
    """With KubeRay's cleanup off, nothing else deletes them while the finalizer waits."""
    for pod in sorted(visit.owned_pods, key=is_head, reverse=True):
        if not is_deleting(pod):
            try:
                # As read, or a pod that has just been orphaned could be taken for owned.
                visit.context.kube.delete(PODS, pod, only_as_read=True)
            except Stale:
                # Garbage collection sees to a worker in the end. Only the head is waited for.
                if is_head(pod):
                    raise
            except KubeError as error:
                if not error.is_refusal:
                    raise
                logs.warning(f"cannot delete pod {name_of(pod)}: {error}")


def advance(visit: Visit, claim: Claim) -> None:
    """Takes a claim whose cluster is deleted as far as it can go now. Saves it unless settled."""
    if claim.is_settled:
        return
    if claim.job.get("cancelled"):
        cancel_job(visit.context, claim)
    policy = claim.policy(visit.context.settings)
    if claim.phase is Phase.RETAINED or policy.mode is Mode.RETAIN:
        _keep(visit, claim)
    else:
        cluster = visit.cluster_of(claim)
        if cluster and is_held(cluster) and claim.phase is not Phase.OWED:
            claim.enter(Phase.CLEANING, time.time())
            claim.set_status(deadline=format_time(deadline_of(cluster, policy)))
        else:
            claim.enter(Phase.OWED, time.time())
        _clean(visit, claim)
    if not claim.is_settled:
        save(visit.context, claim)


def _clean(visit: Visit, claim: Claim) -> None:
    heads = visit.heads_of(claim)
    if claim.record_heads(heads) and not heads:
        claim.set_status(nextAttempt=None, lastError=None)
    if heads:
        _wait_for(visit, claim, heads)
        return
    follow_job(visit, claim)
    if claim.is_settled:
        return
    # A lease of our own is that of an attempt which a failed write cut short.
    if claim.is_due(time.time()) or claim.next_attempt == visit.context.leases.get(claim.name):
        Attempt(visit, claim).run()
    elif claim.job:
        Attempt(visit, claim).guard_job()
    if claim.phase is Phase.CLEANING and not claim.is_settled:
        theirs = read_kuberay_job(visit)
        if theirs.has_purged(claim.state):
            cancel_job(visit.context, claim)
            message = (
                f"KubeRay's cleanup Job {name_of(theirs.body)} purged {claim.describe_state()}."
            )
            settle(visit, claim, Reason.SUCCEEDED, message)


def _wait_for(visit: Visit, claim: Claim, heads: list[Obj]) -> None:
    cancel_job(visit.context, claim)
    orphans = [
        head
        for head in heads
        if not is_deleting(head)
        and ("orphan" in finalizers_of(visit.cluster) or not is_owned_by(head, claim.cluster_uid))
    ]
    if orphans and claim.phase is Phase.CLEANING:
        message = (
            f"Kept {claim.describe_state()}: head pod {name_of(orphans[0])} was orphaned and still "
            f"uses it. Claim {claim.name} stays owed until that pod ends."
        )
        visit.report(claim, Reason.SKIPPED, message, key="orphaned")
        claim.enter(Phase.OWED, time.time())
    if claim.phase is Phase.CLEANING:
        # The same words before and after the pod's deletion, so that the change costs no write.
        waiting = f"waiting for head pod {name_of(heads[0])} to end"
        claim.set_error(describe_head(heads[0]) if claim.has_failed else waiting)
        logs.debug(claim.last_error)
    elif claim.is_due(time.time()):
        postpone(claim, clear_expiry(visit, claim) or describe_head(heads[0]))


def _keep(visit: Visit, claim: Claim) -> None:
    context = visit.context
    cancel_job(context, claim)
    retain(visit, claim)
    if not claim.is_due(time.time()) or ends_with_its_server(visit, claim):
        return
    save(context, claim)
    if failure := clear_expiry(visit, claim):
        postpone(claim, failure)
        return
    # Only a successor that retains too takes over. Any other would purge what was meant to stay.
    peers = Peers(stored=claimed_peers(context, claim))
    for sharer in sharers(visit, claim, peers, may_dial=False):
        retains = sharer.claim.policy(context.settings).mode is Mode.RETAIN
        if (
            sharer.need is Need.LIVE
            and sharer.can_inherit
            and retains
            and not visit.heads_of(claim)
        ):
            message = f"Kept {claim.describe_state()}: claim {sharer.claim.name} now retains it."
            settle(visit, claim, Reason.SKIPPED, message)
            return
        if sharer.claim.key_ttl:
            wake(context, sharer.claim)
    claim.set_error("")
    claim.come_back_at(time.time() + HOUR)
