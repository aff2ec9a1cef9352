"""Every write of the cleanup: to Kubernetes, and to Redis."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from heapq import nsmallest
from itertools import islice

from msgspec.structs import replace

from raywarden.cleanup import kuberay_job, messages, steps
from raywarden.cleanup.claim import Claim, queue_selector
from raywarden.cleanup.credentials import read_namespace
from raywarden.cleanup.kuberay_job import KubeRayJob, Stage
from raywarden.cleanup.publish import publish, withdraw
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, Session
from raywarden.cleanup.routes.jobs import cancel_job, give_go_ahead, start_job, start_probe_job
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.store import ClaimRefused, store
from raywarden.platform import logs, metrics, names
from raywarden.platform.context import Context, secret_data, secret_fields, until_fresh
from raywarden.platform.kube.api import (
    CLAIMS,
    EVENTS,
    JOBS,
    OWNERS,
    PAGE_SIZE,
    PODS,
    RAY_CLUSTERS,
    SECRETS,
    Gone,
    KubeError,
    NamespaceGone,
    Stale,
)
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    deleted_at,
    finalizers_of,
    is_deleting,
    is_head,
    is_owned_by,
    name_of,
    namespace_of,
    owner_reference,
    reference,
    text,
    uid_of,
)
from raywarden.platform.names import Function

_DELETER_ANNOTATION = "raywarden.dev/deleted-by"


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
            with _unless_refused("the copy of the credentials was refused", quote=False):
                _copy_credentials(context, snapshot, claim)
        case steps.Adopt(obj, metadata):
            return _adopt(context, snapshot, obj, metadata)
        case steps.DeletePods():
            _delete_pods(context, snapshot)
        case steps.Purge(claim):
            return snapshot.learn(claim, purged=_purge(context, session, snapshot, claim))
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
            with _unless_refused("cannot give the Job its go-ahead"):
                if (job := snapshot.facts(claim).job) and job.pod:
                    give_go_ahead(context, job.pod)
        case steps.StopKubeRayJob():
            with _unless_refused("cannot stop KubeRay's cleanup Job"):
                return _stop_kuberay_job(context, snapshot)
        case steps.LetKubeRayPurge():
            with _unless_refused("cannot let KubeRay's cleanup Job run"):
                return _let_kuberay_purge(context, snapshot)
        case steps.Release():
            return _release_cluster(context, snapshot, step)
        case steps.End(claim):
            _end(context, claim)
            _call_the_next(context, claim)
        case _:
            raise TypeError(f"{type(step).__name__} is not a write")
    return snapshot


@contextmanager
def _unless_refused(what: str, *, quote: bool = True) -> Iterator[None]:
    """For a write that the cleanup can do without. A refusal may quote what was sent."""
    try:
        yield
    except KubeError as error:
        if isinstance(error, Stale) or not error.is_refusal:
            raise
        logs.warning(f"{what}: {error if quote else error.status}")


def report(context: Context, step: steps.Report) -> None:
    context.recorder.record(
        step.about or {}, step.reason, step.message, key=step.key, is_warning=step.is_warning
    )


def _update(context: Context, snapshot: Snapshot, step: steps.Update) -> Snapshot:
    claim, earlier = step.claim, next(c for c in snapshot.claims if c.name == step.claim.name)
    if isinstance(step, steps.GiveUp | steps.Relocate):
        # What follows rests on it: the Warning says that the claim lists the keys, or they go.
        claim = store(context, claim)
    elif isinstance(step, steps.Finish) and claim.last_error not in ("", earlier.last_error):
        logs.info(f"not finished: {claim.last_error}", claim=claim.name)
    for each in step.reports:
        if each.about:
            report(context, each)
            continue
        # On the cluster; on the claim where the cluster's namespace is gone or refuses Events.
        about = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "uid": claim.cluster.uid}
        about |= {"namespace": claim.cluster.namespace, "name": claim.cluster.name}
        places = [about] if snapshot.cluster_of(claim) or read_namespace(context, claim) else []
        places += [reference(claim.stored)] if uid_of(claim.stored) else []
        notes = {_DELETER_ANNOTATION: claim.deleted_by} if claim.deleted_by else None
        key = claim.name + each.key
        context.recorder.record(
            about,
            each.reason,
            each.message,
            key=key,
            places=places,
            annotations=notes,
            is_warning=each.is_warning,
        )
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
            store(context, current.told_of(peer))
        context.revisit(Function.FINALIZER_CLEANUP, peer.cluster.namespace, peer.cluster.name)


def _copy_credentials(context: Context, snapshot: Snapshot, claim: Claim) -> None:
    """A piece that cannot be read just now keeps its earlier copy."""
    kube, namespace = context.kube, context.settings.namespace
    stored = kube.get(SECRETS, namespace, claim.name)
    if not context.settings.copy_credentials:
        if stored:
            kube.delete(SECRETS, stored)
        return
    earlier, needed = secret_data(stored), {piece.key for piece in claim.access.pieces}
    material = earlier | ((snapshot.manifest and snapshot.manifest.material) or {})
    wanted = {key: value for key, value in material.items() if key in needed}
    if wanted == earlier and is_owned_by(stored, uid_of(claim.stored)):
        return
    secret = stored or {"metadata": {"name": claim.name, "namespace": namespace}}
    secret["metadata"]["labels"] = {names.CREDENTIALS_LABEL: "true"}
    secret["metadata"]["ownerReferences"] = [owner_reference(claim.stored)]
    secret["data"] = secret_fields(wanted)
    (kube.replace if stored else kube.create)(SECRETS, secret)


def _adopt(context: Context, snapshot: Snapshot, obj: Obj, metadata: Obj) -> Snapshot:
    kind = obj["kind"]
    try:
        marked = context.kube.patch(OWNERS.get(kind, RAY_CLUSTERS), obj, {"metadata": metadata})
    except KubeError as error:
        if isinstance(error, Stale) or not error.is_refusal:
            raise
        # Together with the finalizer, they are tried again apart.
        if "finalizers" not in metadata or len(metadata) == 1:
            said = messages.not_marked(kind, error, is_essential="finalizers" in metadata)
            report(context, messages.invalid(snapshot, said))
        return snapshot
    if finalizers_of(marked) != finalizers_of(obj):
        logs.info(f"added the finalizer to the {kind}")
    return replace(snapshot, owner=marked) if kind in OWNERS else replace(snapshot, cluster=marked)


def mark(context: Context, step: steps.Adopt) -> Obj | None:
    """An owner's own marks. None if they were refused."""
    with _unless_refused(f"cannot mark the {step.obj['kind']}"):
        return context.kube.patch(OWNERS[step.obj["kind"]], step.obj, {"metadata": step.metadata})
    return None


def _delete_pods(context: Context, snapshot: Snapshot) -> None:
    for pod in sorted(snapshot.owned_pods, key=is_head, reverse=True):
        # Garbage collection sees to a worker in the end. Only the head is waited for.
        with (
            suppress(*(() if is_head(pod) else (Stale,))),
            _unless_refused(f"cannot delete pod {name_of(pod)}"),
        ):
            if not is_deleting(pod):
                # As read, or a pod that has just been orphaned could be taken for owned.
                context.kube.delete(PODS, pod, only_as_read=True)


def _purge(context: Context, session: Session, snapshot: Snapshot, claim: Claim) -> str:
    from raywarden.ray import redis_state

    found = session.find(snapshot, claim)
    if context.kube.dry_run:
        logs.info(f"dry run: would purge {claim.describe_state()}", keys=len(found.names))
    else:
        redis_state.remove(found)
    return found.summary("Removed")


def _set_ttl(
    context: Context, session: Session, snapshot: Snapshot, claim: Claim, seconds: int
) -> Snapshot:
    if context.kube.dry_run:
        logs.info(f"dry run: would set the TTL of {claim.describe_state()} to {seconds or 'none'}")
    else:
        from raywarden.ray import redis_state

        # Afresh, since what was found for a purge may have been added to.
        session.close()
        redis_state.set_expiry(session.find(snapshot, claim), seconds)
    noted = store(context, replace(claim, key_ttl=seconds))
    return snapshot.with_claim(noted).learn(claim, ttl_error="")


def _stop_kuberay_job(context: Context, snapshot: Snapshot) -> Snapshot:
    kube, cluster, job = context.kube, snapshot.cluster or {}, snapshot.kuberay.body
    if job and snapshot.kuberay.stage is Stage.HELD:
        # Its status has moved on since it was made.
        if job := kube.get(JOBS, snapshot.namespace, name_of(job)):
            kube.patch(JOBS, job, {"metadata": {"ownerReferences": [owner_reference(cluster)]}})
    elif job:
        # The operator would make a deleted Job again.
        kube.patch(JOBS, job, {"spec": {"suspend": True}})
        logs.info(f"suspended KubeRay's cleanup Job {name_of(job)}")
    else:
        try:
            job = kube.create(JOBS, kuberay_job.placeholder(cluster, context.settings.image))
        except Stale:
            # Unless the operator or a replica was quicker, it is a namesake's, and serves as well.
            found = kube.get(JOBS, snapshot.namespace, kuberay_job.job_name(cluster))
            if is_owned_by(found, uid_of(cluster)) or kuberay_job.is_placeholder(found):
                raise
        else:
            return replace(snapshot, kuberay=KubeRayJob(Stage.HELD, job))
    return snapshot


def _let_kuberay_purge(context: Context, snapshot: Snapshot) -> Snapshot:
    """The label first, or the operator would meet the policy. Its change wakes the operator."""
    kube, cluster = context.kube, snapshot.cluster or {}
    if not kuberay_job.is_allowed(cluster):
        labels = {names.KUBERAY_JOB_LABEL: uid_of(cluster)}
        cluster = kube.patch(RAY_CLUSTERS, cluster, {"metadata": {"labels": labels}})
    if snapshot.kuberay.body:
        kube.delete(JOBS, snapshot.kuberay.body)
    logs.info("KubeRay's cleanup Job may run")
    return replace(snapshot, cluster=cluster, kuberay=KubeRayJob(Stage.EXPECTED))


def _release_cluster(context: Context, snapshot: Snapshot, step: steps.Release) -> Snapshot:
    for claim in (each for each in snapshot.own_claims if each.settled and each.published):
        # Now, or the garbage collector would set about the same.
        with suppress(KubeError):
            withdraw(context, claim)
            snapshot = snapshot.with_claim(replace(claim, published=""))
    labels: Obj = {names.CLAIMED_LABEL: "true"} if snapshot.own_claims else {}
    if names.KUBERAY_FINALIZER in step.finalizers and kuberay_job.is_allowed(step.obj):
        # The operator goes on for as long as any finalizer holds the cluster.
        labels[names.KUBERAY_JOB_LABEL] = None
    released = release(context, step, {"labels": labels} if labels else {})
    if finalizers_of(released) != finalizers_of(step.obj) and not context.kube.dry_run:
        logs.info("released the cluster")
        metrics.DELETION_SECONDS.observe(time.time() - (deleted_at(step.obj) or time.time()))
        if (owner := snapshot.owner) and not is_deleting(owner):
            context.revisit(
                Function.FINALIZER_CLEANUP, snapshot.namespace, name_of(owner), owner["kind"]
            )
    return replace(snapshot, cluster=released)


def release(context: Context, step: steps.Release, marks: Obj | None = None) -> Obj | None:
    """Removes these finalizers and no other, from this object and no namesake."""
    obj: Obj | None = step.obj
    resource = OWNERS.get(step.obj["kind"], RAY_CLUSTERS)

    def remove() -> Obj | None:
        nonlocal obj
        if obj is None or uid_of(obj) != uid_of(step.obj):
            return None
        kept = [each for each in finalizers_of(obj) if each not in step.finalizers]
        metadata = {"finalizers": kept} | (marks or {})
        try:
            context.kube.patch(resource, obj, {"metadata": metadata})
        except NamespaceGone:
            logs.warning(f"cannot release it until namespace {namespace_of(obj)} is created again")
            return obj
        except Gone:
            logs.debug("somebody else has released it")
        except Stale:
            # An owner's new annotations must go on record first, so its caller starts again.
            if resource is RAY_CLUSTERS:
                obj = context.kube.get(resource, namespace_of(obj), name_of(obj))
            raise
        # The answer to the last finalizer's removal still lists it.
        return obj | {"metadata": obj["metadata"] | metadata}

    return until_fresh(remove) if resource is RAY_CLUSTERS else remove()


def _end(context: Context, claim: Claim) -> None:
    if claim.published:
        withdraw(context, claim)
    if claim.is_guarded:
        claim = store(context, claim)
    try:
        context.kube.delete(CLAIMS, claim.stored, only_as_read=True)
    except Stale:
        # An audit event may have left the deleter's name on it, and found no Event yet.
        with suppress(KubeError):
            latest = context.kube.get(CLAIMS, context.settings.namespace, claim.name)
            if latest and (user := Claim.read(latest).deleted_by):
                for name in context.recorder.recent_names(claim.cluster.uid):
                    name_deleter(
                        context, context.kube.get(EVENTS, claim.cluster.namespace, name), user
                    )
        context.kube.delete(CLAIMS, claim.stored)


def _call_the_next(context: Context, claim: Claim) -> None:
    """The server answers again, or has room. Two for each, so that its queue empties quickly."""
    if claim.jobs_started or claim.attempts > 1:
        with suppress(KubeError):
            found = context.kube.scan(
                CLAIMS, context.settings.namespace, labels=queue_selector(claim)
            )
            queued, home = map(Claim.read, islice(found, PAGE_SIZE)), claim.cluster.namespace
            for each in nsmallest(
                2, queued, key=lambda c: (not c.is_awaited, c.cluster.namespace != home)
            ):
                _wake(context, each)


def name_deleter(context: Context, event: Obj | None, user: str) -> None:
    is_nameless = event and not annotations_of(event).get(_DELETER_ANNOTATION)
    if event and is_nameless and text(event, "reason").startswith("RedisCleanup"):
        message = text(event, "message") + messages.attribution(user)
        changes = {"message": message, "metadata": {"annotations": {_DELETER_ANNOTATION: user}}}
        context.kube.patch(EVENTS, event, changes)
