"""A claim whose cluster is missing: that may be late from a backup, or have gone unseen.

A restored claim takes a namespace and an owner that were restored with it for its own, unless the
original was already gone.
"""

from raywarden.cleanup.model import Claim, Phase
from raywarden.platform.kube.objects import Obj, created_at, uid_of
from raywarden.platform.settings import Settings
from raywarden.platform.times import parse_time


def restore_ends(claim: Claim, settings: Settings) -> float:
    """Until then, a cluster or a Service that is missing may only be late."""
    restored = created_at(claim.stored) + settings.restore_grace if claim.is_restored else 0
    return max(restored, parse_time(claim.status.held_until) or 0)


def lacks_last_word(claim: Claim, settings: Settings, now: float) -> bool:
    """Of a cluster that is missing: whether it went where raywarden could not see it go."""
    spec = claim.spec
    has_owner_vanished = spec.kept_for_owner and spec.owner_gone and not spec.owner_deleted_at
    if spec.purge_asked or spec.unswitched or (spec.deleted_at and not has_owner_vanished):
        return False
    if claim.is_restored:
        return now >= restore_ends(claim, settings)
    return not spec.attached and (claim.status.phase is Phase.ACTIVE or has_owner_vanished)


def is_owner(obj: Obj | None, claim: Claim, settings: Settings) -> bool:
    """For an object of the owner's name. A restore gives it a new UID."""
    is_restored = claim.is_restored and created_at(obj) < restore_ends(claim, settings)
    return bool(obj and claim.spec.owner and (uid_of(obj) == claim.spec.owner.uid or is_restored))
