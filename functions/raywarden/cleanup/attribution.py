"""Who deleted a cluster, as an audit event tells it. It is shown to people and decides nothing."""

from collections.abc import Iterable

from raywarden.audit.records import AuditRecord
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.messages import DELETED_BY, attribution
from raywarden.cleanup.visit import Visit, save
from raywarden.platform.context import Context
from raywarden.platform.kube import EVENTS
from raywarden.platform.objects import Obj, created_at, is_deleting, text, uid_of
from raywarden.platform.recorder import COMPONENT

# Timestamps on objects are cut to the second, and two clocks are involved.
_CLOCK_SLACK = 2


def record_deleter(context: Context, record: AuditRecord) -> None:
    visit = Visit(context, record.namespace, record.name)
    live_uid = "" if is_deleting(visit.cluster) else uid_of(visit.cluster)
    for claim in visit.claims:
        if record.uid:
            is_it = record.uid == claim.cluster_uid
        else:
            is_it = created_at(claim.body) <= record.time + _CLOCK_SLACK
        if is_it and claim.cluster_uid != live_uid and not claim.status.get("deletedBy"):
            claim.set_status(deletedBy=record.user)
            save(context, claim)

    # The audit event may come half a minute after the cluster and its claim have gone.
    for event in _events_about(visit, record):
        uid = text(event, "involvedObject", "uid")
        is_it = record.uid == uid if record.uid else created_at(event) >= record.time - _CLOCK_SLACK
        if is_it and uid != live_uid:
            _name_on(context, event, record.user)


def pass_on_deleter(context: Context, claim: Claim) -> None:
    """From a claim that is about to end, to Events that were written in ignorance of the name."""
    if user := text(claim.status, "deletedBy"):
        for name in context.recorder.recent_names(claim.cluster_uid):
            if event := context.kube.get(EVENTS, claim.namespace, name):
                _name_on(context, event, user)


def _name_on(context: Context, event: Obj, user: str) -> None:
    message = text(event, "message")
    if text(event, "reason").startswith("RedisCleanup") and DELETED_BY not in message:
        context.kube.patch(EVENTS, event, {"message": message + attribution(user)})


def _events_about(visit: Visit, record: AuditRecord) -> Iterable[Obj]:
    """Events have no watch cache, so listing them reads every one in the namespace from etcd."""
    kube = visit.context.kube
    known = () if visit.claims else visit.context.recorder.recent_names(record.uid)
    if known:
        return filter(None, (kube.get(EVENTS, record.namespace, name) for name in known))
    fields = f"involvedObject.kind=RayCluster,involvedObject.name={record.name},source={COMPONENT}"
    return kube.scan(EVENTS, record.namespace, fields=fields)
