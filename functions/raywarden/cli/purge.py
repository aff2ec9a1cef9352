"""`raywarden purge`: what the cleanup Job runs."""

import random
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from raywarden.cleanup.routes.job_spec import Exit
from raywarden.cli.output import output_option, print_json, report_option, say, write_report
from raywarden.cli.redis_options import (
    BadRedisSettings,
    address_option,
    read_redis_settings,
    timeout_option,
    watch_seconds_option,
)
from raywarden.platform.addresses import Address
from raywarden.platform.credentials import Credentials
from raywarden.platform.names import TROUBLESHOOTING_GUIDE
from raywarden.platform.redis_errors import (
    BadCertificates,
    InUse,
    RedisFailure,
    Refused,
    Unreachable,
)
from raywarden.platform.redis_server import open_server
from raywarden.ray import redis_state
from raywarden.ray.fault_tolerance import STORAGE_VARIABLE

_EXITS: dict[type[Exception], Exit] = {
    BadRedisSettings: Exit.BAD_SETTINGS,
    BadCertificates: Exit.BAD_SETTINGS,
    Unreachable: Exit.UNREACHABLE,
    Refused: Exit.REFUSED,
    InUse: Exit.IN_USE,
}
_LONGEST_PAUSE = 5


@dataclass(frozen=True)
class _Purge:
    address: Address
    credentials: Credentials
    storage: str
    timeout: float
    dry_run: bool
    watch: str
    watch_seconds: float

    def run(self, retry_for: float) -> redis_state.Found:
        give_up_at, pause, has_waited = time.monotonic() + retry_for, 0.25, False
        while True:
            try:
                return self._attempt(has_waited)
            except Unreachable as error:
                left = give_up_at - time.monotonic()
                if left <= 0:
                    raise
                say(f"{error}; trying again for {left:.0f} s more")
            time.sleep(min(left, pause * random.uniform(0.8, 1.2)))
            pause, has_waited = min(2 * pause, _LONGEST_PAUSE), True

    def _attempt(self, has_waited: bool) -> redis_state.Found:
        with open_server(self.address, self.credentials, self.timeout) as server:
            found = redis_state.find(server, self.storage)
            if self.dry_run:
                return found
            if found.names and (self.watch == "always" or (has_waited and self.watch != "never")):
                say(f"Watching the keys for {self.watch_seconds:g} s, in case a head uses them")
                with ExitStack() as stack:
                    watch = redis_state.WriterWatch(server, found, stack)
                    watch.linger(self.watch_seconds)
                    watch.require_quiet()
            redis_state.remove(found)
            return found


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
    watch_seconds: float,
    timeout: float,
    report_to: Path | None,
    output: str,
) -> None:
    """Remove one storage namespace's keys from a Redis.

    It does not ask Kubernetes who else uses them. Credentials come from REDIS_PASSWORD and
    REDIS_USERNAME; TLS files from RAY_REDIS_CA_CERT, RAY_REDIS_CLIENT_CERT and
    RAY_REDIS_CLIENT_KEY.

    \b
    Exit codes:
      0  nothing is left      3  cannot connect
      1  another failure      4  credentials refused
      2  bad settings         5  a live head uses the keys

    \b
    Examples:
      raywarden purge --address redis:6379 --storage-namespace my-service --dry-run
      REDIS_PASSWORD=... raywarden purge --address rediss://cache.example:6380 \\
          --storage-namespace 6f1c2a9e-3b7d-4c55-9e10-2d8f4a7b1c03
    """
    # As a container's first process it would ignore SIGTERM, and purge on after being cancelled.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    keys: list[str] = []
    try:
        target, credentials = read_redis_settings(address)
        if storage_namespace is None:
            raise BadRedisSettings(f"give --storage-namespace, or set {STORAGE_VARIABLE}")
        if "@" in storage_namespace:
            raise BadRedisSettings("a storage namespace cannot hold an '@'")
        work = _Purge(
            target, credentials, storage_namespace, timeout, dry_run, watch, watch_seconds
        )
        found = work.run(retry_for)
    except (BadRedisSettings, RedisFailure) as error:
        code, message = _EXITS.get(type(error), Exit.FAILED), str(error)
    else:
        code, message = Exit.CLEAN, found.summary("Would remove" if dry_run else "Removed") + "."
        keys = [key.decode("latin-1").encode("unicode_escape").decode() for key in found.names]

    write_report(report_to, message)
    if output == "json":
        print_json({"exitCode": code, "message": message, "dryRun": dry_run, "keys": keys})
    elif code is Exit.CLEAN:
        click.echo("\n".join([*(keys if dry_run else ()), message]))
    if code is not Exit.CLEAN:
        say(f"Error: {message}.")
        say(f"The troubleshooting guide is {TROUBLESHOOTING_GUIDE} in raywarden's repository.")
    sys.exit(code)
