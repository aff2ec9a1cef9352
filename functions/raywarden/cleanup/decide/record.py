"""What a cluster and its owner say now, onto the claims that must outlive them."""

from msgspec.structs import replace

from raywarden.cleanup.model import Claim, Snapshot
from raywarden.cleanup.model.claim_parts import Ref, Retention
from raywarden.cleanup.model.history import with_heads
from raywarden.cleanup.model.wishes import (
    lost_annotations,
    newly_names_a_purge,
    recorded_annotations,
    remembered,
)
from raywarden.platform.kube.objects import Obj, generation_of, name_of, owner_of, text, uid_of
from raywarden.platform.names import Annotation
from raywarden.ray.fault_tolerance import head_digest
from raywarden.ray.job_attempts import Attempt, attempt_on, is_of_a_job


def with_all_recorded(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, claims=tuple(recorded(snapshot, c) for c in snapshot.claims))


def recorded(snapshot: Snapshot, claim: Claim) -> Claim:
    """With what the cluster and its owner say now, which must outlive them."""
    if not snapshot.cluster_of(claim):
        return _with_later_owner(snapshot, claim)
    present = [
        recorded_annotations(snapshot.cluster) | annotations_to_put_back(snapshot, claim),
        recorded_annotations(snapshot.owner) if snapshot.owner else claim.spec.owner_annotations,
    ]
    # A claim for an edited address starts from what the cluster's first one remembers.
    earlier = claim if claim.stored else next(iter(snapshot.own_claims), claim)
    own, owners = remembered(
        [earlier.spec.annotations, earlier.spec.owner_annotations], present, snapshot.settings
    )
    noted = claim.having(
        annotations=own,
        owner=_ref(snapshot.owner) if snapshot.owner else claim.spec.owner,
        owner_annotations=owners,
        owner_gone=bool(claim.spec.owner and not snapshot.owner),
        attached=claim.spec.attached or snapshot.is_live,
        attempt=_attempt(snapshot, earlier),
    )
    noted = noted.having(retention=_retention(earlier, noted, snapshot))
    # A cluster that its deleted owner has orphaned lives on.
    departed = _deletion_time(snapshot.owner) or claim.spec.owner_deleted_at
    is_orphan = snapshot.is_live and not owner_of(snapshot.cluster, "RayService", "RayJob")
    noted = noted.having(
        deleted_at=_deletion_time(snapshot.cluster), owner_deleted_at="" if is_orphan else departed
    )
    noted = noted.having(deleted_by="") if is_orphan else noted
    if not snapshot.is_live:
        return noted
    # Without a next attempt it is due, and wakes those that share its state.
    has_begun = claim.is_pinned and snapshot.heads_of(claim) and not claim.has_started
    noted = noted if noted == claim and not has_begun else noted.having(next_attempt="")
    return having_seen(with_heads(noted, snapshot.heads_of(claim)), snapshot.cluster or {})


def _attempt(snapshot: Snapshot, claim: Claim) -> str:
    """A result that has been seen stands, unless a failure follows it."""
    earlier = claim.spec.attempt
    if not is_of_a_job(snapshot.cluster) or earlier == Attempt.FAILED:
        return earlier
    seen = attempt_on(snapshot.name, snapshot.owner)
    # Without its RayJob, a claim must still know that it had one.
    return (
        earlier
        if seen is Attempt.UNKNOWN and (earlier or snapshot.owner or claim.spec.owner)
        else str(seen)
    )


def _retention(was: Claim, now: Claim, snapshot: Snapshot) -> Retention | None:
    """What the command asked for outlasts every annotation that was there before it."""
    asked = was.spec.retention
    pairs = [
        (was.spec.annotations, now.spec.annotations),
        (was.spec.owner_annotations, now.spec.owner_annotations),
    ]
    if asked is None or (snapshot.cluster_of(now) and newly_names_a_purge(pairs)):
        return None
    is_edited = any(
        old.get(Annotation.RETAIN_FOR) != new.get(Annotation.RETAIN_FOR) for old, new in pairs
    )
    deferring = replace(asked, seconds=None)
    spans = [
        now.having(retention=each).policy(snapshot.settings).keeps_for
        for each in (deferring, asked)
    ]
    is_written = any(Annotation.RETAIN_FOR in new for _, new in pairs)
    return deferring if is_edited and is_written and spans[0] > spans[1] else asked


def _with_later_owner(snapshot: Snapshot, claim: Claim) -> Claim:
    """Once the cluster has gone, an edit of its owner counts if it keeps more."""
    owner = snapshot.later_owners.get(claim.name)
    if not claim.spec.owner or claim.status.settled:
        return claim
    noted = claim.having(owner_gone=owner is None)
    if owner:
        (wishes,) = remembered(
            [claim.spec.owner_annotations], [recorded_annotations(owner)], snapshot.settings
        )
        before = noted.having(purge_asked=False)
        after = before.having(owner_annotations=wishes)
        after = after.having(retention=_retention(before, after, snapshot), expired=False)
        if after.policy(snapshot.settings).keeps_for > before.policy(snapshot.settings).keeps_for:
            noted = after
        elif claim.needs_its_owner and claim.spec.kept_for_owner:
            noted = noted.having(owner_annotations=wishes, attached=True)
        noted = noted.having(owner=_ref(owner), owner_deleted_at=_deletion_time(owner))
    return noted.having(next_attempt="") if noted != claim and claim.spec.kept_for_owner else noted


def annotations_to_put_back(snapshot: Snapshot, claim: Claim) -> dict[str, str]:
    """An in-place update of a RayService replaces its cluster's labels too, which shows it."""
    if snapshot.is_labelled or not owner_of(snapshot.cluster, "RayService"):
        return {}
    owner = recorded_annotations(snapshot.owner) if snapshot.owner else claim.spec.owner_annotations
    return lost_annotations(claim.spec.annotations, recorded_annotations(snapshot.cluster), owner)


def having_seen(claim: Claim, cluster: Obj) -> Claim:
    """An autoscaler's step raises the generation too, and is not worth a write."""
    if (head := head_digest(cluster)) == claim.status.observed_head:
        return claim
    return claim.having(observed_head=head, observed_generation=generation_of(cluster))


def has_missed_an_edit(claim: Claim, cluster: Obj) -> bool:
    """Of a deleted cluster. An earlier release noted only the generation, which that raised."""
    if claim.status.observed_head:
        return claim.status.observed_head != head_digest(cluster)
    return generation_of(cluster) > claim.status.observed_generation + 1


def _ref(owner: Obj) -> Ref:
    return Ref(name_of(owner), uid_of(owner), kind=owner["kind"])


def _deletion_time(obj: Obj | None) -> str:
    return text(obj, "metadata", "deletionTimestamp")
