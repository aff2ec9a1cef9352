"""`raywarden retain`: keep a state, by a wish on its claim that no GitOps tool can undo."""

import time
from collections.abc import Callable

import click

from raywarden.cleanup.decide.retention import expires_at, retained_on_request, without_request
from raywarden.cleanup.messages.causes import on_deletion
from raywarden.cleanup.model import Claim, Phase
from raywarden.cleanup.model.views import Request
from raywarden.cli.claims.requests import PATIENCE, ask, change, comes_about
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import output_option, print_json, printable, say
from raywarden.cli.shared.targets import find_target, second_word
from raywarden.platform.kube.api import CLAIMS, VIEWS, Gone
from raywarden.platform.kube.objects import Obj, label_of, namespace_of
from raywarden.platform.names import REQUEST_LABEL, Annotation
from raywarden.platform.setting_rules import parse_retention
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
@click.option("--undo", is_flag=True, help="Leave a live cluster's state to its annotations again.")
@output_option
@with_connection
def retain(
    connection: Connection,
    name: str,
    second: str | None,
    seconds: int | None,
    undo: bool,
    output: str,
) -> None:
    """Keep a cluster's state, or change how long it stays.

    NAME is a claim, or a cluster, RayService or RayJob that has some, present or deleted. It covers
    the clusters that an owner has had so far. No annotation ends it: use --undo while the
    cluster lives, and afterwards `raywarden retry --purge-retained`.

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
    if undo and (
        seconds is not None or not (claims := [c for c in claims if c.status.phase is Phase.ACTIVE])
    ):
        raise click.UsageError("--undo is for a live cluster, and takes no --for")
    try:
        rows = [
            _undone(connection, claim)
            if undo
            else _row(connection, _retained(connection, claim, seconds))
            for claim in claims
        ]
    except Gone:
        raise click.ClickException(
            "it is too late: the claim has ended, and the keys may be purged"
        ) from None
    if output == "json":
        print_json(rows[0] | {"others": rows[1:]})
    else:
        click.echo("\n".join(printable(row["message"]) for row in rows))


def _seen(
    connection: Connection, claim: Claim, condition: Callable[[Claim], object]
) -> Claim | None:
    """Raises `Gone` if the claim ends meanwhile."""
    path = (VIEWS if connection.is_tenant else CLAIMS).path(namespace_of(claim.stored), claim.name)

    def holds() -> object:
        nonlocal claim
        claim = Claim.read(connection.kube.request("GET", path))
        if claim.status.settled:
            raise Gone(404, "settled")
        return not label_of(claim.stored, REQUEST_LABEL) and condition(claim)

    return claim if comes_about(holds) else None


def _unconfirmed() -> click.ClickException:
    return click.ClickException(
        f"raywarden has not confirmed it within {PATIENCE} s. The request stands. "
        "Try: raywarden check"
    )


def _retained(connection: Connection, claim: Claim, seconds: int | None) -> Claim:
    """As it was seen afterwards."""
    earlier, asked_at = (
        claim.spec.retention if seconds is not None else None,
        format_time(time.time()),
    )
    if connection.is_tenant:
        span = None if seconds is None else f"{seconds}s" if seconds else "off"
        ask(connection, claim, Request.RETAIN, {Annotation.RETAIN_FOR: span})
    elif not change(
        connection,
        claim,
        lambda c: retained_on_request(c, seconds, connection.settings, time.time()),
    ).spec.retention:
        raise click.ClickException("the installed raywarden cannot record that. Upgrade it")

    def is_granted(now: Claim) -> bool:
        is_at_rest = now.status.phase in (Phase.ACTIVE, Phase.RETAINED) and not now.status.job
        return now.spec.retention not in (None, earlier) and is_at_rest

    if not (granted := _seen(connection, claim, is_granted)):
        raise _unconfirmed()
    if claim.status.phase in (Phase.CLEANING, Phase.OWED) and not granted.spec.head_pods:
        # A purge may have passed its last check.
        looked = _seen(connection, granted, lambda c: c.status.lost or c.status.size.at >= asked_at)
        granted = looked or granted
        if not looked:
            say(f"Warning: the keys of claim {claim.name} have not been seen since.")
    if granted.status.lost or (
        granted.status.phase is Phase.RETAINED and granted.status.size.bytes == 0
    ):
        raise click.ClickException(f"claim {claim.name} is retained, but its keys have gone")
    return granted


def _undone(connection: Connection, claim: Claim) -> Obj:
    if connection.is_tenant:
        ask(connection, claim, Request.UNDO_RETAIN)
    else:
        change(connection, claim, lambda latest: without_request(latest, time.time()))
    if not (undone := _seen(connection, claim, lambda latest: not latest.spec.retention)):
        raise _unconfirmed()
    fate = on_deletion(undone, undone.policy(connection.settings))
    return {"claim": claim.name, "message": f"Claim {claim.name} goes by its annotations: {fate}."}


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
