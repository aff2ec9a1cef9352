"""What the cleanup says of what it saw in Redis."""

from raywarden.cleanup.messages.causes import by_hand, deleted_by, password_source
from raywarden.cleanup.model import Claim, Finding, Obstacle, Probe, Report, Snapshot
from raywarden.platform.kube.objects import listing
from raywarden.platform.names import Reason
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.times import format_duration, format_time, parse_time

_REMEDIES = {
    Finding.UNREACHABLE: "Check the address, and that no NetworkPolicy keeps a Job from it.",
    Finding.UNTRUSTED: (
        "Point RAY_REDIS_CA_CERT at the CA that signed the server's certificate, and check the "
        "client certificate if there is one."
    ),
    Finding.REFUSED: "Correct the password or the username, in the cluster or in its Secret.",
    Finding.DENIED: "Allow this user SCAN, TYPE, HSCAN and UNLINK on Ray's keys.",
    Finding.BAD_SETTINGS: "Give the setting as a value, or on a Secret, ConfigMap or CSI volume.",
    Finding.MISSING_SECRET: "Create it, or correct its name.",
    Finding.NO_JOB: "Let the Job run, or have the host listed in RAYWARDEN_DIRECT_HOSTS.",
    Finding.NO_KEYS: (
        "If a command, a file or a proxy gives Ray another address or storage namespace, write "
        "that one in the RayCluster. If Redis has lost the keys, restart the head."
    ),
    Finding.SERVER_CHANGED: (
        "If the address was pointed elsewhere, point it back or purge the old server by hand. If "
        "Redis restarted without its data, restart the head."
    ),
}


def finding(claim: Claim, found: Finding, probe: Probe) -> str:
    """The Purgeable condition's message."""
    said = probe.message
    if probe.server and found is Finding.SERVER_CHANGED:
        said = not_where_seen(claim, probe.server)
    elif probe.server:
        said = {
            Finding.KEYS_FOUND: f"the keys are on {probe.server}",
            Finding.NO_KEYS: f"the head is Ready, but {probe.server} has none of its keys",
        }.get(found, f"signed in to {probe.server}, which has no keys yet")
    source = password_source(claim) if found is Finding.REFUSED else ""
    return f"{said[:400].rstrip('.')}{source}. {_REMEDIES.get(found, '')}".strip()


def at_risk(claim: Claim, cause: str, key: str) -> Report:
    said = f"Deleting this cluster may not purge {claim.state}: {cause}"
    return Report(Reason.AT_RISK, said, key)


def not_where_seen(claim: Claim, server: ServerIdentity) -> str:
    return (
        f"the keys were {_last_seen(claim)}, and that address now leads to {server}, which has none"
    )


def left_behind(claim: Claim, server: ServerIdentity) -> tuple[Report, ...]:
    if not (claim.spec.server and claim.spec.server.is_another(server)):
        return ()
    said = (
        f"The keys of {claim.state} were {_last_seen(claim)}, and are now on {server}, "
        "which was already running then. The first server may still have its copy, which claim "
        f"{claim.name} lists until it is forgotten."
    ) + by_hand(claim, "With that server's address, this removes it")
    return (Report(Reason.AT_RISK, said, str(claim.spec.server)),)


def copies(claim: Claim) -> str:
    return (
        f"a copy may be left on {listing(map(str, claim.spec.left_on))}, where the address once led"
    )


def restarted(claim: Claim) -> str:
    return (
        f"Nothing to do for {claim.state}: the only pod behind its Service has "
        f"restarted without its data, since the keys were {_last_seen(claim)}."
    )


def loss(claim: Claim, probe: Probe) -> str:
    if probe.server and claim.spec.server and claim.spec.server.has_changed_to(probe.server):
        return f"the state was {_last_seen(claim)}, and is not on {probe.server}, which answers now"
    what = "its NODE table has" if probe.finding is Finding.KEYS_FOUND else "its keys have"
    return f"the state was {_last_seen(claim)}, and {what} gone since"


def lost(claim: Claim) -> Report:
    advice = (
        f"Restore Redis from a backup, or drop the claim: raywarden forget {claim.name}"
        if claim.is_kept
        else "A head that restarts will not recover its apps and actors."
    )
    said = (
        f"Lost {claim.state}: {claim.status.lost}. raywarden did not purge it. Look for a "
        f"cleanup Job of KubeRay's, an eviction, a flush or a restart of Redis. {advice}"
    )
    return Report(Reason.STATE_LOST, said, claim.status.lost)


def _last_seen(claim: Claim) -> str:
    seen_at = parse_time(claim.spec.server.seen_at) if claim.spec.server else None
    return f"last seen on {claim.spec.server} at {format_time(seen_at or 0)}"


def obstacle(snapshot: Snapshot, claim: Claim, which: Obstacle, restore_ends: float) -> str:
    if which is Obstacle.RESTORE:
        return (
            "its cluster is missing and may yet be restored from a backup, so nothing is purged "
            f"before {format_time(restore_ends)}"
        )
    if which is Obstacle.UNSWITCHED:
        return "its head used Redis without the fault-tolerance switch, so raywarden only lists it"
    if which is Obstacle.WRITER:
        return str(snapshot.facts(claim).failure)
    ownership = snapshot.ownership(claim)
    return str(ownership) if ownership.forbids_a_purge else "a check did not allow the purge"


def still_owed(claim: Claim, which: Obstacle, cause: str) -> Report:
    state, cause = str(claim.state), cause.rstrip(".")
    forget = f"raywarden forget {claim.name}"
    said = f"Kept {state}: {cause}. Claim {claim.name} stays owed."
    if which is Obstacle.NOT_FOUND:
        said = (
            f"Found nothing to purge in {state}, but {cause}. Claim {claim.name} lists them until "
            "it is forgotten."
        ) + by_hand(claim, "With the address of the server that has them")
    elif which is Obstacle.SERVICE_GONE:
        said = (
            f"Nothing to do for {state}: {cause}, so the Redis has probably been uninstalled too. "
            f"If it comes back, claim {claim.name} purges the keys. If it never will: {forget}"
        )
    elif which is Obstacle.COPY_LEFT:
        said = f"Claim {claim.name} stays owed: {cause}. Once that is gone: {forget}"
    elif which in (Obstacle.UNSWITCHED, Obstacle.UNKNOWN):
        said += f" To leave the keys and drop the claim: {forget}"
    elif which is not Obstacle.RESTORE:
        said += f" If that head is to have the state: {forget}"
    reason = Reason.FAILED if which in (Obstacle.NOT_FOUND, Obstacle.WRITER) else Reason.SKIPPED
    return Report(reason, said + deleted_by(claim), which)


def forgotten(claim: Claim) -> str:
    ttl = (
        f" They may still expire within {format_duration(claim.status.key_ttl)}."
        if claim.status.key_ttl
        else ""
    )
    return (
        f"{claim.status.phase} claim {claim.name} was deleted, so nothing tracks or protects "
        f"the keys of {claim.state} any more.{ttl}"
    ) + by_hand(claim, "To remove them")
