"""`raywarden status`: every fault-tolerant cluster and every claim, at a glance."""

import time

import click

from raywarden.cleanup.decide.retention import expires_at
from raywarden.cleanup.messages.causes import shown_phase
from raywarden.cleanup.model import Claim, Phase, Snapshot
from raywarden.cleanup.model.views import expected_route
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.drain_status import describe_pod, draining_pods
from raywarden.cli.shared.output import output_option, print_json, print_table, say
from raywarden.cli.shared.targets import find_target, second_word
from raywarden.platform.kube.api import RAY_CLUSTERS
from raywarden.platform.kube.objects import (
    Obj,
    counted,
    deleted_at,
    is_deleting,
    is_held,
    name_of,
    namespace_of,
    uid_of,
)
from raywarden.platform.settings import Mode
from raywarden.platform.text import format_size
from raywarden.platform.times import format_duration, format_time, parse_time
from raywarden.ray.fault_tolerance import wants_claim

_HEADINGS = (
    "NAMESPACE",
    "CLUSTER",
    "CLAIM",
    "PHASE",
    "PURGEABLE",
    "ROUTE",
    "AGE",
    "TIME LEFT",
    "SIZE",
    "LAST ERROR",
)


@click.command()
@click.argument("name", metavar="[[KIND/]NAME]", required=False)
@second_word
@output_option
@with_connection
def status(connection: Connection, name: str | None, second: str | None, output: str) -> None:
    """List clusters, claims and drains, and what holds each up.

    With a name, only those of that cluster, RayService or RayJob.

    \b
    Examples:
      raywarden status -A
      raywarden status -n team-a -o json
      raywarden status -n team-a rayservice/my-service
    """
    namespace, now = connection.namespace, time.time()
    claims = [
        claim for claim in connection.claims() if namespace in ("", claim.spec.cluster.namespace)
    ]
    clusters = {uid_of(each): each for each in connection.kube.scan(RAY_CLUSTERS, namespace)}
    context = connection.context(dry_run=True)
    drains = {uid: draining_pods(context, each) for uid, each in clusters.items()}
    claimed = {claim.spec.cluster.uid for claim in claims}
    rows = [
        _row(claim, clusters.get(uid := claim.spec.cluster.uid), connection, now)
        | {"drainingPods": drains.get(uid, [])}
        for claim in claims
    ] + [
        _row(None, cluster, connection, now) | {"drainingPods": drains[key]}
        for key, cluster in clusters.items()
        if key not in claimed and (wants_claim(cluster) or is_held(cluster) or drains[key])
    ]
    if name:
        home, wanted, *_ = find_target(connection, name, second)
        rows = [row for row in rows if row["namespace"] == home and row["cluster"] in wanted]
    rows.sort(key=lambda row: (row["namespace"], row["cluster"]))
    if output == "json":
        print_json(rows)
    elif rows:
        print_table(_HEADINGS, [_cells(row, now) for row in rows])
    else:
        where = f"in namespace {namespace}; -A looks in all" if namespace else "anywhere"
        say(f"No fault-tolerant clusters or claims {where}.")


def _row(claim: Claim | None, cluster: Obj | None, connection: Connection, now: float) -> Obj:
    settings = connection.settings
    policy = (
        claim.policy(settings)
        if claim
        else Snapshot(settings, namespace_of(cluster), name_of(cluster), cluster).policy
    )
    is_waiting = cluster and is_deleting(cluster) and is_held(cluster)
    row = {
        "namespace": claim.spec.cluster.namespace if claim else namespace_of(cluster),
        "cluster": claim.spec.cluster.name if claim else name_of(cluster),
        "claim": claim.name if claim else "",
        "phase": claim.status.phase if claim else "Unclaimed",
        "purgeable": claim.purgeable.status if claim and claim.status.phase is Phase.ACTIVE else "",
        "mode": policy.named_mode,
        "route": "",
        "secondsLeft": round((deleted_at(cluster) or 0) + policy.timeout - now)
        if cluster and is_waiting
        else None,
        "lastError": claim.status.last_error if claim else "",
    }
    if claim is None:
        return row
    expiry = expires_at(claim, settings)
    began = parse_time(claim.spec.deleted_at or claim.status.since) or now
    phase = shown_phase(claim)
    if is_waiting and claim.status.phase is Phase.ACTIVE and connection.is_tenant:
        # A view is not written again for a deletion that has only just begun.
        phase = Phase.CLEANING
    return row | {
        "phase": phase,
        "bytes": claim.status.size.bytes,
        "measuredAt": claim.status.size.at or None,
        "heldBy": claim.status.waits_for or None,
        "heldUntil": claim.status.waits_until or None,
        "lost": bool(claim.status.lost),
        "route": claim.status.route if connection.is_tenant else expected_route(claim, settings),
        "redis": claim.state.address.url,
        "storageNamespace": claim.spec.storage_namespace,
        "nextAttempt": claim.status.next_attempt or None,
        "ageSeconds": round(now - began),
        "expiresAt": expiry and format_time(expiry),
    }


def _cells(row: Obj, now: float) -> list[object]:
    phase, notes = row["phase"], [row["lastError"]]
    if pods := row["drainingPods"]:
        phase = "Draining" if phase in (Phase.ACTIVE, "Unclaimed") else phase
        notes.append(f"{counted(len(pods), 'pod')} to go; {describe_pod(pods[0])}")
    if holder := row.get("heldBy"):
        phase = "Held"
        notes.append(
            f"its head is held until claim {holder} is purged, or until {row['heldUntil']}"
        )
    return [
        *(row[key] for key in ("namespace", "cluster", "claim")),
        *(phase, row["purgeable"], row["route"], _age(row), _time_left(row, now)),
        format_size(row["bytes"]) if row.get("measuredAt") else "",
        "; ".join(filter(None, notes)),
    ]


def _age(row: Obj) -> str:
    return format_duration(row["ageSeconds"]) if "ageSeconds" in row else ""


def _time_left(row: Obj, now: float) -> str:
    """Until a cluster's deadline, the end of a hold, or until retained state is purged."""
    if expiry := parse_time(row.get("expiresAt") or row.get("heldUntil") or ""):
        return format_duration(expiry - now)
    if row["secondsLeft"] is None:
        return ""
    if row["mode"] is Mode.STRICT:
        return "strict"
    return format_duration(row["secondsLeft"]) if row["secondsLeft"] > 0 else "overdue"
