"""What serve_config does about what a dashboard reports. No I/O."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from raywarden.platform.kube.objects import Obj, digest
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.settings import ServeMode
from raywarden.platform.times import HOUR
from raywarden.serve.config import Drift, active_cluster, has_seen_spec


class Version(NamedTuple):
    """Of a service and of its head. `head` is empty where no dashboard was read."""

    service: str
    head: str = ""


class Report(Struct, frozen=True):
    reason: Reason
    message: str
    key: str


class Snapshot(Struct, frozen=True):
    """`drift` is None where the service was not judged. `problems` are its invalid settings."""

    service: Obj
    mode: ServeMode
    version: Version
    problems: list[str]
    config: Obj | None = None
    drift: Drift | None = None


class Suspect(Struct, frozen=True):
    """A drift that is being timed. Any change of service or head starts the clock anew."""

    version: Version
    since: float
    repairs: int = 0
    next_repair: float = 0


class Plan(Struct, frozen=True):
    """`repaired` is reported once the config has been submitted."""

    reports: list[Report]
    suspect: Suspect | None = None
    repaired: Report | None = None


def not_let_in(cause: Exception, consequence: str) -> str:
    return (
        f"The Serve config is not {consequence}: {cause}. raywarden sends the Ray container's "
        "RAY_AUTH_TOKEN, the Secret file at its RAY_AUTH_TOKEN_PATH, or the token of "
        f"spec.authOptions. To stop it asking, set {Annotation.SERVE_CONFIG} to off."
    )


def decide(snapshot: Snapshot, earlier: Suspect | None, grace: float, now: float) -> Plan:
    service, drift = snapshot.service, snapshot.drift
    reports = [Report(Reason.INVALID_SETTING, each, each) for each in snapshot.problems]
    if not drift:
        return Plan(reports)
    # One look is never enough, whatever the grace: a cache miss costs a read, never a write.
    if earlier is None or earlier.version != snapshot.version:
        return Plan(reports, Suspect(snapshot.version, now))
    suspect = earlier
    if now - suspect.since < grace:
        return Plan(reports, suspect)

    cluster = f"RayCluster {active_cluster(service)}"
    message = f"{cluster} does not run what spec.serveConfigV2 asks for. Applications {drift}."
    may_repair = snapshot.mode is ServeMode.REPAIR and has_seen_spec(service)
    if snapshot.mode is ServeMode.REPORT:
        message += f" To have the spec submitted again, set {Annotation.SERVE_CONFIG} to repair."
    elif not may_repair:
        # The spec may be meant for a new cluster that the operator has yet to make.
        message += " It is not repaired until the operator records that it has seen this spec."
    reports.append(Report(Reason.SERVE_DRIFT, message, digest(snapshot.version, str(drift))))
    if not (may_repair and drift.can_be_repaired and now >= suspect.next_repair):
        return Plan(reports, suspect)
    repairs = suspect.repairs + 1
    wait = min(max(grace, 5) * 2 ** min(repairs, 10), HOUR)
    said = f"Submitted spec.serveConfigV2 to {cluster}. Applications were {drift}."
    repaired = Report(Reason.SERVE_REPAIRED, said, f"{suspect.since} {repairs}")
    return Plan(reports, replace(suspect, repairs=repairs, next_repair=now + wait), repaired)
