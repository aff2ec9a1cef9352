"""What is known: the claim, policy, evidence, snapshot and steps. No I/O."""

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Job, Obstacle, Phase, Sharing
from raywarden.cleanup.model.evidence import Finding, Probe
from raywarden.cleanup.model.policy import Policy
from raywarden.cleanup.model.sharers import Need, Server, Sharer
from raywarden.cleanup.model.snapshot import Snapshot
from raywarden.cleanup.model.steps import Report, Step, Wait

# fmt: off
__all__ = [
    "Claim", "Finding", "Job", "Need", "Obstacle", "Phase", "Policy", "Probe", "Report", "Server",
    "Sharer", "Sharing", "Snapshot", "Step", "Wait",
]
