"""`raywarden usage`: what fills each Redis."""

import sys
import time
from collections.abc import Iterable, Iterator

import click

from raywarden.cleanup.model import Claim, Phase
from raywarden.cleanup.model.evidence import Census, storage_tag
from raywarden.cleanup.model.usage import ScanAnswer, StateUsage, states
from raywarden.cleanup.model.views import expected_route
from raywarden.cli.claims.usage_scan import scan as scan_servers
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import output_option, print_json, print_table, printable, say
from raywarden.platform.kube.objects import Obj, counted
from raywarden.platform.text import format_size
from raywarden.platform.times import format_duration, format_time, parse_time

_KINDS = {
    Phase.ACTIVE: "live",
    Phase.RETAINED: "retained",
    Phase.CLEANING: "owed",
    Phase.OWED: "owed",
}
_TOTALS = ("live", "retained", "owed")


@click.command()
@click.option("--scan", is_flag=True, help="Measure now, and find what no claim accounts for.")
@output_option
@with_connection
def usage(connection: Connection, scan: bool, output: str) -> None:
    """Show what fills each Redis, largest first.

    It reads the sizes that the claims have recorded, which are renewed hourly, and dials no Redis.
    With --scan, raywarden goes through each Redis by the route that a purge would take. That is
    for whoever may read the claims, and exits 1 if a Redis could not be scanned.

    \b
    Examples:
      raywarden usage -A
      raywarden usage -n team-a -o json
      raywarden usage -A --scan
    """
    if scan:
        connection.require_administrator()
    servers: dict[str, list[Claim]] = {}
    for claim in connection.claims():
        if connection.namespace in ("", claim.spec.cluster.namespace) and not claim.status.settled:
            servers.setdefault(claim.spec.redis, []).append(claim)
    ways = [max(claims, key=lambda each: _promise(connection, each)) for claims in servers.values()]
    answers = scan_servers(connection, ways) if scan else {}
    found = [_server(redis, claims, answers.get(redis)) for redis, claims in servers.items()]
    found.sort(key=lambda server: -sum(row["bytes"] or 0 for row in server["states"]))
    if output == "json":
        print_json(found)
    elif not found:
        where = connection.namespace and f" in namespace {connection.namespace}; -A looks in all"
        say(f"No claims{where}.")
    for number, server in enumerate(found if output == "text" else ()):
        click.echo(
            "\n" * bool(number) + printable(_heading(server, is_tenant=connection.is_tenant))
        )
        _show(server)
    sys.exit(int(any(each.error for each in answers.values())))


def _promise(connection: Connection, claim: Claim) -> tuple[bool, ...]:
    """Of leading to its Redis."""
    is_direct = expected_route(claim, connection.settings) == "direct"
    return claim.purgeable.status == "True", is_direct, claim.status.phase is Phase.ACTIVE


def _server(redis: str, claims: list[Claim], answer: ScanAnswer | None) -> Obj:
    census = answer.census if answer else None
    rows = [_row(each, census) for each in states(claims)] + list(_unclaimed(census))
    rows.sort(key=lambda row: -(row["bytes"] or 0))
    latest = max((each.status.size for each in claims), key=lambda s: (bool(s.memory), s.at))
    memory = census.memory if census else latest.memory
    homes = dict.fromkeys(row["namespace"] for row in rows if row["namespace"])
    by_home: dict[str, list[Obj]] = {home: [] for home in homes}
    for row in (each for each in rows if each["namespace"]):
        by_home[row["namespace"]].append(row)
    shares = [{"namespace": home} | _totals(own, _TOTALS) for home, own in by_home.items()]
    return {
        "redis": redis,
        "usedBytes": memory and memory.used,
        "limitBytes": memory and memory.limit,
        "measuredAt": format_time(time.time()) if census else latest.at or None,
        "unclaimedBytes": None,
        **_totals(rows, (*_TOTALS, "unclaimed") if census else _TOTALS),
        "unmeasured": sum(row["bytes"] is None for row in rows),
        "scanError": (answer and answer.error) or None,
        "namespaces": sorted(shares, key=lambda s: -sum(s[f"{k}Bytes"] or 0 for k in _TOTALS)),
        "states": rows,
    }


def _totals(rows: list[Obj], kinds: Iterable[str]) -> Obj:
    """Of what is known. None where nothing is."""
    sizes = {kind: [row["bytes"] for row in rows if row["state"] == kind] for kind in kinds}
    return {
        f"{kind}Bytes": None if set(each) == {None} else sum(filter(None, each))
        for kind, each in sizes.items()
    }


def _row(state: StateUsage, census: Census | None) -> Obj:
    (claim, size), now = state, time.time()
    tag = storage_tag(claim.spec.storage_namespace)
    is_scanned = census and tag in census.claimed
    return {
        "namespace": claim.spec.cluster.namespace,
        "cluster": claim.spec.cluster.name,
        "claim": claim.name,
        "storageNamespace": claim.spec.storage_namespace,
        "state": _KINDS[claim.status.phase],
        "bytes": census.claimed[tag] if census and is_scanned else size.bytes,
        "ageSeconds": round(now - (parse_time(claim.spec.deleted_at or claim.status.since) or now)),
        "measuredAt": format_time(now) if is_scanned else size.at or None,
    }


def _unclaimed(census: Census | None) -> Iterator[Obj]:
    if census is None:
        return
    nobody = dict.fromkeys(("namespace", "cluster", "claim", "ageSeconds"))
    common = nobody | {"state": "unclaimed", "measuredAt": format_time(time.time())}
    for name, size in census.unclaimed.items():
        yield common | {"storageNamespace": name, "bytes": size}
    if census.others:
        yield common | {
            "storageNamespace": None,
            "count": census.others,
            "bytes": census.others_size,
        }


def _heading(server: Obj, *, is_tenant: bool) -> str:
    used, limit = server["usedBytes"], server["limitBytes"]
    memory = f"{format_size(used)} used, " + (f"of {format_size(limit)}" if limit else "no limit")
    memory = "your share" if is_tenant else memory if used else "its memory is unknown"
    kinds = _TOTALS if server["unclaimedBytes"] is None else (*_TOTALS, "unclaimed")
    totals = ", ".join(f"{format_size(server[f'{kind}Bytes'])} {kind}" for kind in kinds)
    gaps = (
        server["unmeasured"]
        and f"; the size of {counted(server['unmeasured'], 'state')} is unknown"
    )
    return f"Redis {server['redis']}: {memory}. {totals}{gaps or ''}."


def _show(server: Obj) -> None:
    def ago(instant: str | None) -> str:
        return f"{format_duration(time.time() - (parse_time(instant) or 0))} ago" if instant else ""

    if len(server["namespaces"]) > 1:
        shares = [
            [each["namespace"], *(format_size(each[f"{kind}Bytes"]) for kind in _TOTALS)]
            for each in server["namespaces"]
        ]
        print_table(("NAMESPACE", *map(str.upper, _TOTALS)), shares)
        click.echo()
    rows = [
        [
            row["namespace"] or "",
            row["cluster"] or "",
            row["state"],
            format_size(row["bytes"]),
            "" if row["ageSeconds"] is None else format_duration(row["ageSeconds"]),
            ago(row["measuredAt"]),
            f"({row['count']} smaller ones)" if "count" in row else row["storageNamespace"],
        ]
        for row in server["states"]
    ]
    print_table(
        ("NAMESPACE", "CLUSTER", "STATE", "SIZE", "AGE", "MEASURED", "STORAGE NAMESPACE"), rows
    )
    if any(row["state"] == "unclaimed" for row in server["states"]):
        say("Unclaimed state may be in use elsewhere. To delete it: raywarden orphans --help")
