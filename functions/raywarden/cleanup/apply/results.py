"""Telling a claim's results, and who caused them. That name is shown, and decides nothing."""

import re
import time
from collections.abc import Iterable

from raywarden.audit.record import AuditRecord
from raywarden.cleanup.apply.store import store
from raywarden.cleanup.messages import causes, outcomes
from raywarden.cleanup.model import Claim, Report, Snapshot, steps
from raywarden.cleanup.model.claim_body import owner_selector
from raywarden.cleanup.observe.credentials import read_namespace
from raywarden.cleanup.observe.lookups import look_up
from raywarden.platform.context import Context
from raywarden.platform.eventing.recorder import COMPONENT
from raywarden.platform.kube.api import CLAIMS, EVENTS, OWNERS
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    created_at,
    is_deleting,
    reference,
    text,
    uid_of,
)
from raywarden.platform.times import parse_time

# On an Event, for an audit event that comes after the claim has gone.
_DELETER, _OWNER, _DELETED_AT = (
    f"raywarden.dev/{key}" for key in ("deleted-by", "owner", "deleted-at")
)
# Timestamps on objects are cut to the second, and two clocks are involved.
_CLOCK_SLACK = 2
_CONTROLLER = re.compile(
    r"system:(kube-|serviceaccount:(kube-system:|.*:.*(kuberay|ray-operator)))"
)


def tell(context: Context, snapshot: Snapshot, step: steps.Update, report: Report) -> None:
    """On the cluster; on the claim where the cluster's namespace is gone or refuses Events."""
    claim, spec = step.claim, step.claim.spec
    about = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "uid": spec.cluster.uid}
    about |= {"namespace": spec.cluster.namespace, "name": spec.cluster.name}
    places = [about] if snapshot.cluster_of(claim) or read_namespace(context, claim) else []
    places += [reference(claim.stored)] if uid_of(claim.stored) else []
    notes = (
        {_DELETER: claim.status.deleted_by} if claim.status.deleted_by or spec.purge_asked else {}
    )
    if spec.owner:
        notes |= {_OWNER: f"{spec.owner.kind}/{spec.owner.name}", _DELETED_AT: spec.deleted_at}
    owner = snapshot.owner_for(claim)
    context.recorder.record(
        about,
        report.reason,
        report.message,
        key=claim.name + report.key,
        places=places,
        annotations=notes or None,
        is_warning=report.is_warning,
        details=outcomes.details(snapshot, step, report, time.time()),
        owner=reference(owner) if owner and not is_deleting(owner) else None,
    )


def record_deleter(context: Context, record: AuditRecord) -> None:
    if not _CONTROLLER.match(record.user):
        (_record_owners if record.kind in OWNERS else _record_clusters)(context, record)


def _record_clusters(context: Context, record: AuditRecord) -> None:
    # An account that deletes an owner's cluster is the operator, whatever it is called.
    is_account = record.user.startswith("system:serviceaccount:")
    snapshot = look_up(context, record.namespace, record.name)
    live_uid = uid_of(snapshot.cluster) if snapshot.is_live else ""
    for claim in snapshot.claims:
        is_older = created_at(claim.stored) <= record.time + _CLOCK_SLACK
        is_it = record.uid == claim.spec.cluster.uid if record.uid else is_older
        if is_it and claim.spec.cluster.uid != live_uid and not (is_account and claim.spec.owner):
            _name_on_claim(context, claim, record.user)
    # The audit event may come half a minute after the cluster and its claim have gone.
    for event in _events_about(context, record, has_claims=bool(snapshot.claims)):
        uid = text(event, "involvedObject", "uid")
        is_it = record.uid == uid if record.uid else created_at(event) >= record.time - _CLOCK_SLACK
        if is_it and uid != live_uid and not (is_account and _OWNER in annotations_of(event)):
            name_deleter(context, event, record.user)


def _record_owners(context: Context, record: AuditRecord) -> None:
    """Only on the clusters that went because of it."""

    def came_after(deleted_at: str) -> bool:
        return (parse_time(deleted_at) or 0) >= int(record.time)

    labels = owner_selector(record.uid)
    for claim in map(
        Claim.read, context.kube.scan(CLAIMS, context.settings.namespace, labels=labels)
    ):
        if not claim.spec.deleted_at or came_after(claim.spec.deleted_at):
            _name_on_claim(context, claim, record.user)
    for event in context.kube.scan(EVENTS, record.namespace, fields=f"source={COMPONENT}"):
        notes = annotations_of(event)
        if notes.get(_OWNER) == f"{record.kind}/{record.name}" and came_after(
            text(notes, _DELETED_AT)
        ):
            name_deleter(context, event, record.user)


def _name_on_claim(context: Context, claim: Claim, user: str) -> None:
    if not (claim.status.deleted_by or claim.spec.purge_asked):
        store(context, claim.having(deleted_by=user))


def _events_about(context: Context, record: AuditRecord, *, has_claims: bool) -> Iterable[Obj]:
    """Events have no watch cache, so listing them reads every one in the namespace from etcd."""
    if known := () if has_claims else context.recorder.recent_names(record.uid):
        return filter(None, (context.kube.get(EVENTS, record.namespace, name) for name in known))
    fields = f"involvedObject.kind=RayCluster,involvedObject.name={record.name},source={COMPONENT}"
    return context.kube.scan(EVENTS, record.namespace, fields=fields)


def name_deleter(context: Context, event: Obj | None, user: str) -> None:
    is_nameless = event and _DELETER not in annotations_of(event)
    if event and is_nameless and text(event, "reason").startswith("RedisCleanup"):
        message = text(event, "message") + causes.attribution(user)
        changes = {"message": message, "metadata": {"annotations": {_DELETER: user}}}
        context.kube.patch(EVENTS, event, changes)
