"""`raywarden orphans`: Ray state in a Redis that no cluster or claim accounts for."""

import sys
import time
from contextlib import ExitStack
from itertools import chain

import click
from rich.console import Console
from rich.progress import Progress

from raywarden.cleanup.decide.sharing import will_start_again
from raywarden.cleanup.messages.causes import shown_phase
from raywarden.cleanup.model import Phase
from raywarden.cli.keys.redis_options import (
    BadRedisSettings,
    address_option,
    read_redis_settings,
    timeout_option,
    watch_seconds_option,
)
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import (
    confirm,
    output_option,
    print_json,
    print_table,
    say,
    yes_option,
)
from raywarden.platform import names
from raywarden.platform.kube.api import OWNERS, PODS, RAY_CLUSTERS
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    counted,
    listing,
    name_of,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.redis.errors import InUse, RedisFailure
from raywarden.platform.redis.server import Server, open_server
from raywarden.platform.text import format_size
from raywarden.ray import redis_census, redis_state
from raywarden.ray.fault_tolerance import cluster_behind, may_name_redis, pins_storage, uses_redis
from raywarden.ray.head_settings import CannotStart, Head
from raywarden.ray.lineage import next_cluster_of
from raywarden.ray.nodes import last_head
from raywarden.ray.ownership import KnownHead
from raywarden.ray.redis_state import Found
from raywarden.ray.sizes import size_of

# Each storage namespace under watch takes a connection, or several on a Cluster.
_WATCHED_AT_ONCE = 50


@click.command()
@address_option
@click.option("--delete", is_flag=True, help="Remove the orphans, after confirmation.")
@click.option("--only", multiple=True, help="Limit it to this storage namespace. Repeatable.")
@yes_option
@watch_seconds_option
@timeout_option
@output_option
@with_connection
def orphans(
    connection: Connection,
    address: str | None,
    delete: bool,
    only: tuple[str, ...],
    yes: bool,
    watch_seconds: float,
    timeout: float,
    output: str,
) -> None:
    """Find Ray state in a Redis that nothing here uses.

    A storage namespace that any cluster, head pod, RayService or claim names counts as used, in
    whichever Kubernetes namespace: -n never narrows that. Another Kubernetes cluster may share the
    Redis, so --delete skips state that is being written to. It cannot see a suspended cluster
    there, but the list names the head that last used each state.
    Credentials are read as `raywarden purge` reads them.

    \b
    Examples:
      raywarden orphans --address localhost:6379
      raywarden orphans --address localhost:6379 --only old-service --delete
    """
    try:
        target, credentials = read_redis_settings(address)
    except BadRedisSettings as error:
        raise click.UsageError(str(error)) from None
    connection.require_administrator()
    # Before the scan too, so that a missing permission does not waste one.
    used = _in_use(connection, must_be_complete=delete)
    try:
        with open_server(target, credentials, timeout) as server:
            found = every = _scan(server)
            used |= _in_use(connection, must_be_complete=delete)
            found = _without_running_head(connection, [e for e in found if _name(e) not in used])
            if unknown := set(only) - set(map(_name, found)):
                raise click.ClickException(f"not an orphan on {target}: {listing(sorted(unknown))}")
            found = [each for each in found if not only or _name(each) in only]
            rows = {_name(each): _row(each) for each in found}
            if output == "text":
                _show(rows)
            _say_what_is_listed(connection, every)
            if delete and found:
                confirm(
                    f"Delete {counted(len(found), 'storage namespace')} from {target}?", yes=yes
                )
                _delete(connection, server, found, rows, watch_seconds)
    except RedisFailure as error:
        raise click.ClickException(str(error)) from None
    if output == "json":
        print_json(list(rows.values()))


def _name(found: Found) -> str:
    return found.storage.decode(errors="surrogateescape")


def _row(found: Found) -> Obj:
    size = size_of(found.keys)
    return {
        "storageNamespace": _name(found),
        "keys": len(found.names),
        "bytes": size,
        "lastHead": _last_head(found),
        "result": "kept",
    }


def _last_head(found: Found) -> Obj | None:
    head = last_head(found)
    return head.as_json() if head else None


def _without_running_head(connection: Connection, found: list[Found]) -> list[Found]:
    """A head may have its address from a command or a file, which no manifest shows."""
    pods = connection.kube.scan(PODS, labels=names.HEAD_SELECTOR) if found else ()
    running = [KnownHead(name_of(pod), text(pod, "status", "podIP")) for pod in pods]
    heads = ((each, last_head(each)) for each in found)
    return [each for each, head in heads if not (head and any(pod.is_in(head) for pod in running))]


def _show(rows: dict[str, Obj]) -> None:
    if rows:
        cells = [
            (
                name,
                row["keys"],
                format_size(row["bytes"]),
                *(text(row, "lastHead", key) for key in ("name", "started")),
            )
            for name, row in rows.items()
        ]
        print_table(("STORAGE NAMESPACE", "KEYS", "SIZE", "LAST HEAD", "STARTED"), cells)
    else:
        say("No orphans found.")


def _say_what_is_listed(connection: Connection, found: list[Found]) -> None:
    """No orphans is not the same as nothing left over."""
    present = {_name(each): each for each in found}
    left = [
        claim
        for claim in connection.claims()
        if claim.status.phase is not Phase.ACTIVE and claim.spec.storage_namespace in present
    ]
    for claim in left[:20]:
        storage = claim.spec.storage_namespace
        say(
            f"Not an orphan: {storage} ({format_size(size_of(present[storage].keys))}) is "
            f"{shown_phase(claim).lower()}. See: raywarden explain {claim.name}"
        )
    if left[20:]:
        say(f"{len(left) - 20} more are owed or retained. See: raywarden usage -A")


def _scan(server: Server) -> list[Found]:
    with Progress(console=Console(stderr=True), transient=sys.stderr.isatty()) as progress:
        task = progress.add_task("Scanning keys", total=redis_census.count_keys(server) or None)
        return redis_census.census(server, lambda keys: progress.advance(task, keys))


def _in_use(connection: Connection, *, must_be_complete: bool) -> set[str]:
    context = connection.context(dry_run=True)
    heads = map(cluster_behind, context.kube.scan(PODS, labels=names.HEAD_SELECTOR))
    owners = (each for kind in OWNERS.values() for each in context.kube.scan_if_served(kind))
    coming = (next_cluster_of(each) for each in owners if will_start_again(each))
    every = chain(context.kube.scan(RAY_CLUSTERS), heads, coming)
    clusters = [each for each in every if uses_redis(each) or may_name_redis(each)]
    claims = connection.claims()
    used = {claim.spec.storage_namespace for claim in claims} | set(map(uid_of, clusters))
    claimed = {claim.spec.cluster.uid for claim in claims}
    for cluster in (each for each in clusters if pins_storage(each) or not uses_redis(each)):
        head = Head(cluster, context.lookup(namespace_of(cluster)))
        try:
            used |= {head.storage()} if uses_redis(cluster) or head.names_redis() else set()
        except CannotStart:
            continue
        except Unreadable as error:
            if uid_of(cluster) not in claimed:
                problem = (
                    f"{namespace_of(cluster)}/{name_of(cluster)} may use any of these: {error}"
                )
                if must_be_complete:
                    raise click.ClickException(f"nothing more is deleted, as {problem}") from None
                say(f"Warning: {problem}")
    return used


def _delete(
    connection: Connection, server: Server, found: list[Found], rows: dict[str, Obj], seconds: float
) -> None:
    for start in range(0, len(found), _WATCHED_AT_ONCE):
        group = found[start : start + _WATCHED_AT_ONCE]
        say(f"Watching {counted(len(group), 'storage namespace')} for {seconds:g} s...")
        # The watches stay open to the last moment, for a cluster that the list just misses.
        with ExitStack() as stack:
            watches = [redis_state.begin_watch(server, each, stack) for each in group]
            time.sleep(seconds)
            used = _in_use(connection, must_be_complete=True)
            for each, was_written in zip(group, watches, strict=True):
                # A head may also have come and gone since the list was shown.
                has_new_head = _last_head(each) != rows[_name(each)]["lastHead"]
                is_used = _name(each) in used or has_new_head or was_written()
                result = "skipped: in use" if is_used else _remove(each)
                rows[_name(each)]["result"] = result
                say(f"{_name(each)}: {result}")


def _remove(found: Found) -> str:
    try:
        redis_state.remove(found)
    except InUse:
        return "deleted, but written again at once"
    return "deleted"
