"""Who deleted a cluster, as an audit event tells it. It is shown to people and decides nothing."""

from collections.abc import Iterable

from raywarden.audit.record import AuditRecord
from raywarden.cleanup.apply.step import name_deleter
from raywarden.cleanup.apply.store import store
from raywarden.cleanup.observe.lookups import look_up
from raywarden.platform.context import Context
from raywarden.platform.eventing.recorder import COMPONENT
from raywarden.platform.kube.api import EVENTS
from raywarden.platform.kube.objects import Obj, created_at, text, uid_of

# Timestamps on objects are cut to the second, and two clocks are involved.
_CLOCK_SLACK = 2


def record_deleter(context: Context, record: AuditRecord) -> None:
    snapshot = look_up(context, record.namespace, record.name)
    live_uid = uid_of(snapshot.cluster) if snapshot.is_live else ""
    for claim in snapshot.claims:
        is_older = created_at(claim.stored) <= record.time + _CLOCK_SLACK
        is_it = record.uid == claim.spec.cluster.uid if record.uid else is_older
        if is_it and claim.spec.cluster.uid != live_uid and not claim.status.deleted_by:
            store(context, claim.having(deleted_by=record.user))

    # The audit event may come half a minute after the cluster and its claim have gone.
    for event in _events_about(context, record, has_claims=bool(snapshot.claims)):
        uid = text(event, "involvedObject", "uid")
        is_it = record.uid == uid if record.uid else created_at(event) >= record.time - _CLOCK_SLACK
        if is_it and uid != live_uid:
            name_deleter(context, event, record.user)


def _events_about(context: Context, record: AuditRecord, *, has_claims: bool) -> Iterable[Obj]:
    """Events have no watch cache, so listing them reads every one in the namespace from etcd."""
    if known := () if has_claims else context.recorder.recent_names(record.uid):
        return filter(None, (context.kube.get(EVENTS, record.namespace, name) for name in known))
    fields = f"involvedObject.kind=RayCluster,involvedObject.name={record.name},source={COMPONENT}"
    return context.kube.scan(EVENTS, record.namespace, fields=fields)
