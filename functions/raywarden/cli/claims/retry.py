"""`raywarden retry`: make a claim due now."""

import time

import click

from raywarden.cleanup.apply.store import store
from raywarden.cleanup.decide.retention import granted
from raywarden.cleanup.model import Claim, Phase
from raywarden.cleanup.model.views import Request
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import confirm, output_option, print_json, yes_option
from raywarden.cli.shared.targets import find_target, second_word
from raywarden.platform.context import until_fresh
from raywarden.platform.kube.api import RAY_CLUSTERS, VIEWS
from raywarden.platform.kube.objects import listing, uid_of
from raywarden.platform.names import REQUEST_LABEL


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
    applies. For a live cluster, it repeats the preflight.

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
    if len(chosen) > 1:
        # --yes must not reach further than whoever wrote it can have meant.
        raise click.ClickException(
            f"several claims are retained; name one of {listing(c.name for c in chosen)}"
        )
    (claim,) = chosen
    if (
        uid_of(
            connection.kube.get(RAY_CLUSTERS, claim.spec.cluster.namespace, claim.spec.cluster.name)
        )
        == claim.spec.cluster.uid
    ):
        raise click.ClickException(f"its cluster still exists. Try: raywarden explain {claim.name}")
    confirm(f"Purge {claim.state}?", yes=yes)


def _ask(connection: Connection, chosen: Claim, request: Request) -> Claim:
    if connection.is_tenant:
        path = VIEWS.path(chosen.spec.cluster.namespace, chosen.name)
        marks = {"metadata": {"labels": {REQUEST_LABEL: request}}}
        return Claim.read(connection.kube.request("PATCH", path, marks))
    context = connection.context(dry_run=False)
    return until_fresh(
        lambda: store(context, granted(connection.find_claim(chosen.name), request, time.time()))
    )
