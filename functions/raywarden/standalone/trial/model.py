"""What the trial saw."""

from typing import NamedTuple

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.snapshot import Snapshot
from raywarden.platform.kube.objects import Obj


class Seen(NamedTuple):
    snapshot: Snapshot
    # By claim: "direct", "job" or "unknown".
    routes: dict[str, str]
    # Why its Redis settings cannot be read, and whether a refusal may be the cause.
    problem: str
    is_blind: bool


class Fleet(NamedTuple):
    clusters: list[Seen]
    # Those that no cluster bears the name of.
    claims: list[Claim]
    pods: dict[tuple[str, str], list[Obj]]
    unseen: list[str]
