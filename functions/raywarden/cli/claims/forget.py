"""`raywarden forget`: drop a claim, and leave its keys where they are."""

from contextlib import suppress
from functools import partial

import click

from raywarden.cleanup.apply.jobs import cancel_job
from raywarden.cleanup.apply.publish import withdraw
from raywarden.cleanup.apply.results import tell
from raywarden.cleanup.apply.store import unguard
from raywarden.cleanup.messages.causes import purge_command
from raywarden.cleanup.messages.findings import forgotten
from raywarden.cleanup.model import Claim, Report, steps
from raywarden.cleanup.model.views import Request
from raywarden.cleanup.observe.lookups import look_up
from raywarden.cli.claims.requests import ask, change, comes_about
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import (
    confirm,
    output_option,
    print_json,
    printable,
    say,
    yes_option,
)
from raywarden.cli.shared.targets import find_target, second_word
from raywarden.platform.kube.api import CLAIMS, KubeError
from raywarden.platform.kube.objects import listing
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.times import format_duration


@click.command()
@click.argument("name", metavar="[KIND/]NAME")
@second_word
@yes_option
@output_option
@with_connection
def forget(connection: Connection, name: str, second: str | None, yes: bool, output: str) -> None:
    """Drop a claim without touching Redis.

    NAME is a claim, or a deleted cluster that has one. Use it when the Redis is gone for good, or
    the keys were removed by hand.

    \b
    Examples:
      raywarden forget -n team-a my-cluster
      raywarden forget --yes my-cluster-1a2b3c4d5e6f
    """
    connection.require_administrator()
    context, claims = (
        connection.context(dry_run=False),
        find_target(connection, name, second).claims,
    )
    if len(claims) != 1:
        choices = f"several claims; name one of {listing(each.name for each in claims)}"
        raise click.ClickException(f"{second or name} has {choices if claims else 'no claim'}")
    (claim,) = claims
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
    change(connection, claim, partial(cancel_job, context))
    context.kube.delete(CLAIMS, claim.stored)
    if not (claim.is_guarded and _is_reported(connection, claim)):
        said = Report(Reason.SKIPPED, forgotten(claim), "settled")
        tell(context, snapshot, steps.Forget(claim), said)
        withdraw(context, claim)
        unguard(context, claim)
        say("No function has reported it, so it leaves an Event and no outcome.")
    if output == "json":
        print_json({"claim": claim.name, "forgotten": True, "purgeCommand": purge_command(claim)})
    else:
        click.echo(printable(f"Forgot {claim.name}. To remove its keys: {purge_command(claim)}"))


def _is_reported(connection: Connection, claim: Claim) -> bool:
    """Only a function can send the outcome."""
    kube, home = connection.kube, connection.settings.namespace
    if not connection.workload:
        return False
    with suppress(KubeError):
        # Sooner than the next sweep.
        ask(connection, claim, Request.RETRY)
    return comes_about(lambda: not kube.get(CLAIMS, home, claim.name), 20)
