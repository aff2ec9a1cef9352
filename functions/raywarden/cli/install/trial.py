"""`raywarden run --dry-run --once`: choosing what to look at, and printing the report."""

import time
from collections.abc import Iterator

import click

from raywarden.cli.shared.connection import Connection
from raywarden.cli.shared.output import print_json, printable
from raywarden.platform.kube.api import KubeError
from raywarden.platform.kube.objects import Obj, counted, listing
from raywarden.standalone.trial.decide import report
from raywarden.standalone.trial.model import Fleet
from raywarden.standalone.trial.observe import observe


def trial(connection: Connection, output: str) -> None:
    found = report(_look(connection), time.time())
    if output == "json":
        print_json(found)
    else:
        click.echo("\n".join(map(printable, _lines(found))))


def _look(connection: Connection) -> Fleet:
    is_chosen = connection.all_namespaces or connection.chosen_namespace
    for namespace in [connection.namespace] if is_chosen else ["", connection.namespace]:
        try:
            return observe(connection.kube, connection.settings, namespace)
        except KubeError as error:
            if error.status == 404:
                raise click.ClickException(
                    "the cluster serves no ray.io/v1 RayClusters. Is KubeRay installed?"
                ) from None
            if error.status != 403:
                raise
    where = f"namespace {namespace}" if namespace else "all namespaces"
    raise click.ClickException(f"you may not list the RayClusters of {where}. Name yours with -n")


def _lines(found: Obj) -> Iterator[str]:
    clusters = found["clusters"]
    for cluster in clusters:
        yield f"RayCluster {cluster['namespace']}/{cluster['name']}"
        for claim in cluster["claims"]:
            label = "Claimed:    " if claim["isRecorded"] else "Would claim:"
            yield f"  {label} storage namespace {claim['storageNamespace']!r} on {claim['redis']}"
        yield f"  On deletion: {cluster['onDeletion']}."
        yield from (f"  At risk:     {risk['message']}" for risk in cluster["risks"])
        yield ""
    for each in found["podsWithoutCluster"]:
        yield f"RayCluster {each['namespace']}/{each['cluster']} is gone"
        yield f"  At risk:     Its pods are stranded: {listing(each['pods'], 5)}."
        yield ""
    yield "Not seen:"
    yield from (f"  {each}" for each in found["unseen"])
    claimed, at_risk = (sum(bool(each[key]) for each in clusters) for key in ("claims", "risks"))
    yield ""
    yield (
        f"{counted(len(clusters), 'cluster')}, {claimed} with state to claim, {at_risk} at risk. "
        "Nothing was changed."
    )
