"""Taking a step that writes."""

import time
from contextlib import suppress
from heapq import nsmallest
from itertools import islice

from msgspec.structs import replace

from raywarden.cleanup.apply.cluster import (
    adopt,
    delete_pods,
    let_kuberay_purge,
    release_cluster,
    report,
    stop_kuberay_job,
)
from raywarden.cleanup.apply.jobs import cancel_job, give_go_ahead, start_job, start_probe_job
from raywarden.cleanup.apply.publish import publish, withdraw
from raywarden.cleanup.apply.results import name_deleter, tell
from raywarden.cleanup.apply.store import ClaimRefused, store, unless_refused
from raywarden.cleanup.model import Claim, Snapshot, steps
from raywarden.cleanup.model.claim_body import queue_selector
from raywarden.cleanup.model.history import told_of
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, Session
from raywarden.platform import logs, names
from raywarden.platform.context import Context, secret_data, secret_fields, until_fresh
from raywarden.platform.kube.api import (
    CLAIMS,
    EVENTS,
    JOBS,
    PAGE_SIZE,
    SECRETS,
    Gone,
    KubeError,
    Stale,
)
from raywarden.platform.kube.objects import is_owned_by, owner_reference, uid_of
from raywarden.platform.names import Function


def apply(context: Context, session: Session, snapshot: Snapshot, step: steps.Step) -> Snapshot:
    """Gives the snapshot as the step has left things."""
    match step:
        case steps.Report():
            report(context, step)
        case steps.Store(claim):
            return snapshot.with_claim(store(context, claim))
        case steps.Publish(claim):
            return snapshot.with_claim(publish(context, snapshot, claim))
        case steps.Update():
            return _update(context, snapshot, step)
        case steps.CopyCredentials(claim):
            with unless_refused("the copy of the credentials was refused", quote=False):
                _copy_credentials(context, snapshot, claim)
        case steps.Adopt(obj, metadata):
            return adopt(context, snapshot, obj, metadata)
        case steps.DeletePods():
            delete_pods(context, snapshot)
        case steps.Purge(claim):
            return snapshot.learn(claim, purged=_purge(context, session, claim))
        case steps.SetTTL(claim, seconds):
            return _set_ttl(context, session, snapshot, claim, seconds)
        case steps.ClearTTL(claim):
            try:
                return _set_ttl(context, session, snapshot, claim, 0)
            except DIRECT_FAILURES as error:
                logs.warning(said := f"cannot clear the keys' TTL: {error}", claim=claim.name)
                return snapshot.learn(claim, ttl_error=said)
        case steps.StartJob():
            return start_job(context, snapshot, step)
        case steps.StartProbeJob(claim):
            return start_probe_job(context, snapshot, claim)
        case steps.DeleteProbeJob(claim):
            if (found := snapshot.facts(claim).probe_job) and found.body:
                context.kube.delete(JOBS, found.body)
        case steps.CancelJob(claim):
            return snapshot.with_claim(cancel_job(context, claim))
        case steps.GoAhead(claim):
            with unless_refused("cannot give the Job its go-ahead"):
                if (job := snapshot.facts(claim).job) and job.pod:
                    give_go_ahead(context, job.pod)
        case steps.StopKubeRayJob():
            with unless_refused("cannot stop KubeRay's cleanup Job"):
                return stop_kuberay_job(context, snapshot)
        case steps.LetKubeRayPurge():
            with unless_refused("cannot let KubeRay's cleanup Job run"):
                return let_kuberay_purge(context, snapshot)
        case steps.Release():
            return release_cluster(context, snapshot, step)
        case steps.End(claim):
            _end(context, claim)
            _call_the_next(context, claim)
        case _:
            raise TypeError(f"{type(step).__name__} is not a write")
    return snapshot


def _update(context: Context, snapshot: Snapshot, step: steps.Update) -> Snapshot:
    claim, earlier = (
        step.claim,
        next(c.status.last_error for c in snapshot.claims if c.name == step.claim.name),
    )
    if isinstance(step, steps.GiveUp | steps.Relocate):
        # What follows rests on it: the Warning says that the claim lists the keys, or they go.
        claim = store(context, claim)
    elif isinstance(step, steps.Finish) and claim.status.last_error not in ("", earlier):
        logs.info(f"not finished: {claim.status.last_error}", claim=claim.name)
    for each in step.reports:
        if each.about:
            report(context, each)
        else:
            tell(context, snapshot, replace(step, claim=claim), each)
    for peer in step.wake:
        until_fresh(lambda peer=peer: _wake(context, peer))  # type: ignore[misc]
    return snapshot.with_claim(claim).learn(
        claim, is_finished=isinstance(step, steps.Finish) or snapshot.facts(claim).is_finished
    )


def _wake(context: Context, peer: Claim) -> None:
    """Makes another cluster's claim due, because its situation has changed."""
    if body := context.kube.get(CLAIMS, context.settings.namespace, peer.name):
        current = Claim.read(body).due_at(time.time())
        with suppress(Gone, ClaimRefused):
            store(context, told_of(current, peer))
        context.revisit(
            Function.FINALIZER_CLEANUP, peer.spec.cluster.namespace, peer.spec.cluster.name
        )


def _copy_credentials(context: Context, snapshot: Snapshot, claim: Claim) -> None:
    """A piece that cannot be read just now keeps its earlier copy."""
    kube, namespace = context.kube, context.settings.namespace
    stored = kube.get(SECRETS, namespace, claim.name)
    if not context.settings.copy_credentials:
        if stored:
            kube.delete(SECRETS, stored)
        return
    earlier, needed = secret_data(stored), {piece.key for piece in claim.spec.access.pieces}
    material = earlier | ((snapshot.manifest and snapshot.manifest.material) or {})
    wanted = {key: value for key, value in material.items() if key in needed}
    if wanted == earlier and is_owned_by(stored, uid_of(claim.stored)):
        return
    secret = stored or {"metadata": {"name": claim.name, "namespace": namespace}}
    secret["metadata"]["labels"] = {names.CREDENTIALS_LABEL: "true"}
    secret["metadata"]["ownerReferences"] = [owner_reference(claim.stored)]
    secret["data"] = secret_fields(wanted)
    (kube.replace if stored else kube.create)(SECRETS, secret)


def _purge(context: Context, session: Session, claim: Claim) -> str:
    from raywarden.ray import redis_state

    found = session.judged(claim)
    if context.kube.dry_run:
        logs.info(f"dry run: would purge {claim.state}", keys=len(found.names))
    else:
        redis_state.remove(found)
    return found.summary("Removed")


def _set_ttl(
    context: Context, session: Session, snapshot: Snapshot, claim: Claim, seconds: int
) -> Snapshot:
    if context.kube.dry_run:
        logs.info(f"dry run: would set the TTL of {claim.state} to {seconds or 'none'}")
    else:
        from raywarden.ray import redis_state

        # Afresh, since what was found for a purge may have been added to.
        session.close()
        redis_state.set_expiry(session.find(snapshot, claim), seconds)
    noted = store(context, claim.having(key_ttl=seconds))
    return snapshot.with_claim(noted).learn(claim, ttl_error="")


def _end(context: Context, claim: Claim) -> None:
    if claim.status.published:
        withdraw(context, claim)
    if claim.is_guarded:
        claim = store(context, claim)
    try:
        context.kube.delete(CLAIMS, claim.stored, only_as_read=True)
    except Stale:
        # An audit event may have left the deleter's name on it, and found no Event yet.
        with suppress(KubeError):
            latest = context.kube.get(CLAIMS, context.settings.namespace, claim.name)
            if latest and (user := Claim.read(latest).status.deleted_by):
                for name in context.recorder.recent_names(claim.spec.cluster.uid):
                    name_deleter(
                        context, context.kube.get(EVENTS, claim.spec.cluster.namespace, name), user
                    )
        context.kube.delete(CLAIMS, claim.stored)


def _call_the_next(context: Context, claim: Claim) -> None:
    """The server answers again, or has room. Two for each, so that its queue empties quickly."""
    has_waited = claim.status.jobs_started or claim.status.attempts > 1
    if has_waited or context.visits.has_queue(claim.spec.redis):
        with suppress(KubeError):
            found = context.kube.scan(
                CLAIMS, context.settings.namespace, labels=queue_selector(claim)
            )
            queued, home = map(Claim.read, islice(found, PAGE_SIZE)), claim.spec.cluster.namespace
            for each in nsmallest(
                2, queued, key=lambda c: (not c.is_awaited, c.spec.cluster.namespace != home)
            ):
                _wake(context, each)
