"""For `raywarden invoke`: which object an event is about, and why nothing is done about it."""

from collections.abc import Iterator

import click
from cloudevents.http import CloudEvent

from raywarden.cli.shared.connection import Connection
from raywarden.cli.shared.explanation import explanation, lines_of
from raywarden.cli.shared.targets import kind_of
from raywarden.platform import names
from raywarden.platform.eventing.hints import RAY_KINDS, Hint, read_hint
from raywarden.platform.eventing.subscriber import is_for
from raywarden.platform.kube.api import OWNERS, RAY_CLUSTERS
from raywarden.platform.kube.objects import is_owned_by, name_of, uid_of
from raywarden.platform.names import Function

_SUBJECTS = {
    Function.FINALIZER_CLEANUP: (*RAY_KINDS, "Pod", "Job", "RedisClaim", "RedisClaimView"),
    Function.CLEANUP_DEADLINE: (*RAY_KINDS, "Pod", "Job"),
    Function.WORKER_GROUP_GUARD: ("RayCluster",),
    Function.SERVE_CONFIG: ("RayService",),
}


def aimed(connection: Connection, event: CloudEvent | None, spelt: str) -> CloudEvent:
    """The event for another object. One about a pod or a Job is for those of that cluster."""
    hint = event and read_hint(event.get_attributes(), event.data)
    if not (event and hint):
        raise click.UsageError("--object needs an event that is about one object")
    written, _, name = spelt.rpartition("/")
    named = kind_of(written) if written else _kind_behind(hint)
    if named not in RAY_KINDS or not names.is_object_name(name):
        raise click.UsageError(
            "--object takes NAME, raycluster/NAME, rayservice/NAME or rayjob/NAME"
        )
    if not connection.namespace:
        raise click.UsageError("name the object's namespace with -n")
    kind = hint.kind if named == _kind_behind(hint) else named
    about = {"kind": kind, "namespace": connection.namespace, "name": name}
    # With no more than its name, since the sample's content would be false of this object.
    metadata = about | {"labels": {names.RAY_CLUSTER_LABEL: name}}
    data = (hint.payload if "metadata" not in hint.payload else {}) | about | {"metadata": metadata}
    data.pop("uid", None)
    return CloudEvent(dict(event.get_attributes()) | about, data)


def _kind_behind(hint: Hint) -> str:
    return hint.kind if hint.kind in OWNERS else RAY_CLUSTERS.kind


def is_meant_for(function: Function, event: CloudEvent) -> bool:
    if function is Function.SWEEP:
        return bool(event["type"] == names.PING_TYPE)
    if function is Function.PUBSUB_PUBLISHER:
        return str(event["type"]).startswith(names.OUTCOME_PREFIX)
    hint = read_hint(event.get_attributes(), event.data)
    is_subject = hint.kind in _SUBJECTS[function] if hint else event.get("kind") == "Namespace"
    return is_subject and (is_for(function, event) or event["type"] == names.REVISIT_TYPE)


def how_it_stands(connection: Connection, event: CloudEvent) -> Iterator[str]:
    """In the words of `raywarden explain`."""
    hint = read_hint(event.get_attributes(), event.data)
    if hint is None:
        return
    kind, context = _kind_behind(hint), connection.context(dry_run=True)
    if not connection.settings.watches(hint.namespace):
        yield f"raywarden does not watch namespace {hint.namespace}"
    found = context.kube.get(OWNERS.get(kind, RAY_CLUSTERS), hint.namespace, hint.name)
    clusters = [hint.name]
    if kind in OWNERS:
        every = context.kube.scan(RAY_CLUSTERS, hint.namespace, metadata_only=True) if found else ()
        clusters = [name_of(each) for each in every if is_owned_by(each, uid_of(found))]
    views = connection.claims() if connection.is_tenant else None
    explained = [explanation(context, hint.namespace, name, views) for name in clusters]
    if not (found or any(each["claims"] for each in explained)):
        yield f"there is no {kind} {hint.namespace}/{hint.name}. To aim the event: --object NAME"
    elif not explained:
        yield f"{kind} {hint.namespace}/{hint.name} has no cluster"
    else:
        yield from filter(None, (line.strip() for each in explained for line in lines_of(each)))
