"""When KubeRay's cleanup Job is held back, and when it may run.

It purges whoever else needs the state. An admission policy refuses it, with no function running,
until the cluster has the label that `LetKubeRayPurge` sets.
"""

from raywarden.cleanup.model import Claim, Snapshot, Step, steps
from raywarden.platform.kube.objects import dig, owner_of
from raywarden.platform.redis.errors import Refused
from raywarden.platform.settings import Mode
from raywarden.platform.times import parse_time
from raywarden.ray.kuberay_job import Stage, is_allowed

# For our own Job to get going. KubeRay's still needs its share of the time until the deadline.
_PATIENCE = 20


def forestall(snapshot: Snapshot) -> Step | None:
    """While the head is ending, so that the operator meets no refusal and reports none."""
    is_due = snapshot.kuberay.stage is Stage.EXPECTED and not is_allowed(snapshot.cluster)
    return snapshot.once(steps.StopKubeRayJob()) if is_due and snapshot.own_claims else None


def stop(snapshot: Snapshot) -> Step | None:
    """Before the release. The policy's hold ends with the cluster, and a retry may be in flight."""
    stage, job = snapshot.kuberay.stage, snapshot.kuberay.body
    is_due = (
        stage is Stage.EXPECTED
        or (stage is Stage.HELD and not owner_of(job, "RayCluster"))
        or (stage is Stage.ACTIVE and not dig(job, "spec", "suspend"))
    )
    return snapshot.once(steps.StopKubeRayJob(is_final=True)) if is_due else None


def lift(snapshot: Snapshot) -> Step | None:
    stage = snapshot.kuberay.stage
    is_held = stage is Stage.HELD or (stage is Stage.EXPECTED and not is_allowed(snapshot.cluster))
    return snapshot.once(steps.LetKubeRayPurge()) if is_held else None


def lift_if_beyond_us(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    """Only for a claim that no check in Kubernetes objects to."""
    facts, own = snapshot.facts(claim), snapshot.own_claims
    # KubeRay's Job goes by the spec, so the checks must have been made for that state.
    named = (snapshot.manifest and snapshot.manifest.claim) or (len(own) == 1 and own[0].name)
    waited = now - ((claim.status.job and parse_time(claim.status.job.started_at)) or now)
    is_slow = waited > min(_PATIENCE, snapshot.policy.timeout / 3)
    # A Job that runs, on a way that has worked, only waits for Redis. KubeRay's would too.
    is_promising = facts.job and facts.job.pod and claim.purgeable.status == "True"
    is_beyond_us = (
        claim.status.failed
        or isinstance(facts.failure, Refused)
        or (facts.no_job and not facts.no_job.is_queued)
        or (is_slow and not is_promising)
    )
    return lift(snapshot) if is_beyond_us and claim.is_awaited and named == claim.name else None


def may_purge_unclaimed(snapshot: Snapshot) -> bool | None:
    """For a cluster that raywarden cannot claim. None until `NeedNamesakes` has answered."""
    is_named = snapshot.manifest and snapshot.manifest.storage is not None
    if not is_named or snapshot.policy.mode is Mode.RETAIN or snapshot.settings.take_over:
        return False
    return None if snapshot.has_namesakes is None else not snapshot.has_namesakes
