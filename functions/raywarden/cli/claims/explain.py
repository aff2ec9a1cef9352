"""`raywarden explain`: why a cluster is still there, by the functions' own decision."""

import click

from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.explanation import explanation, lines_of
from raywarden.cli.shared.output import output_option, print_json, printable
from raywarden.cli.shared.targets import find_target, second_word
from raywarden.platform.kube.objects import name_of


@click.command()
@click.argument("name", metavar="[KIND/]NAME")
@second_word
@output_option
@with_connection
def explain(connection: Connection, name: str, second: str | None, output: str) -> None:
    """Say why a cluster is still there, and what comes next.

    NAME is a RayCluster, RayService or RayJob, present or deleted; a claim; or a storage
    namespace or a Redis key. It changes nothing and dials no Redis.

    \b
    Examples:
      raywarden explain -n team-a my-cluster
      raywarden explain -n team-a rayservice/my-service
      raywarden explain -A my-cluster -o json
      raywarden explain RAY6f1c2a9e-3b7d-4c55-9e10-2d8f4a7b1c03@KV
    """
    namespace, clusters, _, owner = find_target(connection, name, second)
    if owner:
        why = "has no cluster, and nothing is kept or owed for it."
        found = {"namespace": namespace, "name": name_of(owner), "why": why, "next": ""}
        if output == "json":
            print_json(found | {"claims": [], "leavingPods": [], "others": []})
        else:
            click.echo(f"{owner['kind']} {namespace}/{name_of(owner)} {why}")
        return
    views = connection.claims() if connection.is_tenant else None
    context = connection.context(dry_run=True)
    first, *others = (explanation(context, namespace, each, views) for each in clusters)
    if output == "json":
        print_json(first | {"others": others})
    else:
        blocks = ("\n".join(map(printable, lines_of(each))) for each in (first, *others))
        click.echo("\n\n".join(blocks))
