"""worker_group_guard: reports a removed worker group that the admission policy let through."""

import time

from cloudevents.http import CloudEvent

from raywarden.audit.records import AuditRecord
from raywarden.platform import logs
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.hints import Cause, Hint, read_hint
from raywarden.platform.kube import EVENTS, PODS, RAY_CLUSTERS, REVISIONS, KubeError, Stale
from raywarden.platform.memo import Memo
from raywarden.platform.names import Reason
from raywarden.platform.objects import (
    Obj,
    generation_of,
    integer,
    is_deleting,
    listing,
    name_of,
    namespace_of,
    reference,
    text,
    uid_of,
    version_of,
)
from raywarden.platform.recorder import event_name
from raywarden.platform.times import DAY
from raywarden.platform.turns import Turns
from raywarden.ray.fault_tolerance import is_managed_elsewhere
from raywarden.ray.groups import group_names
from raywarden.ray.pods import list_pods
from raywarden.worker_groups import baseline as baselines
from raywarden.worker_groups.baseline import Baseline, Removal
from raywarden.worker_groups.verdict import (
    consented_groups,
    is_consented,
    recreates_pods,
    removed_groups,
)

# Enough for the edits that can fall within one audit batch.
_REMOVALS_KEPT = 5


class WorkerGroupGuard:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._turns = Turns(self._can_skip)
        self._handled: Memo[str] = Memo(20_000, DAY)

    def __call__(self, event: CloudEvent) -> None:
        hint = read_hint(event.get_attributes(), event.data)
        if not (
            hint and hint.kind == "RayCluster" and self._context.settings.watches(hint.namespace)
        ):
            logs.debug("not an event for this function")
            return
        with logs.bound(cluster=f"{hint.namespace}/{hint.name}"):
            if hint.cause is not Cause.AUDIT:
                key = (hint.namespace, hint.name)
                self._turns.run(key, hint, lambda: until_fresh(lambda: self._visit(hint, None)))
            elif (record := AuditRecord.from_hint(hint)).may_remove_groups:
                until_fresh(lambda: self._visit(hint, record))

    def _can_skip(self, hint: Hint) -> bool:
        if hint.cause is Cause.DELETE or is_deleting(hint.payload):
            return True
        return self._handled.get(uid_of(hint.payload)) == baselines.watched_digest(hint.payload)

    def _visit(self, hint: Hint, record: AuditRecord | None) -> None:
        kube, started = self._context.kube, time.time()
        cluster = kube.get(RAY_CLUSTERS, hint.namespace, hint.name)
        if cluster is None or is_deleting(cluster) or is_managed_elsewhere(cluster):
            logs.debug("there is no such cluster to guard")
            return
        revision = kube.get(REVISIONS, hint.namespace, baselines.revision_name(cluster))
        baseline = baselines.read_baseline(revision)
        if baseline and baseline.generation > generation_of(cluster):
            # Either another replica saw a later spec, or the baseline is not to be believed.
            if version_of(kube.get(RAY_CLUSTERS, hint.namespace, hint.name)) != version_of(cluster):
                raise Stale(409, "the cluster changed during the visit")
            baseline = None
        watched = baselines.watched_digest(cluster)
        if baseline is None or baseline.watched != watched:
            baseline = self._compare(cluster, baseline, integer(revision, "revision"))
            baseline.watched, baseline.time = watched, started
            baseline.generation = generation_of(cluster)
            revision = self._store(baseline, cluster, revision)
        else:
            logs.debug("the worker groups have not changed")
        self._handled.put(uid_of(cluster), watched)
        if record and record.user and record.uid in ("", uid_of(cluster)):
            credited = [self._credit(cluster, removal, record) for removal in baseline.removals]
            if any(credited):
                self._store(baseline, cluster, revision)

    def _store(self, baseline: Baseline, cluster: Obj, revision: Obj | None) -> Obj | None:
        kube = self._context.kube
        write = kube.replace if revision else kube.create
        try:
            return write(REVISIONS, baselines.revision_holding(baseline, cluster, revision))
        except KubeError as error:
            if not error.is_refusal:
                raise
            logs.warning(f"cannot store the worker-group baseline: {error}")
            return revision

    def _compare(self, cluster: Obj, earlier: Baseline | None, revision: int) -> Baseline:
        context, groups = self._context, list(dict.fromkeys(group_names(cluster)))
        earlier = earlier or Baseline(groups)
        removed = removed_groups(earlier.groups, groups)
        consented = consented_groups(cluster)
        # After a removal no pod may be missed. A look for old strays can do with the cache.
        since = None if removed or consented else ""
        pods = list_pods(context, namespace_of(cluster), name_of(cluster), since)
        strays = baselines.stray_pods(cluster, pods)
        if strays:
            self._require_same_spec(cluster)
        doomed = [
            pod for group in strays if is_consented(group, consented) for pod in strays[group]
        ]

        def report(opening: str, which: list[str], key: str) -> None:
            theirs = [pod for group in which for pod in strays.get(group, ())]
            stranded = [pod for pod in theirs if pod not in doomed]
            is_replaced = recreates_pods(cluster) and bool(removed)
            message = (
                f"{opening} The Recreate strategy replaces every pod."
                if is_replaced
                else baselines.removal_message(
                    opening, stranded, [p for p in theirs if p in doomed]
                )
            )
            is_agreed = is_replaced or all(is_consented(group, consented) for group in which)
            context.recorder.record(
                reference(cluster), Reason.GROUP_REMOVED, message, key=key, is_warning=not is_agreed
            )

        removals = earlier.removals
        if removed:
            key = f"removal {revision} {earlier.watched}"
            report(f"Worker groups [{listing(removed)}] were removed from the spec.", removed, key)
            window = (earlier.generation, generation_of(cluster), earlier.time, time.time())
            removals = [*removals, Removal(removed[:100], key, *window)][-_REMOVALS_KEPT:]
        if older := sorted(strays.keys() - {*removed, *earlier.reported}):
            opening = f"Pods remain of worker groups [{listing(older)}], which are not in the spec."
            report(opening, older, f"strays {older}")
        for pod in doomed:
            context.kube.delete(PODS, pod)
            logs.info(f"leftover pod {name_of(pod)} has consent to be deleted")
        return Baseline(groups, reported=sorted(strays), removals=removals)

    def _require_same_spec(self, cluster: Obj) -> None:
        """The pods of a group that was added a moment ago must not pass for leftovers."""
        latest = self._context.kube.get(RAY_CLUSTERS, namespace_of(cluster), name_of(cluster))
        if not latest or baselines.watched_digest(latest) != baselines.watched_digest(cluster):
            raise Stale(409, "the cluster changed during the visit")

    def _credit(self, cluster: Obj, removal: Removal, record: AuditRecord) -> bool:
        sentence = baselines.credit(removal, record)
        name = event_name(reference(cluster), Reason.GROUP_REMOVED, removal.event_key)
        if sentence and (event := self._context.kube.get(EVENTS, namespace_of(cluster), name)):
            message = text(event, "message").partition(baselines.REMOVED_BY)[0] + sentence
            self._context.kube.patch(EVENTS, event, {"message": message})
        return bool(sentence)
