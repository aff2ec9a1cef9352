"""worker_group_guard: reports a removed worker group, and drains or deletes its pods."""

import time
from contextlib import ExitStack

from cloudevents.http import CloudEvent
from msgspec.structs import replace

from raywarden.audit.record import AuditRecord
from raywarden.audit.signature import Signer
from raywarden.platform import logs
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.eventing.hints import Cause, Hint, read_hint
from raywarden.platform.eventing.turns import Turns
from raywarden.platform.kube.objects import is_deleting, uid_of
from raywarden.platform.memo import Memo
from raywarden.platform.times import DAY
from raywarden.worker_groups.apply import apply
from raywarden.worker_groups.baseline import watched_digest
from raywarden.worker_groups.decide import decide
from raywarden.worker_groups.observe import observe
from raywarden.worker_groups.snapshot import Plan, Snapshot


class WorkerGroupGuard:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._signer = Signer(context.settings.namespace, context.kube)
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
                self._turns.run(key, hint, lambda: until_fresh(lambda: self._reconcile(hint, None)))
            elif (record := self._signer.verified(hint)).may_remove_groups:
                until_fresh(lambda: self._reconcile(hint, record))

    def _can_skip(self, hint: Hint) -> bool:
        if hint.cause is Cause.DELETE or is_deleting(hint.payload):
            return True
        return self._handled.get(uid_of(hint.payload)) == watched_digest(hint.payload)

    def _reconcile(self, hint: Hint, record: AuditRecord | None) -> None:
        if seen := look(self._context, hint.namespace, hint.name, record):
            cluster = seen[0].cluster
            self._handled.put(uid_of(cluster), watched_digest(cluster))


def look(
    context: Context,
    namespace: str,
    name: str,
    record: AuditRecord | None = None,
    *,
    is_uninstalling: bool = False,
) -> tuple[Snapshot, Plan] | None:
    """Observes, decides and applies once. None if there is no such cluster to guard."""
    with ExitStack() as stack:
        found = observe(context, namespace, name, stack)
        if found is None:
            logs.debug("there is no such cluster to guard")
            return None
        snapshot = replace(found[0], is_uninstalling=is_uninstalling)
        plan = decide(snapshot, record, time.time())
        apply(context, snapshot, found[1], plan)
    return snapshot, plan
