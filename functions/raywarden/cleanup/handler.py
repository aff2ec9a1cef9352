"""finalizer_cleanup: claims a cluster's Redis state, and purges it when the cluster is deleted."""

from cloudevents.http import CloudEvent

from raywarden.audit.records import AuditRecord
from raywarden.cleanup.adoption import adopt, restore_annotations
from raywarden.cleanup.attribution import record_deleter
from raywarden.cleanup.departure import advance, close, depart
from raywarden.cleanup.owners import (
    cluster_names,
    pins_its_clusters,
    release_idle_owner,
    release_owner,
    warn_if_pinned,
)
from raywarden.cleanup.policy import recorded_annotations
from raywarden.cleanup.release import despite_dry_run, let_go_unpurged
from raywarden.cleanup.visit import Visit
from raywarden.platform import logs, names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.hints import Cause, Hint, read_hint
from raywarden.platform.kube import OWNERS
from raywarden.platform.memo import Memo
from raywarden.platform.names import Function
from raywarden.platform.objects import (
    Obj,
    annotations_of,
    dig,
    digest,
    finalizers_of,
    is_deleting,
    is_held,
    label_of,
    name_of,
    owner_of,
    uid_of,
)
from raywarden.platform.times import DAY
from raywarden.platform.turns import Turns
from raywarden.ray.fault_tolerance import wants_claim

_FINISHED = "finished"


def fingerprint(cluster: Obj) -> str:
    """Changes with anything on the cluster that its claim depends on; not with status or scale."""
    return digest(
        uid_of(cluster),
        dig(cluster, "spec", "gcsFaultToleranceOptions"),
        dig(cluster, "spec", "headGroupSpec"),
        dig(cluster, "spec", "managedBy"),
        recorded_annotations(cluster),
        finalizers_of(cluster),
        label_of(cluster, names.CLAIMED_LABEL),
        owner_of(cluster, "RayService", "RayJob"),
    )


def _owner_fingerprint(owner: Obj) -> str:
    return digest(recorded_annotations(owner), pins_its_clusters(owner), is_held(owner))


class FinalizerCleanup:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._turns = Turns(self._can_skip)
        # By UID: each object as it was when last brought in line.
        self._handled: Memo[str] = Memo(20_000, DAY)

    def __call__(self, event: CloudEvent) -> None:
        hint = read_hint(event.get_attributes(), event.data)
        # Whatever was claimed before its namespace left the list is still seen to its end.
        if hint is None or not (
            hint.cause is Cause.REVISIT or self._context.settings.watches(hint.namespace)
        ):
            logs.debug("not an event for this function")
            return
        if hint.kind in OWNERS:
            key = (hint.kind, hint.namespace, hint.name)
            self._turns.run(key, hint, lambda: until_fresh(lambda: self._visit_owner(hint)))
            return
        self._take_turn(hint)
        if hint.cause is Cause.AUDIT:
            record = AuditRecord.from_hint(hint)
            if record.verb == "delete" and record.user:
                until_fresh(lambda: record_deleter(self._context, record))

    def _take_turn(self, hint: Hint) -> None:
        def work() -> None:
            with logs.bound(cluster=f"{hint.namespace}/{hint.name}"):
                until_fresh(lambda: self._visit_cluster(hint.namespace, hint.name))

        self._turns.run((hint.namespace, hint.name), hint, work)

    def _can_skip(self, hint: Hint) -> bool:
        """From the payload alone. If it lied, the next sweep makes up for it."""
        payload, uid = hint.payload, uid_of(hint.payload)
        if not uid or hint.kind == "Job":
            return False
        if hint.kind == "Pod":
            is_plain = annotations_of(payload).get(names.FT_ENABLED_ANNOTATION) == "false"
            return is_plain or hint.cause is Cause.UPDATE
        is_leaving = is_deleting(payload) or hint.cause is Cause.DELETE
        if hint.kind in OWNERS:
            if is_leaving:
                return hint.cause is Cause.DELETE or not is_held(payload)
            return self._handled.get(uid) == _owner_fingerprint(payload)
        if not (wants_claim(payload) or is_held(payload) or label_of(payload, names.CLAIMED_LABEL)):
            return True
        return self._handled.get(uid) == (_FINISHED if is_leaving else fingerprint(payload))

    def _visit_cluster(self, namespace: str, name: str) -> None:
        visit = Visit(self._context, namespace, name)
        restore_annotations(visit)
        cluster = visit.cluster
        left_behind = [claim for claim in visit.claims if not visit.cluster_of(claim)]
        if cluster is None:
            logs.debug("the cluster does not exist", claims=len(left_behind))
        elif not is_deleting(cluster):
            adopt(visit, cluster)
            self._handled.put(uid_of(cluster), fingerprint(visit.cluster or cluster))
        else:
            self._handled.drop(uid_of(cluster))
            depart(visit, cluster)
            if self._context.settings.dry_run:
                let_go_unpurged(despite_dry_run(self._context), namespace, name)
            elif visit.own_claims and all(claim.is_settled for claim in visit.own_claims):
                self._handled.put(uid_of(cluster), _FINISHED)
        for claim in left_behind:
            advance(visit, claim)
            close(visit, claim)
        was_released = is_deleting(cluster) and is_held(cluster) and not is_held(visit.cluster)
        if was_released and visit.owner and not is_deleting(visit.owner):
            owner = visit.owner
            self._context.revisit(
                Function.FINALIZER_CLEANUP, namespace, name_of(owner), owner["kind"]
            )

    def _visit_owner(self, hint: Hint) -> None:
        context = self._context
        owner = context.kube.get(OWNERS[hint.kind], hint.namespace, hint.name)
        if owner is None:
            return
        if is_deleting(owner):
            release_owner(despite_dry_run(context), owner)
            return
        warn_if_pinned(context, owner)
        for name in cluster_names(context, owner):
            self._take_turn(Hint(Cause.REVISIT, "RayCluster", hint.namespace, name))
        release_idle_owner(despite_dry_run(context), owner)
        self._handled.put(uid_of(owner), _owner_fingerprint(owner))
