"""`raywarden status`: every fault-tolerant cluster and every claim, at a glance."""

import time

import click

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.policy import decide_policy, recorded_annotations
from raywarden.cli.connection import Connection, with_connection
from raywarden.cli.output import output_option, print_json, print_table, say
from raywarden.platform.addresses import is_listed
from raywarden.platform.kube import RAY_CLUSTERS
from raywarden.platform.objects import (
    Obj,
    deleted_at,
    is_deleting,
    is_held,
    name_of,
    namespace_of,
    uid_of,
)
from raywarden.platform.settings import Mode, RouteChoice, Settings
from raywarden.platform.times import format_duration
from raywarden.ray.fault_tolerance import wants_claim


@click.command()
@output_option
@with_connection
def status(connection: Connection, output: str) -> None:
    """List clusters and claims, and what holds each up.

    \b
    Examples:
      raywarden status -A
      raywarden status -n team-a -o json
    """
    settings, namespace, now = connection.settings, connection.namespace, time.time()
    claims = [claim for claim in connection.claims() if namespace in ("", claim.cluster.namespace)]
    clusters = {uid_of(each): each for each in connection.kube.scan(RAY_CLUSTERS, namespace)}
    claimed = {claim.cluster.uid for claim in claims}
    rows = [_row(claim, clusters.get(claim.cluster.uid), settings, now) for claim in claims] + [
        _row(None, cluster, settings, now)
        for uid, cluster in clusters.items()
        if uid not in claimed and (wants_claim(cluster) or is_held(cluster))
    ]
    rows.sort(key=lambda row: (row["namespace"], row["cluster"]))
    if output == "json":
        print_json(rows)
    elif rows:
        headings = (
            "NAMESPACE",
            "CLUSTER",
            "CLAIM",
            "PHASE",
            "PURGEABLE",
            "ROUTE",
            "TIME LEFT",
            "LAST ERROR",
        )
        shown = ("namespace", "cluster", "claim", "phase", "purgeable", "route")
        print_table(
            headings,
            [[*(row[key] for key in shown), _time_left(row), row["lastError"]] for row in rows],
        )
    else:
        where = f"in namespace {namespace}; -A looks in all" if namespace else "anywhere"
        say(f"No fault-tolerant clusters or claims {where}.")


def _row(claim: Claim | None, cluster: Obj | None, settings: Settings, now: float) -> Obj:
    policy = (
        claim.policy(settings)
        if claim
        else decide_policy(recorded_annotations(cluster), {}, settings)
    )
    is_waiting = cluster and is_deleting(cluster) and is_held(cluster)
    row = {
        "namespace": claim.cluster.namespace if claim else namespace_of(cluster),
        "cluster": claim.cluster.name if claim else name_of(cluster),
        "claim": claim.name if claim else "",
        "phase": claim.phase if claim else "Unclaimed",
        "purgeable": claim.purgeable.status if claim and claim.phase is Phase.ACTIVE else "",
        "mode": policy.mode,
        "route": "",
        "secondsLeft": round((deleted_at(cluster) or 0) + policy.timeout - now)
        if cluster and is_waiting
        else None,
        "lastError": claim.last_error if claim else "",
    }
    if claim is None:
        return row
    address = claim.state.address
    can_dial = (claim.service and claim.service.namespace == claim.cluster.namespace) or is_listed(
        address, settings.direct_hosts, settings.cluster_domain
    )
    expected = "direct" if can_dial and policy.route is RouteChoice.AUTO else "job"
    return row | {
        "route": "job" if claim.job else expected,
        "redis": address.url,
        "storageNamespace": claim.storage_namespace,
        "nextAttempt": claim.next_attempt or None,
    }


def _time_left(row: Obj) -> str:
    if row["secondsLeft"] is None:
        return ""
    if row["mode"] is Mode.STRICT:
        return "strict"
    return format_duration(row["secondsLeft"]) if row["secondsLeft"] > 0 else "overdue"
