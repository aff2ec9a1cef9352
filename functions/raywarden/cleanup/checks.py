"""The reasons not to purge, in order. Keys are deleted only when none of them holds.

Each docstring is a row of "When are keys deleted?" in docs/architecture.md.
"""

from collections.abc import Callable

from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import Phase
from raywarden.cleanup.sharing import Need
from raywarden.cleanup.snapshot import Snapshot
from raywarden.platform.redis_errors import InUse
from raywarden.platform.settings import Mode
from raywarden.ray.ownership import Verdict

Check = Callable[[Snapshot, Claim, float], bool]

# No head gets from its cluster's creation to its first write in this many seconds.
_ANSWER_LASTS = 1


def live_cluster(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The cluster exists and is not being deleted."""
    return snapshot.is_live and snapshot.cluster_of(claim) is not None


def retained_state(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The cleanup mode is `retain`, or the claim is Retained."""
    return claim.phase is Phase.RETAINED or claim.policy(snapshot.settings).mode is Mode.RETAIN


def own_head(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """A head pod of the cluster still exists, even if it is Terminating or orphaned."""
    return bool(snapshot.heads_of(claim))


def live_sharer(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """Another live cluster names the same state, with or without a claim."""
    return _is_needed(snapshot, claim, Need.LIVE)


def retaining_sharer(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The same state is retained for another deleted cluster."""
    return _is_needed(snapshot, claim, Need.RETAINED)


def sharers_head(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The head pod of another deleted cluster still uses the same state."""
    return _is_needed(snapshot, claim, Need.HEAD)


def unknown_sharers(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """This attempt has not yet asked the API server who else needs the state."""
    facts = snapshot.facts(claim)
    return facts.users is None or facts.sharers is None or not facts.is_confirmed


def possible_restore(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The name is pinned, and the claim may come from a backup that is still being restored."""
    return claim.is_pinned and now < claim.restore_ends(snapshot.settings)


def taken_over(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """Ray's `NODE` table shows that a head which is not ours used the state after ours."""
    return snapshot.ownership(claim).verdict is Verdict.TAKEN_OVER


def seen_writer(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """Something wrote to the keys while they were watched."""
    return isinstance(snapshot.facts(claim).failure, InUse)


def unseen_writer(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """The keys have not been watched, though a head that nobody knows of may be using them."""
    facts = snapshot.facts(claim)
    is_stale = not 0 <= now - facts.asked_at <= _ANSWER_LASTS
    is_doubtful = is_stale or may_have_idle_head(snapshot, claim, now)
    # Where the direct route has failed, a Job does the watching.
    return bool(facts.keys) and is_doubtful and not facts.is_watched and not facts.failure


CHECKS: list[Check] = [
    live_cluster,
    retained_state,
    own_head,
    live_sharer,
    retaining_sharer,
    sharers_head,
    unknown_sharers,
    possible_restore,
    taken_over,
    seen_writer,
    unseen_writer,
]


def first_objection(snapshot: Snapshot, claim: Claim, now: float) -> Check | None:
    return next((check for check in CHECKS if check(snapshot, claim, now)), None)


def is_late(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    """A successor may have had the time to start on the state."""
    return claim.phase is Phase.OWED or not snapshot.cluster_of(claim) or now >= snapshot.deadline


def may_have_idle_head(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    is_unproven = claim.is_pinned and snapshot.ownership(claim).verdict is not Verdict.OURS
    return is_unproven or is_late(snapshot, claim, now)


def _is_needed(snapshot: Snapshot, claim: Claim, need: Need) -> bool:
    return any(sharer.need is need for sharer in snapshot.facts(claim).sharers or ())
