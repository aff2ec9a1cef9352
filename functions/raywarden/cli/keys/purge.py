"""`raywarden purge`: what the cleanup Job runs."""

import math
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from raywarden.cleanup.model.evidence import GO_AHEAD_VARIABLE, Exit, Result
from raywarden.cli.keys.go_ahead import GoAhead
from raywarden.cli.keys.redis_options import (
    BadRedisSettings,
    address_option,
    keep_trying,
    read_redis_settings,
    timeout_option,
    watch_seconds_option,
)
from raywarden.cli.shared.output import output_option, print_json, report_option, say, write_report
from raywarden.platform.errors import Unavailable
from raywarden.platform.names import TROUBLESHOOTING_GUIDE
from raywarden.platform.redis.addresses import Address
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.errors import (
    BadCertificates,
    InUse,
    RedisFailure,
    Refused,
    TakenOver,
    Unreachable,
)
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.redis.server import open_server
from raywarden.platform.times import parse_time
from raywarden.ray import redis_state
from raywarden.ray.fault_tolerance import STORAGE_VARIABLE
from raywarden.ray.nodes import read_nodes
from raywarden.ray.ownership import HeadRecord, KnownHead, OwnHeads, Verdict
from raywarden.ray.sizes import size_of

_EXITS: dict[type[Exception], Exit] = {
    BadRedisSettings: Exit.BAD_SETTINGS,
    BadCertificates: Exit.BAD_SETTINGS,
    Unreachable: Exit.UNREACHABLE,
    Refused: Exit.REFUSED,
    InUse: Exit.IN_USE,
    TakenOver: Exit.TAKEN_OVER,
}


class _Unread(TakenOver):
    """The table could not be read, so nothing rules a stranger out."""


@dataclass(frozen=True)
class _Purge:
    address: Address
    credentials: Credentials
    storage: str
    timeout: float
    dry_run: bool
    watch: str
    watch_seconds: float
    own: OwnHeads | None
    # Returns once nobody is known to need the state.
    ask: Callable[[ServerIdentity], None]
    measures: bool

    def attempt(
        self, has_waited: bool
    ) -> tuple[redis_state.Found, ServerIdentity, HeadRecord | None, int | None]:
        with open_server(self.address, self.credentials, self.timeout) as server:
            identity = server.identity()
            # Before the keys are looked for, since the answer may take a while.
            self.ask(identity)
            found = redis_state.find(server, self.storage)
            table = read_nodes(found)
            ownership = self.own and self.own.judge(table)
            if ownership and ownership.forbids_a_purge:
                raise (_Unread if table.problem else TakenOver)(str(ownership))
            size = size_of(found.keys) if self.measures else None
            seen = (found, identity, table.heads[-1] if table.heads else None, size)
            if self.dry_run:
                return seen
            is_doubtful = has_waited or (ownership and ownership.verdict is not Verdict.OURS)
            if found.count and (self.watch == "always" or (is_doubtful and self.watch != "never")):
                say(f"Watching the keys for {self.watch_seconds:g} s, in case a head uses them")
                with ExitStack() as stack:
                    watch = redis_state.WriterWatch(server, found, stack)
                    watch.linger(self.watch_seconds)
                    self.ask(identity)
                    watch.require_quiet()
            redis_state.remove(found)
            return seen


def _own_heads(
    written: tuple[str, ...], began: str | None, ended: str | None, contested: bool
) -> OwnHeads | None:
    began_at = 0 if began is None else parse_time(began)
    ended_at = math.inf if ended is None else parse_time(ended)
    if began_at is None or ended_at is None:
        option = f"--own-heads-{'began' if began_at is None else 'ended'}"
        raise BadRedisSettings(f"{option} is not a time such as 2026-01-31T12:00:00Z")
    known = tuple(KnownHead(*each.split("=", 1)) for each in written)
    is_given = known or began or ended or contested
    return OwnHeads(known, ended_at, contested, began_at) if is_given else None


def _shown(key: bytes) -> str:
    return key.decode("latin-1").encode("unicode_escape").decode()


def _ask_nobody(_server: ServerIdentity) -> None:
    """Nothing is removed, or the user has vouched for it."""


def _ask_kubernetes(
    kubeconfig: str | None, context: str | None, storage: str, server: ServerIdentity
) -> None:
    # Only here, since a Job has no use for a Kubernetes client.
    from raywarden.cli.keys.needs import needs
    from raywarden.cli.shared.connection import Connection

    try:
        need = next(needs(Connection(kubeconfig, context, None, False), storage, server), "")
    except (Unavailable, click.ClickException) as error:
        if kubeconfig or context:
            raise RedisFailure(f"cannot ask Kubernetes who needs the state: {error}") from None
        say(f"Kubernetes was not asked who needs the state: {error}")
    else:
        if need:
            raise InUse(f"the state is kept, since {need}. --ignore-claims purges it regardless")


@click.command()
@address_option
@click.option(
    "--storage-namespace",
    envvar=STORAGE_VARIABLE,
    show_envvar=True,
    help="The storage namespace whose keys are to go.",
)
@click.option("--dry-run", is_flag=True, help="List the keys, and remove none.")
@click.option(
    "--retry-for",
    type=click.FloatRange(min=0),
    default=15.0,
    show_default=True,
    help="Seconds to keep trying while Redis is away.",
)
@click.option(
    "--watch",
    type=click.Choice(["always", "after-waiting", "never"]),
    default="always",
    show_default=True,
    help="When to watch for a live head before removing anything.",
)
@click.option(
    "--own-head",
    "own_heads",
    multiple=True,
    metavar="POD[=IP]",
    help="A head pod whose state this is. Repeatable. If another head came later, the keys stay.",
)
@click.option("--own-heads-began", metavar="TIME", help="When their cluster was created.")
@click.option("--own-heads-ended", metavar="TIME", help="When the last of those pods ended.")
@click.option("--contested", is_flag=True, help="Keep the keys if another head ever used them.")
@click.option("--kubeconfig", type=click.Path(), help="The kubeconfig file.")
@click.option("--context", help="The kubeconfig context.")
@click.option("--ignore-claims", is_flag=True, help="Do not ask Kubernetes who needs the state.")
@click.option("--go-ahead", envvar=GO_AHEAD_VARIABLE, type=click.Path(path_type=Path), hidden=True)
@click.option("--measure", is_flag=True, hidden=True)
@click.option("--result-to", type=click.Path(path_type=Path), hidden=True)
@watch_seconds_option
@timeout_option
@report_option
@output_option
def purge(
    address: str | None,
    storage_namespace: str | None,
    dry_run: bool,
    retry_for: float,
    watch: str,
    own_heads: tuple[str, ...],
    own_heads_began: str | None,
    own_heads_ended: str | None,
    contested: bool,
    kubeconfig: str | None,
    context: str | None,
    ignore_claims: bool,
    go_ahead: Path | None,
    measure: bool,
    result_to: Path | None,
    watch_seconds: float,
    timeout: float,
    report_to: Path | None,
    output: str,
) -> None:
    """Remove one storage namespace's keys from a Redis.

    Where a kubeconfig leads to a cluster, it first asks whether a RayCluster or a claim needs
    them. Credentials come from REDIS_PASSWORD and REDIS_USERNAME; TLS files from
    RAY_REDIS_CA_CERT, RAY_REDIS_CLIENT_CERT and RAY_REDIS_CLIENT_KEY.

    \b
    Exit codes:
      0  nothing is left      4  credentials refused
      1  another failure      5  a live head, a cluster or a claim needs the keys
      2  bad settings         6  they are, or may be, another head's
      3  cannot connect

    \b
    Examples:
      raywarden purge --address redis:6379 --storage-namespace my-service --dry-run
      REDIS_PASSWORD=... raywarden purge --address rediss://cache.example:6380 \\
          --storage-namespace 6f1c2a9e-3b7d-4c55-9e10-2d8f4a7b1c03
    """
    # As a container's first process it would ignore SIGTERM, and purge on after being cancelled.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    keys: list[bytes] = []
    server, head, size, is_unknown = None, None, None, False
    try:
        target, credentials = read_redis_settings(address)
        if storage_namespace is None:
            raise BadRedisSettings(f"give --storage-namespace, or set {STORAGE_VARIABLE}")
        if "@" in storage_namespace:
            raise BadRedisSettings("a storage namespace cannot hold an '@'")
        own = _own_heads(own_heads, own_heads_began, own_heads_ended, contested)
        ask: Callable[[ServerIdentity], None]
        if go_ahead:
            ask = GoAhead(go_ahead, retry_for).wait
        elif ignore_claims or dry_run:
            ask = _ask_nobody
        else:
            ask = partial(_ask_kubernetes, kubeconfig, context, storage_namespace)
        work = _Purge(
            target,
            credentials,
            storage_namespace,
            timeout,
            dry_run,
            watch,
            watch_seconds,
            own,
            ask,
            measure,
        )
        found, server, head, size = keep_trying(work.attempt, retry_for)
    except (BadRedisSettings, RedisFailure) as error:
        codes = (code for kind, code in _EXITS.items() if isinstance(error, kind))
        code, message = next(codes, Exit.FAILED), str(error)
        is_unknown = isinstance(error, _Unread)
    else:
        code, message = Exit.CLEAN, found.summary("Would remove" if dry_run else "Removed") + "."
        keys = found.names

    write_report(report_to, message)
    count = len(keys) if server else None
    write_report(result_to, str(Result(message, count, server, is_unknown=is_unknown, size=size)))
    if head:
        say(f"The last head to use the keys was {head}.")
    if output == "json":
        print_json(
            {
                "exitCode": code,
                "message": message,
                "dryRun": dry_run,
                "keys": list(map(_shown, keys)),
                "lastHead": head and head.as_json(),
            }
        )
    elif code is Exit.CLEAN:
        sys.stdout.writelines(f"{_shown(key)}\n" for key in (keys if dry_run else ()))
        click.echo(message)
    if code is not Exit.CLEAN:
        say(f"Error: {message}.")
        say(f"The troubleshooting guide is {TROUBLESHOOTING_GUIDE} in raywarden's repository.")
    sys.exit(code)
