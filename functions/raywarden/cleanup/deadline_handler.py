"""cleanup_deadline: warns, then releases a cluster whose cleanup failed or took too long.

It dials no Redis and starts no Job, so nothing that holds up finalizer_cleanup can hold it up.
"""

import time

from cloudevents.http import CloudEvent

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.derive import refresh_claims
from raywarden.cleanup.ledger import follow_job, retain
from raywarden.cleanup.messages import (
    describe_head,
    give_up_message,
    no_claim_message,
    reason_to_give_up,
)
from raywarden.cleanup.owners import release_owner
from raywarden.cleanup.purge_pods import read_kuberay_job, running_purge_pods
from raywarden.cleanup.release import despite_dry_run, let_go_unpurged, release
from raywarden.cleanup.unrecorded import release_unrecorded
from raywarden.cleanup.visit import ClaimRefused, Visit, save
from raywarden.platform import logs, names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.hints import Hint, read_hint
from raywarden.platform.kube import OWNERS
from raywarden.platform.names import Reason
from raywarden.platform.objects import Obj, is_deleting, is_held, reference
from raywarden.platform.settings import Mode
from raywarden.ray.fault_tolerance import is_our_business


class CleanupDeadline:
    def __init__(self, context: Context) -> None:
        self._context = context

    def __call__(self, event: CloudEvent) -> None:
        hint = read_hint(event.get_attributes(), event.data)
        if hint is None:
            logs.debug("not an event for this function")
            return
        with logs.bound(cluster=f"{hint.namespace}/{hint.name}"):
            until_fresh(lambda: self._enforce(hint))

    def _enforce(self, hint: Hint) -> None:
        context = self._context
        if hint.kind in OWNERS:
            owner = context.kube.get(OWNERS[hint.kind], hint.namespace, hint.name)
            if owner and is_deleting(owner):
                release_owner(despite_dry_run(context), owner)
            return

        visit = Visit(context, hint.namespace, hint.name)
        cluster = visit.cluster
        if not (cluster and is_deleting(cluster) and is_held(cluster)):
            logs.debug("no cluster of that name is waiting to be released")
            return
        if not (visit.own_claims or is_our_business(cluster, context.settings)):
            return
        try:
            self._release_if_due(visit, cluster)
        except ClaimRefused as refusal:
            release_unrecorded(visit, cluster, refusal)

    def _release_if_due(self, visit: Visit, cluster: Obj) -> None:
        context = self._context
        problem = refresh_claims(visit)
        for claim in visit.own_claims:
            follow_job(visit, claim)
        policy = visit.policy
        has_failed = any(claim.has_failed for claim in visit.own_claims)
        reason = reason_to_give_up(cluster, policy, time.time(), has_failed=has_failed)
        if reason is None:
            logs.debug("the deadline has not passed")
            return
        if reason is Reason.FAILED:
            theirs = read_kuberay_job(visit)
            failed = (claim for claim in visit.own_claims if claim.has_failed)
            if any(theirs.may_purge(each.state) for each in failed) or running_purge_pods(
                visit, theirs
            ):
                logs.debug("a purge pod may still run")
                return

        for claim in visit.own_claims:
            self._give_up(visit, claim, reason)
        if not visit.own_claims:
            message = no_claim_message(policy, problem)
            context.recorder.record(reference(cluster), reason, message, key="no claim")
        if policy.mode is not Mode.STRICT:
            release(visit, names.FINALIZER, names.KUBERAY_FINALIZER)
        if context.settings.dry_run:
            let_go_unpurged(despite_dry_run(context), visit.namespace, visit.name)

    def _give_up(self, visit: Visit, claim: Claim, reason: Reason) -> None:
        policy = visit.policy
        if policy.mode is Mode.RETAIN and not claim.is_settled:
            retain(visit, claim)
        if claim.lets_cluster_go:
            save(self._context, claim)
            return
        if heads := visit.heads_of(claim):
            claim.record_heads(heads)
            claim.set_error(describe_head(heads[0]))
        elif not claim.last_error:
            claim.set_error("finalizer_cleanup has not finished an attempt")
        # `failed` keeps finalizer_cleanup from releasing the cluster ahead of the Warning.
        claim.set_status(failed=True)
        stays = policy.mode is Mode.STRICT and claim.phase is not Phase.OWED
        claim.enter(Phase.CLEANING if stays else Phase.OWED, time.time())
        save(self._context, claim)
        visit.report(claim, reason, give_up_message(claim, policy, reason), key=claim.phase)
