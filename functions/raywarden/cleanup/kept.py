"""Whether state that is to stay is still there, by what a preflight found. No I/O."""

from msgspec.structs import replace

from raywarden.cleanup import evidence_messages
from raywarden.cleanup.claim import Claim
from raywarden.cleanup.claim_parts import Obstacle, Phase
from raywarden.cleanup.evidence import Finding, Probe
from raywarden.platform.times import HOUR, parse_time

_SOONEST_LOOK = 5


def interval(claim: Claim, now: float) -> float:
    """Until the next look. Whatever else purges on a deletion does so within moments of it."""
    return min(HOUR, max(_SOONEST_LOOK, 9 * (now - (parse_time(claim.kept_at) or 0))))


def judged(claim: Claim, probe: Probe) -> Claim:
    """With `lost` as the probe shows it. The claim must still name the server last seen."""
    is_live = claim.phase is Phase.ACTIVE
    # Until a cluster has a head, the state is its predecessor's, and may rightly be purged.
    is_its_own = (claim.has_started or claim.kept_at) if is_live else claim.is_kept
    if not (is_its_own and probe.server and probe.has_nodes is not None):
        return claim
    has_moved = bool(claim.server and claim.server.has_changed_to(probe.server))
    is_empty = claim.server and probe.finding is Finding.SIGNED_IN and not is_live
    if is_empty or (claim.has_nodes and not probe.has_nodes):
        # For a live cluster, another server is the preflight's own finding.
        if claim.lost or (is_live and has_moved):
            return claim
        obstacle = Obstacle.NOT_FOUND if has_moved else claim.obstacle
        return replace(claim, lost=evidence_messages.loss(claim, probe), obstacle=obstacle)
    # Tables that return to a deleted cluster's name are a later head's, unless its server returns.
    is_back = claim.obstacle == Obstacle.NOT_FOUND and not has_moved
    if claim.lost and (is_live or is_back):
        claim = replace(claim, lost="", obstacle="")
    return replace(claim, has_nodes=claim.has_nodes or probe.has_nodes)
