"""What fills a Redis, by the claims; and the request for a scan, which finds the rest."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Phase, Size
from raywarden.cleanup.model.evidence import Census
from raywarden.platform.kube.objects import Obj, mapping
from raywarden.platform.kube.stored import Stored
from raywarden.platform.names import is_object_name

# `raywarden usage --scan` writes `request.ID` here, and finalizer_cleanup `answer.ID`.
SCANS = "raywarden-scan"
SCAN_LASTS = 900
# State that several claims name counts once, for the first of these.
_PHASES = [Phase.ACTIVE, Phase.RETAINED, Phase.CLEANING, Phase.OWED]


class StateUsage(NamedTuple):
    claim: Claim
    size: Size


def states(claims: Iterable[Claim]) -> list[StateUsage]:
    alike: dict[tuple[str, str], list[Claim]] = {}
    for claim in (each for each in claims if not each.status.settled):
        alike.setdefault((claim.spec.redis, claim.spec.storage_namespace), []).append(claim)
    return [
        StateUsage(
            min(group, key=lambda each: _PHASES.index(each.status.phase)),
            max((each.status.size for each in group), key=lambda size: size.at),
        )
        for group in alike.values()
    ]


class ScanRequest(Stored, frozen=True):
    """The Redis is reached as that claim's purge would reach it."""

    claim: str
    at: float


class ScanAnswer(Stored, frozen=True):
    route: str = ""
    scanned: int = 0
    total: int = 0
    # While a function scans: when it last said so.
    working_at: float = 0
    census: Census | None = None
    error: str = ""

    @property
    def is_final(self) -> bool:
        return bool(self.census or self.error)


def scans_in(config_map: Obj | None) -> dict[str, tuple[ScanRequest, ScanAnswer]]:
    """By id. One that was damaged by hand is left out."""
    data, found = mapping(config_map, "data"), {}
    for kind, _, name in (key.partition(".") for key in data):
        try:
            if kind == "request" and is_object_name(name):
                found[name] = (
                    msgspec.json.decode(data[f"request.{name}"], type=ScanRequest),
                    msgspec.json.decode(data.get(f"answer.{name}", "{}"), type=ScanAnswer),
                )
        except msgspec.DecodeError:
            continue
    return found


def needs_a_function(request: ScanRequest, answer: ScanAnswer, now: float) -> bool:
    return not answer.is_final and now - request.at < SCAN_LASTS and now - answer.working_at > 20
