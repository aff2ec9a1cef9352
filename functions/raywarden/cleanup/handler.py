"""The two cleanup functions. An event only says which cluster or owner to look at."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from cloudevents.http import CloudEvent
from msgspec.structs import replace

from raywarden.audit.record import AuditRecord
from raywarden.audit.signature import Signer
from raywarden.cleanup.apply.publish import serve_request
from raywarden.cleanup.apply.results import record_deleter
from raywarden.cleanup.apply.store import refile
from raywarden.cleanup.decide.step import deadline_step, record_step, urgent_step
from raywarden.cleanup.model import Snapshot
from raywarden.cleanup.model.jobs import ending_of
from raywarden.cleanup.model.wishes import recorded_annotations
from raywarden.cleanup.observe.fleet import fill_indexes
from raywarden.cleanup.observe.step import Paused, claimed_names, cluster_names, observe
from raywarden.cleanup.reconcile import reconcile, reconcile_owner, release_despite_dry_run
from raywarden.cleanup.scan import Scan
from raywarden.platform import logs, names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.eventing.hints import (
    CLAIM_KIND,
    SCAN_KIND,
    VIEW_KIND,
    Cause,
    Hint,
    departing_namespace,
    read_hint,
)
from raywarden.platform.eventing.turns import Turns
from raywarden.platform.kube.api import OWNERS
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    dig,
    digest,
    finalizers_of,
    generation_of,
    is_deleting,
    is_held,
    label_of,
    owner_of,
    text,
    true_condition,
    uid_of,
    version_of,
)
from raywarden.platform.memo import Memo
from raywarden.platform.times import DAY
from raywarden.ray.fault_tolerance import head_digest, loses_its_volume, may_name_redis, wants_claim
from raywarden.ray.job_attempts import Attempt, attempt_on

_FINISHED = "finished"
# This many deletions at once in one replica are a burst.
_BURST = 8


def _fingerprint(cluster: Obj) -> str:
    """Changes with anything on the cluster that its claim depends on; not with status or scale."""
    marks = (finalizers_of(cluster), label_of(cluster, names.CLAIMED_LABEL))
    return digest(
        head_digest(cluster), *marks, recorded_annotations(cluster), owner_of(cluster, *OWNERS)
    )


def _pod_fingerprint(pod: Obj) -> str:
    is_ready, ip = bool(true_condition(pod, "Ready")), dig(pod, "status", "podIP")
    phase = dig(pod, "status", "phase")
    return digest(is_ready, ip, phase, is_deleting(pod), bool(ending_of(pod)))


def _owner_fingerprint(owner: Obj) -> str:
    result = attempt_on(cluster := text(owner, "status", "rayClusterName"), owner)
    marks = (recorded_annotations(owner), generation_of(owner), is_held(owner))
    return digest(*marks, result, result is Attempt.UNKNOWN or cluster)


class FinalizerCleanup:
    """Claims a cluster's Redis state, and purges it when the cluster is deleted."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._signer = Signer(context.settings.namespace, context.kube)
        self._turns = Turns(self._can_skip)
        # By UID: each object as it was when last brought in line.
        self._handled: Memo[str] = Memo(20_000, DAY)
        self._paused: Memo[Paused] = Memo(1000, 60)
        self._deleting: set[int] = set()

    def __call__(self, event: CloudEvent) -> None:
        if namespace := departing_namespace(event.get_attributes(), event.data):
            self._save_credentials(namespace)
            return
        hint = read_hint(event.get_attributes(), event.data)
        # Whatever was claimed before its namespace left the list is still seen to its end.
        if hint is None or not (
            hint.cause is Cause.REVISIT or self._context.settings.watches(hint.namespace)
        ):
            logs.debug("not an event for this function")
            return
        if hint.kind == VIEW_KIND:
            self._serve_request(hint)
            return
        if hint.kind == SCAN_KIND:
            self._turns.run((hint.kind, hint.name), hint, Scan(self._context, hint.name).advance)
            return
        if hint.kind == CLAIM_KIND:
            if claim := until_fresh(lambda: refile(self._context, hint.name)):
                cluster = claim.spec.cluster
                self._take_turn(Hint(Cause.REVISIT, "RayCluster", cluster.namespace, cluster.name))
            return
        if hint.cause is Cause.AUDIT:
            # First, so that the result can name the user.
            record = self._signer.verified(hint)
            if record.verb == "delete" and record.user:
                until_fresh(lambda: record_deleter(self._context, record))
        if hint.kind in OWNERS:
            key = (hint.kind, hint.namespace, hint.name)
            if not self._turns.run(key, hint, lambda: self._reconcile_owner(hint, self._take_turn)):
                self._reconcile_owner(hint, self._hurry)
            return
        self._take_turn(hint)
        if hint.kind == "Pod" and uid_of(hint.payload):
            self._handled.put(uid_of(hint.payload), _pod_fingerprint(hint.payload))

    def _serve_request(self, hint: Hint) -> None:
        if claim := until_fresh(lambda: serve_request(self._context, hint.namespace, hint.name)):
            self._take_turn(
                Hint(Cause.REVISIT, "RayCluster", hint.namespace, claim.spec.cluster.name)
            )

    def _save_credentials(self, namespace: str) -> None:
        """Nothing watches Secrets, and Kubernetes is about to delete these."""
        context = self._context
        for name in (
            claimed_names(context, namespace) if context.settings.watches(namespace) else ()
        ):
            until_fresh(partial(self._record, namespace, name))

    def _record(self, namespace: str, name: str) -> None:
        reconcile(self._context, observe(self._context, namespace, name), record_step)

    def _take_turn(self, hint: Hint) -> None:
        def work() -> None:
            with logs.bound(cluster=f"{hint.namespace}/{hint.name}"):
                until_fresh(lambda: self._reconcile(hint))

        is_done = self._turns.run((hint.namespace, hint.name), hint, work)
        if not is_done and hint.kind == "RayCluster" and hint.cause is not Cause.DELETE:
            self._hurry(hint)

    def _hurry(self, hint: Hint) -> None:
        """The thread whose turn it is may be waiting for a Redis."""
        look = partial(observe, self._context, hint.namespace, hint.name)
        with logs.bound(cluster=f"{hint.namespace}/{hint.name}"):
            until_fresh(lambda: reconcile(self._context, look(), urgent_step))

    def _can_skip(self, hint: Hint) -> bool:
        """From the payload alone. If it lied, the next sweep makes up for it."""
        payload, uid = hint.payload, uid_of(hint.payload)
        if hint.cause is Cause.AUDIT:
            # Such as an autoscaler's. If it did matter, the watch tells of it.
            record = AuditRecord.from_hint(hint)
            if record.verb == "patch" and not record.may_remove_groups:
                return True
        if not uid or hint.kind == "Job":
            return False
        if hint.kind == "Pod":
            is_plain = annotations_of(payload).get(names.FT_ENABLED_ANNOTATION) == "false"
            is_known = self._handled.get(uid) == _pod_fingerprint(payload)
            return is_plain or (hint.cause is Cause.UPDATE and is_known)
        is_leaving = is_deleting(payload) or hint.cause is Cause.DELETE
        if hint.kind in OWNERS:
            if is_leaving:
                return hint.cause is Cause.DELETE or not is_held(payload)
            return self._handled.get(uid) == _owner_fingerprint(payload)
        is_marked = is_held(payload) or label_of(payload, names.CLAIMED_LABEL)
        may_need_a_word = may_name_redis(payload) or loses_its_volume(payload)
        if not (wants_claim(payload) or is_marked or (may_need_a_word and not is_leaving)):
            return True
        return self._handled.get(uid) == (_FINISHED if is_leaving else _fingerprint(payload))

    def _reconcile(self, hint: Hint) -> None:
        key = namespace, name = hint.namespace, hint.name
        paused = self._paused.get(key) if hint.kind == "Pod" else None
        self._paused.drop(key)
        snapshot = observe(self._context, namespace, name, paused)
        uid = uid_of(snapshot.cluster)
        self._handled.drop(uid)
        with self._counting(snapshot) as is_burst:
            # What is put off is asked for by a revisit.
            snapshot = replace(snapshot, is_hurried=is_burst and hint.cause is not Cause.REVISIT)
            snapshot = reconcile(
                self._context, snapshot, has_news=partial(self._turns.has_news, key)
            )
        if snapshot.waits_only_for_pods:
            self._paused.put(key, Paused(snapshot.claims[0], version_of(snapshot.cluster)))
            fill_indexes(self._context)
        release_despite_dry_run(self._context, namespace, name)
        is_settled = {claim.status.settled for claim in snapshot.own_claims} == {True}
        if snapshot.cluster and snapshot.is_live and not snapshot.refusal:
            self._handled.put(uid, _fingerprint(snapshot.cluster))
        elif is_settled and not snapshot.is_waiting:
            self._handled.put(uid, _FINISHED)

    @contextmanager
    def _counting(self, snapshot: Snapshot) -> Iterator[bool]:
        if snapshot.is_waiting:
            self._deleting.add(threading.get_ident())
        try:
            yield len(self._deleting) >= _BURST
        finally:
            self._deleting.discard(threading.get_ident())

    def _reconcile_owner(self, hint: Hint, visit: Callable[[Hint], None]) -> None:
        def once() -> None:
            if owner := self._context.kube.get(OWNERS[hint.kind], hint.namespace, hint.name):
                for name in () if is_deleting(owner) else cluster_names(self._context, owner):
                    visit(Hint(Cause.REVISIT, "RayCluster", hint.namespace, name))
                reconcile_owner(self._context, owner)
                self._handled.put(uid_of(owner), _owner_fingerprint(owner))

        until_fresh(once)


class CleanupDeadline:
    """Warns, then releases a cluster whose cleanup failed or took too long.

    It dials no Redis and starts no Job, so nothing that holds up finalizer_cleanup can hold it up.
    """

    def __init__(self, context: Context) -> None:
        self._context = context

    def __call__(self, event: CloudEvent) -> None:
        if hint := read_hint(event.get_attributes(), event.data):
            with logs.bound(cluster=f"{hint.namespace}/{hint.name}"):
                until_fresh(lambda: self._reconcile(hint))

    def _reconcile(self, hint: Hint) -> None:
        context = self._context
        if hint.kind in OWNERS:
            owner = context.kube.get(OWNERS[hint.kind], hint.namespace, hint.name)
            if owner and is_deleting(owner):
                reconcile_owner(context, owner)
        elif (snapshot := observe(context, hint.namespace, hint.name)).is_waiting:
            reconcile(context, snapshot, deadline_step)
            release_despite_dry_run(context, hint.namespace, hint.name)
        else:
            logs.debug("no cluster of that name is waiting to be released")
