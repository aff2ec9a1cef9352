"""Whether state that is to stay is still there, by what a preflight found."""

from raywarden.cleanup.messages import findings
from raywarden.cleanup.model import Claim, Finding, Obstacle, Phase, Probe
from raywarden.platform.times import HOUR, parse_time

_SOONEST_LOOK = 5


def interval(claim: Claim, now: float) -> float:
    """Until the next look. Whatever else purges on a deletion does so within moments of it."""
    return min(HOUR, max(_SOONEST_LOOK, 9 * (now - (parse_time(claim.status.kept_at) or 0))))


def judged(claim: Claim, probe: Probe) -> Claim:
    """With `lost` as the probe shows it. The claim must still name the server last seen."""
    is_live = claim.status.phase is Phase.ACTIVE
    # Until a cluster has a head, the state is its predecessor's, and may rightly be purged.
    is_its_own = (claim.has_started or claim.status.kept_at) if is_live else claim.is_kept
    if not (is_its_own and probe.server and probe.has_nodes is not None):
        return claim
    has_moved = bool(claim.spec.server and claim.spec.server.has_changed_to(probe.server))
    is_empty = claim.spec.server and probe.finding is Finding.SIGNED_IN and not is_live
    if is_empty or (claim.spec.has_nodes and not probe.has_nodes):
        # For a live cluster, another server is the preflight's own finding.
        if claim.status.lost or (is_live and has_moved):
            return claim
        obstacle = Obstacle.NOT_FOUND if has_moved else claim.status.obstacle
        return claim.having(lost=findings.loss(claim, probe), obstacle=obstacle)
    # Tables that return to a deleted cluster's name are a later head's, unless its server returns.
    is_back = claim.status.obstacle == Obstacle.NOT_FOUND and not has_moved
    if claim.status.lost and (is_live or is_back):
        claim = claim.having(lost="", obstacle="")
    return claim.having(has_nodes=claim.spec.has_nodes or probe.has_nodes)
