"""The reasons not to purge, in order. Each answers yes, no or, with None, unknown.

Keys are deleted only when every answer is no. Each docstring is a row of "When are keys deleted?"
in docs/architecture.md.
"""

from collections.abc import Callable
from typing import NamedTuple

from raywarden.cleanup.decide.restores import lacks_last_word, restore_ends
from raywarden.cleanup.model import Claim, Phase, Snapshot
from raywarden.platform.redis.errors import InUse
from raywarden.platform.settings import Mode
from raywarden.ray.ownership import Verdict

Check = Callable[[Snapshot, Claim, float], bool | None]

# No head gets from its cluster's creation to its first write in this many seconds.
_ANSWER_LASTS = 1


class Objection(NamedTuple):
    check: Check
    is_known: bool

    @property
    def is_for_redis(self) -> bool:
        """Only a visit to Redis can answer it. A Job asks that itself, before it purges."""
        return not self.is_known and self.check in (stranger, writer)


def live_cluster(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The cluster exists and is not being deleted."""
    return snapshot.is_live and snapshot.cluster_of(claim) is not None


def retained_state(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The cleanup mode is `retain`, or the claim is Retained."""
    return (
        claim.status.phase is Phase.RETAINED or claim.policy(snapshot.settings).mode is Mode.RETAIN
    )


def no_last_word(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The cluster went while raywarden was uninstalled, or was not restored with its claim."""
    return not snapshot.cluster_of(claim) and lacks_last_word(claim, snapshot.settings, now)


def own_head(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """A head pod of the cluster still exists, even if it is Terminating or orphaned."""
    return bool(snapshot.heads_of(claim))


def sharer(snapshot: Snapshot, claim: Claim, now: float) -> bool | None:
    """A live cluster, a head pod, a retained claim or an owner that pins the name needs them."""
    facts = snapshot.facts(claim)
    has_asked = facts.users is not None and facts.sharers is not None and facts.is_confirmed
    return bool(facts.sharers) or (False if has_asked else None)


def unswitched(snapshot: Snapshot, claim: Claim, now: float) -> bool | None:
    """The head had a Redis without the fault-tolerance switch, so nobody expects a purge."""
    return claim.spec.unswitched and _has_keys(snapshot, claim)


def possible_restore(snapshot: Snapshot, claim: Claim, now: float) -> bool | None:
    """The claim may come from a backup that is still being restored."""
    if claim.spec.purge_asked or now >= restore_ends(claim, snapshot.settings):
        return False
    # A Redis may be restored too, so with a restored claim even an empty one proves nothing.
    return claim.is_restored or _has_keys(snapshot, claim)


def stranger(snapshot: Snapshot, claim: Claim, now: float) -> bool | None:
    """Ray's `NODE` table shows that another head came after ours, or that ours never ran."""
    if not (has_keys := _has_keys(snapshot, claim)):
        return has_keys
    ownership = snapshot.ownership(claim)
    return None if ownership.verdict is Verdict.UNREAD else ownership.forbids_a_purge


def writer(snapshot: Snapshot, claim: Claim, now: float) -> bool | None:
    """Something writes to them. Where that is in any doubt, they are watched first."""
    facts = snapshot.facts(claim)
    if isinstance(facts.failure, InUse):
        return True
    if not (has_keys := _has_keys(snapshot, claim)):
        return has_keys
    is_stale = not 0 <= now - facts.asked_at <= _ANSWER_LASTS
    is_doubtful = is_stale or may_have_idle_head(snapshot, claim, now)
    return None if (is_doubtful or facts.is_watched) and not facts.was_quiet else False


CHECKS: list[Check] = [
    live_cluster,
    retained_state,
    no_last_word,
    own_head,
    sharer,
    unswitched,
    possible_restore,
    stranger,
    writer,
]


def first_objection(snapshot: Snapshot, claim: Claim, now: float) -> Objection | None:
    """One that a Job could settle comes only if there is no other."""
    for_redis = None
    for check in CHECKS:
        if (answer := check(snapshot, claim, now)) is not False:
            objection = Objection(check, answer is True)
            if not objection.is_for_redis:
                return objection
            for_redis = for_redis or objection
    return for_redis


def is_late(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """A successor may have had the time to start on the state."""
    return (
        claim.status.phase is Phase.OWED
        or not snapshot.cluster_of(claim)
        or now >= snapshot.deadline
    )


def may_have_idle_head(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    return snapshot.ownership(claim).verdict is not Verdict.OURS or is_late(snapshot, claim, now)


def _has_keys(snapshot: Snapshot, claim: Claim) -> bool | None:
    keys = snapshot.facts(claim).keys
    return None if keys is None else keys > 0
