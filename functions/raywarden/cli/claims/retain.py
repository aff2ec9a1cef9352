"""`raywarden retain`: keep a state, by a wish on its claim that no GitOps tool can undo."""

import time

import click

from raywarden.cleanup.decide.retention import expires_at, retained_on_request
from raywarden.cleanup.model import Claim, Phase
from raywarden.cleanup.model.views import Request
from raywarden.cli.claims.requests import PATIENCE, ask, change, comes_about
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import output_option, print_json, printable
from raywarden.cli.shared.targets import find_target, second_word
from raywarden.platform.kube.api import VIEWS, Gone
from raywarden.platform.kube.objects import Obj, label_of
from raywarden.platform.names import REQUEST_LABEL, Annotation
from raywarden.platform.settings import parse_retention
from raywarden.platform.times import format_duration, format_time


def _as_seconds(_: click.Context, __: click.Parameter, written: str | None) -> int | None:
    try:
        return None if written is None else parse_retention(written)
    except ValueError as error:
        raise click.BadParameter(f"it {error}") from None


@click.command()
@click.argument("name", metavar="[KIND/]NAME")
@second_word
@click.option(
    "--for",
    "seconds",
    metavar="DURATION",
    callback=_as_seconds,
    help="Such as 7d, from now or from a later deletion; `off` is for ever. By default, as before.",
)
@output_option
@with_connection
def retain(
    connection: Connection, name: str, second: str | None, seconds: int | None, output: str
) -> None:
    """Keep a cluster's state, or change how long it stays.

    NAME is a claim, or a cluster, RayService or RayJob that has some, present or deleted. It covers
    the clusters that an owner has had so far. To undo it for a live cluster, change its annotation
    raywarden.dev/cleanup to best-effort; afterwards, use `raywarden retry --purge-retained`.

    \b
    Examples:
      raywarden retain -n team-a my-cluster
      raywarden retain -n team-a rayjob/nightly --for 30d
    """
    claims = [
        each for each in find_target(connection, name, second).claims if not each.status.settled
    ]
    if not claims:
        raise click.ClickException(f"{second or name} has no state to keep. Try: raywarden explain")
    rows = [_row(connection, _retained(connection, claim, seconds)) for claim in claims]
    if output == "json":
        print_json(rows[0] | {"others": rows[1:]})
    else:
        click.echo("\n".join(printable(row["message"]) for row in rows))


def _retained(connection: Connection, claim: Claim, seconds: int | None) -> Claim:
    """As it was seen afterwards."""
    too_late = click.ClickException(
        f"claim {claim.name} has just ended, and its keys may be purged"
    )
    try:
        if connection.is_tenant:
            claim = _through_its_view(connection, claim, seconds)
        else:
            claim = change(
                connection, claim, lambda now: retained_on_request(now, seconds, time.time())
            )
    except Gone:
        raise too_late from None
    if claim.status.settled:
        raise too_late
    return claim


def _through_its_view(connection: Connection, view: Claim, seconds: int | None) -> Claim:
    span = None if seconds is None else f"{seconds}s" if seconds else "off"
    earlier = ask(connection, view, Request.RETAIN, {Annotation.RETAIN_FOR: span}).spec.retention

    def is_granted() -> bool:
        nonlocal view
        view = Claim.read(
            connection.kube.request("GET", VIEWS.path(view.spec.cluster.namespace, view.name))
        )
        is_new = view.spec.retention != earlier or seconds is None
        return bool(view.spec.retention) and is_new and not label_of(view.stored, REQUEST_LABEL)

    if not comes_about(is_granted):
        raise click.ClickException(
            f"raywarden has not confirmed it within {PATIENCE} s, so the state may still be "
            "purged. The request stands. Try: raywarden check"
        )
    return view


def _row(connection: Connection, claim: Claim) -> Obj:
    span, expiry = (
        claim.policy(connection.settings).retain_for,
        expires_at(claim, connection.settings),
    )
    lasts = "until it is purged or forgotten"
    if expiry:
        lasts = f"until {format_time(expiry)}"
    elif span:
        is_live = claim.status.phase is Phase.ACTIVE
        lasts = f"for {format_duration(span)}{' after its cluster is deleted' if is_live else ''}"
    return {
        "claim": claim.name,
        "retainForSeconds": span or None,
        "expiresAt": expiry and format_time(expiry),
        "message": f"Claim {claim.name} keeps {claim.state} {lasts}.",
    }
