"""`raywarden run`: every function in one process, without Knative."""

import os
import sys
from dataclasses import replace

import click

from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import output_option
from raywarden.platform import logs
from raywarden.platform.kube.api import Kube
from raywarden.platform.settings import Settings
from raywarden.platform.startup import load_settings


@click.command()
@click.option("--dry-run", is_flag=True, help="Write nothing at all, and log what would be done.")
@click.option("--once", is_flag=True, help="Look once, and exit. With --dry-run, print a report.")
@click.option(
    "--sweep-every",
    type=click.FloatRange(min=0.1, max=3600),
    metavar="SECONDS",
    help="The time between sweeps, 15 by default.",
)
@click.option("--env-only", is_flag=True, help="Do not look for the install's settings.")
@output_option
@with_connection
def run(
    connection: Connection,
    dry_run: bool,
    once: bool,
    sweep_every: float | None,
    env_only: bool,
    output: str,
) -> None:
    """Run every function in this process, without Knative.

    With --dry-run --once it needs only read rights and no install. It then says what raywarden
    would claim, what it would do on deletion, and what is at risk today.

    It covers all namespaces unless -n names one. HOST and PORT say where it serves /healthz,
    /metrics and /audit: port 8080, and outside a pod only on loopback.

    \b
    Examples:
      raywarden run --dry-run --once
      raywarden run --dry-run --once -n team-a -o json
      PORT=9090 raywarden run
    """
    if env_only:
        connection.settings = load_settings()
    if dry_run and once:
        from raywarden.cli.install.trial import trial

        trial(connection, output)
        return
    if output != "text":
        raise click.UsageError("-o needs --dry-run --once; otherwise it only logs")
    from raywarden.standalone import process
    from raywarden.standalone.read_only import ReadOnly
    from raywarden.standalone.rights import CannotStart, check_start

    settings = _settings(connection, dry_run=dry_run)
    logs.configure(settings.log_level)
    # Not the patient client of a command: here the queues try again.
    kube = Kube(connection.kube.api)
    # One that does less than the install must not take the work from it.
    does_less = dry_run or connection.chosen_namespace or (settings.dry_run and not env_only)
    with_lease = not (does_less or once)
    try:
        process.listen_address(os.environ)
        check_start(kube, settings, only_reads=dry_run, with_lease=with_lease)
        if once:
            sys.exit(not process.run_once(settings, kube))
        kube = ReadOnly(kube) if dry_run else kube
        process.run(settings, kube, period=sweep_every, with_lease=with_lease)
    except CannotStart as error:
        raise click.ClickException(str(error)) from None


def _settings(connection: Connection, *, dry_run: bool) -> Settings:
    settings = replace(connection.settings, dry_run=dry_run or connection.settings.dry_run)
    if connection.chosen_namespace and not connection.all_namespaces:
        if not settings.watches(connection.namespace):
            raise click.UsageError(f"RAYWARDEN_NAMESPACES leaves out {connection.namespace}")
        return replace(settings, namespaces=frozenset({connection.namespace}))
    return settings
