"""`raywarden retry`: make a claim due now."""

import time

import click

from raywarden.cleanup.decide.retention import granted
from raywarden.cleanup.messages.causes import size
from raywarden.cleanup.model import Claim, Phase
from raywarden.cleanup.model.views import Request
from raywarden.cli.claims.requests import ask, change, own_name
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import confirm, output_option, print_json, say, yes_option
from raywarden.cli.shared.targets import find_target, second_word
from raywarden.platform.kube.api import RAY_CLUSTERS
from raywarden.platform.kube.objects import counted, uid_of


@click.command()
@click.argument("name", metavar="[KIND/]NAME")
@second_word
@click.option("--purge-retained", is_flag=True, help="Stop retaining the state, and purge it.")
@yes_option
@output_option
@with_connection
def retry(
    connection: Connection,
    name: str,
    second: str | None,
    purge_retained: bool,
    yes: bool,
    output: str,
) -> None:
    """Have raywarden try a claim again.

    NAME is a claim, or a cluster, RayService or RayJob that has some. Every safety check still
    applies. For a live cluster, it repeats the preflight. --purge-retained shows every
    retained claim that NAME has, and asks once.

    \b
    Examples:
      raywarden retry -n team-a my-cluster
      raywarden retry -n team-a rayservice/my-service
      raywarden retry --purge-retained my-cluster-1a2b3c4d5e6f
    """
    claims = find_target(connection, name, second).claims
    if not claims:
        raise click.ClickException(f"{second or name} has no claim. Try: raywarden explain")
    chosen = [claim for claim in claims if purge_retained == (claim.status.phase is Phase.RETAINED)]
    if not chosen:
        advice = "drop --purge-retained" if purge_retained else "--purge-retained would purge it"
        raise click.ClickException(f"claim {claims[0].name} is {claims[0].status.phase}; {advice}")
    if purge_retained:
        _confirm_purge(connection, chosen, yes=yes)
    request = Request.PURGE_RETAINED if purge_retained else Request.RETRY
    done = [_ask(connection, claim, request) for claim in chosen]
    if output == "json":
        rows = [
            {"claim": c.name, "phase": c.status.phase, "nextAttempt": c.status.next_attempt}
            for c in done
        ]
        print_json(rows[0] | {"others": rows[1:]})
    for claim in done if output == "text" else ():
        state = "is asked for" if connection.is_tenant else "is due"
        follow = f"raywarden explain -n {claim.spec.cluster.namespace} {claim.name}"
        click.echo(f"Claim {claim.name} {state}. Follow it with: {follow}")


def _confirm_purge(connection: Connection, chosen: list[Claim], *, yes: bool) -> None:
    for claim in chosen:
        cluster = claim.spec.cluster
        if (
            uid_of(connection.kube.get(RAY_CLUSTERS, cluster.namespace, cluster.name))
            == cluster.uid
        ):
            raise click.ClickException(
                f"its cluster still exists. Try: raywarden explain {claim.name}"
            )
    for claim in chosen:
        say(f"Claim {claim.name} retains {claim.state}: {size(claim)}.")
    confirm(f"Purge {counted(len(chosen), 'retained state')}?", yes=yes)


def _ask(connection: Connection, chosen: Claim, request: Request) -> Claim:
    if connection.is_tenant:
        return ask(connection, chosen, request)
    named = {"deleted_by": own_name(connection)} if request is Request.PURGE_RETAINED else {}
    return change(
        connection, chosen, lambda now: granted(now, request, time.time()).having(**named)
    )
