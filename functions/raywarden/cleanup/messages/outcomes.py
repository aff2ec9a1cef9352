"""A result as a program reads it. events/schemas/outcome.schema.json describes the fields.

Each is known to the cluster's own namespace.
"""

import msgspec

from raywarden.cleanup.model import Claim, Phase, Report, Snapshot, steps
from raywarden.platform.kube.objects import Obj
from raywarden.platform.names import Reason
from raywarden.platform.times import parse_time
from raywarden.ray.job_attempts import Attempt

_BY_STEP: dict[type, str] = {
    steps.HandOver: "Shared",
    steps.WriteOff: "NothingLeft",
    steps.Forget: "Forgotten",
}


def details(snapshot: Snapshot, step: steps.Update, report: Report, now: float) -> Obj:
    claim = step.claim
    spec, status = claim.spec, claim.status
    began = parse_time(status.since if spec.purge_asked else spec.deleted_at)
    return {
        "claim": claim.name,
        "owner": msgspec.to_builtins(spec.owner),
        "storageNamespace": spec.storage_namespace,
        "redis": spec.redis,
        "route": status.route or None,
        "keys": snapshot.facts(claim).keys,
        "bytes": status.size.bytes,
        "cause": _cause(snapshot, step, report),
        "user": None if isinstance(step, steps.Forget) else status.deleted_by or None,
        "durationSeconds": None if began is None else round(max(0, now - began), 3),
    } | report.details


def _cause(snapshot: Snapshot, step: steps.Update, report: Report) -> str | None:
    claim = step.claim
    if report.reason is Reason.SUCCEEDED:
        return (
            "Expired"
            if claim.spec.expired
            else "Requested"
            if claim.spec.purge_asked
            else "Deleted"
        )
    if report.reason is Reason.AT_RISK:
        return claim.purgeable.reason if claim.is_at_risk else "CopyLeft"
    if report.reason not in (Reason.SKIPPED, Reason.FAILED, Reason.DEADLINE_EXCEEDED):
        return None
    return _BY_STEP.get(type(step)) or _why_it_stays(snapshot, claim, report)


def _why_it_stays(snapshot: Snapshot, claim: Claim, report: Report) -> str:
    if claim.status.phase is Phase.RETAINED:
        if not claim.policy(snapshot.settings).is_on_failure:
            return "Retained"
        return "JobFailed" if claim.spec.attempt == Attempt.FAILED else "JobResultUnknown"
    if claim.status.obstacle:
        return claim.status.obstacle
    if snapshot.heads_of(claim):
        return "HeadRemains"
    return "Shared" if report.reason is Reason.SKIPPED else "AttemptFailed"
