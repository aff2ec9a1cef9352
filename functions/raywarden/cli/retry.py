"""`raywarden retry`: make a claim due now."""

import time

import click
from msgspec.structs import replace

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.lookups import look_up
from raywarden.cleanup.store import store
from raywarden.cli.connection import Connection, with_connection
from raywarden.cli.output import confirm, output_option, print_json, yes_option
from raywarden.platform.context import until_fresh


@click.command()
@click.argument("name")
@click.option("--purge-retained", is_flag=True, help="Stop retaining the state, and purge it.")
@yes_option
@output_option
@with_connection
def retry(connection: Connection, name: str, purge_retained: bool, yes: bool, output: str) -> None:
    """Have the next sweep try a claim again.

    NAME is a claim, or a cluster that has one. Every safety check still applies. For a live
    cluster, it repeats the preflight.

    \b
    Examples:
      raywarden retry -n team-a my-cluster
      raywarden retry --purge-retained my-cluster-1a2b3c4d5e6f
    """
    context, chosen = connection.context(dry_run=False), connection.find_claim(name)
    if purge_retained != (chosen.phase is Phase.RETAINED):
        advice = "drop --purge-retained" if purge_retained else "--purge-retained would purge it"
        raise click.ClickException(f"claim {chosen.name} is {chosen.phase}; {advice}")
    if purge_retained:
        if look_up(context, chosen.cluster.namespace, chosen.cluster.name).cluster_of(chosen):
            raise click.ClickException(
                f"its cluster still exists. Try: raywarden explain {chosen.name}"
            )
        confirm(f"Purge {chosen.describe_state()}?", yes=yes)

    def make_due() -> Claim:
        claim, now = connection.find_claim(chosen.name), time.time()
        claim = claim.no_longer_retained(now) if purge_retained else claim
        return store(context, replace(claim.due_at(now), probed=""))

    claim = until_fresh(make_due)
    if output == "json":
        print_json({"claim": claim.name, "phase": claim.phase, "nextAttempt": claim.next_attempt})
    else:
        click.echo(f"Claim {claim.name} is due. Follow it with: raywarden explain {claim.name}")
