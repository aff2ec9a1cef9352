"""`raywarden forget`: drop a claim, and leave its keys where they are."""

import click

from raywarden.cleanup.apply.jobs import cancel_job
from raywarden.cleanup.apply.publish import withdraw
from raywarden.cleanup.apply.store import unguard
from raywarden.cleanup.messages.causes import purge_command
from raywarden.cleanup.observe.lookups import look_up
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import (
    confirm,
    output_option,
    print_json,
    printable,
    say,
    yes_option,
)
from raywarden.platform.context import until_fresh
from raywarden.platform.kube.api import CLAIMS
from raywarden.platform.names import Annotation
from raywarden.platform.times import format_duration


@click.command()
@click.argument("name")
@yes_option
@output_option
@with_connection
def forget(connection: Connection, name: str, yes: bool, output: str) -> None:
    """Drop a claim without touching Redis.

    NAME is a claim, or a deleted cluster that has one. Use it when the Redis is gone for good, or
    the keys were removed by hand.

    \b
    Examples:
      raywarden forget -n team-a my-cluster
      raywarden forget --yes my-cluster-1a2b3c4d5e6f
    """
    connection.require_administrator()
    context, claim = connection.context(dry_run=False), connection.find_claim(name)
    snapshot = look_up(context, claim.spec.cluster.namespace, claim.spec.cluster.name)
    if snapshot.cluster_of(claim) and (snapshot.is_live or snapshot.holds(claim)):
        raise click.ClickException(
            f"RayCluster {claim.spec.cluster.namespace}/{claim.spec.cluster.name} still exists, "
            "and would be claimed again. To keep its keys, annotate it with "
            f"{Annotation.CLEANUP}=retain"
        )
    if claim.status.key_ttl:
        say(f"Warning: the keys may still expire within {format_duration(claim.status.key_ttl)}.")
    confirm(f"Forget {claim.state}? Nothing will track or protect its keys.", yes=yes)
    until_fresh(lambda: cancel_job(context, connection.find_claim(claim.name)))
    withdraw(context, claim)
    context.kube.delete(CLAIMS, claim.stored)
    unguard(context, claim)
    if output == "json":
        print_json({"claim": claim.name, "forgotten": True, "purgeCommand": purge_command(claim)})
    else:
        click.echo(printable(f"Forgot {claim.name}. To remove its keys: {purge_command(claim)}"))
