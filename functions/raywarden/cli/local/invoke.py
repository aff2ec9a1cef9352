"""`raywarden invoke`: run one event through a function, and show what it did."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import click
import urllib3
from cloudevents.http import CloudEvent

from raywarden.audit.decide import ENTRY
from raywarden.audit.handler import AuditIngress
from raywarden.cleanup.handler import CleanupDeadline, FinalizerCleanup
from raywarden.cli.local.aim import aimed, how_it_stands, is_meant_for
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.files import read_at_most
from raywarden.cli.shared.output import Journal, output_option, print_json
from raywarden.outcomes.handler import PubSubPublisher
from raywarden.platform import logs, names
from raywarden.platform.bounds import TooLong
from raywarden.platform.context import Context
from raywarden.platform.eventing.bodies import Oversized, decode
from raywarden.platform.eventing.bus import Bus, binary_message, parse_event
from raywarden.platform.eventing.hints import Malformed, read_hint
from raywarden.platform.eventing.recorder import COMPONENT
from raywarden.platform.kube.api import EVENTS, KubeError
from raywarden.platform.kube.objects import dig, mapping, text
from raywarden.platform.names import Function
from raywarden.serve.handler import ServeConfig
from raywarden.sweep.handler import Sweep
from raywarden.worker_groups.handler import WorkerGroupGuard

_HANDLERS: dict[Function, Callable[[Context], Callable[[CloudEvent], None]]] = {
    Function.FINALIZER_CLEANUP: FinalizerCleanup,
    Function.CLEANUP_DEADLINE: CleanupDeadline,
    Function.WORKER_GROUP_GUARD: WorkerGroupGuard,
    Function.SERVE_CONFIG: ServeConfig,
    Function.SWEEP: Sweep,
    Function.PUBSUB_PUBLISHER: lambda context: PubSubPublisher(context.settings),
}


class _ShownBus(Bus):
    """Shows each event, and sends it too if K_SINK is set."""

    def __init__(self, *, dry_run: bool) -> None:
        super().__init__({} if dry_run else os.environ)

    def send(self, event: CloudEvent) -> None:
        about = "/".join(
            str(event[key]) for key in ("function", "namespace", "name") if event.get(key)
        )
        logs.info(f"{'send' if self.sink else 'would send'} {event['type']} {about}")
        if self.sink:
            super().send(event)

    def send_later(self, event: CloudEvent) -> None:
        self.send(event)


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--function",
    type=click.Choice([str(each) for each in Function]),
    help="By default, the one that such an event is chiefly for.",
)
@click.option("--object", "target", metavar="[KIND/]NAME", help="Aim the event at this object.")
@click.option("--url", help="POST it to a running function or broker instead.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@output_option
@with_connection
def invoke(
    connection: Connection,
    file: BinaryIO,
    function: str | None,
    target: str | None,
    url: str | None,
    dry_run: bool,
    output: str,
) -> None:
    """Run an event from a file through a function.

    FILE is a CloudEvent as JSON, an audit batch or a Pub/Sub envelope; see events/. The function
    runs in this process, against the current kubeconfig. An event only names an object: what is
    done depends on what the API server holds. With --url, RAYWARDEN_AUDIT_TOKEN is sent along with
    audit input.

    \b
    Examples:
      raywarden invoke events/raycluster-deleting.json --dry-run
      raywarden invoke events/revisit.json -n team-b --object rayjob/nightly --dry-run
      raywarden invoke events/raycluster-added.json --function worker_group_guard
      raywarden invoke events/ping.json --url http://127.0.0.1:8080
    """
    journal = Journal("debug", echo=output == "text")
    try:
        content = _read(file)
        event = _as_event(content)
        event = aimed(connection, event, target) if target else event
        chosen = Function(function) if function else _function_for(event)
        if output == "text":
            click.echo(f"{event['type'] if event else 'audit input'} -> {url or chosen}")
        if url:
            is_done = _post(connection, url, event, content, dry_run=dry_run)
        else:
            _run(connection, chosen, event, content, dry_run=dry_run)
            is_done = True
    except Malformed as error:
        status = 413 if isinstance(error, Oversized) else 400
        raise click.UsageError(f"{file.name} would be answered with {status}: {error}") from None
    if not journal.entries:
        logs.info(
            "no entry is a change of a Ray object that raywarden watches"
            if event is None
            else "nothing is out of line"
        )
    if output == "json":
        print_json({"function": chosen, "delivered": is_done, "steps": journal.entries})
    sys.exit(0 if is_done else 1)


def _read(file: BinaryIO) -> object:
    way_out = "give it one event, or a batch of fewer entries"
    try:
        content = read_at_most(file, ENTRY.size)
        source = content.decode(json.detect_encoding(content), errors="replace")
        return decode(source.encode(), ENTRY, way_out)
    except (TooLong, Oversized) as error:
        said = f"{file.name} {error}; {way_out}" if isinstance(error, TooLong) else str(error)
        raise click.UsageError(said) from None


def _as_event(content: object) -> CloudEvent | None:
    """None for input that belongs to audit_ingress."""
    if isinstance(content, list):
        raise Malformed("batched CloudEvents are not accepted; send one a request")
    is_audit = text(content, "kind") == "EventList" or text(content, "type").startswith("google.")
    if is_audit or mapping(content, "message") or mapping(content, "protoPayload"):
        return None
    return parse_event(
        {"Content-Type": "application/cloudevents+json"}, json.dumps(content).encode()
    )


def _function_for(event: CloudEvent | None) -> Function:
    if event is None:
        return Function.AUDIT_INGRESS
    if event.get("function") in list(Function):
        return Function(event["function"])
    if event["type"] == names.PING_TYPE:
        return Function.SWEEP
    if str(event["type"]).startswith(names.OUTCOME_PREFIX):
        return Function.PUBSUB_PUBLISHER
    return Function.FINALIZER_CLEANUP


def _run(
    connection: Connection,
    chosen: Function,
    event: CloudEvent | None,
    content: object,
    *,
    dry_run: bool,
) -> None:
    if (event is None) != (chosen is Function.AUDIT_INGRESS):
        raise Malformed(f"this is not input for {chosen}")
    bus = _ShownBus(dry_run=dry_run)
    signing = connection.context(dry_run=dry_run).kube if event is None else None
    if event is not None and not is_meant_for(chosen, event):
        logs.info(f"{chosen} does not act on such an event")
    elif event is not None:
        dry_run |= connection.settings.dry_run
        _HANDLERS[chosen](connection.context(dry_run=dry_run, bus=bus))(event)
        for line in how_it_stands(connection, event):
            logs.info(line)
    elif dig(content, "kind") == "EventList":
        AuditIngress(connection.settings, bus, signing).take_batch(content)
    else:
        AuditIngress(connection.settings, bus, signing).take_push(content)


def _post(
    connection: Connection, url: str, event: CloudEvent | None, content: object, *, dry_run: bool
) -> bool:
    if dry_run:
        logs.info("dry run: nothing was sent; leave out --url to see what the function would do")
        return True
    if event is None:
        headers, body = {"Content-Type": "application/json"}, json.dumps(content).encode()
        if token := os.environ.get("RAYWARDEN_AUDIT_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
    else:
        headers, body = binary_message(event)
    try:
        response = urllib3.request(
            "POST", url, headers=headers, body=body, timeout=120, retries=False
        )
    except urllib3.exceptions.HTTPError as error:
        raise click.ClickException(f"{url} did not answer ({type(error).__name__})") from None
    said = response.data[:300].decode(errors="replace").strip()
    logs.info(f"answered {response.status} {said}".strip(), status=response.status)
    if event is not None and response.status < 300:
        _read_back(connection, event)
    return response.status < 300


def _read_back(connection: Connection, event: CloudEvent) -> None:
    """A function's answer is empty, so what it did is read from the API server, if there is one."""
    hint = read_hint(event.get_attributes(), event.data)
    if hint is None:
        return
    with suppress(KubeError):
        for claim in connection.claims():
            if (claim.spec.cluster.namespace, claim.spec.cluster.name) == (
                hint.namespace,
                hint.name,
            ):
                logs.info(
                    f"claim {claim.name} is {claim.status.phase} {claim.status.last_error}".strip()
                )
        fields = f"involvedObject.name={hint.name},source={COMPONENT}"
        for each in connection.kube.scan(EVENTS, hint.namespace, fields=fields):
            logs.info(text(each, "message"), reason=text(each, "reason"))
