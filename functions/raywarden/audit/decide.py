"""Audit entries, from the API server's webhook or from GKE's logs, reduced to who did what.

No request body is passed on, since a manifest may hold a password.
"""

import base64
import re
from dataclasses import replace
from urllib.parse import parse_qs

import msgspec

from raywarden.audit.record import AuditRecord, printable_user
from raywarden.platform.bounds import MIB, Limit, OutOfBounds, TooDeep, check_list
from raywarden.platform.eventing import bodies
from raywarden.platform.eventing.hints import RAY_KINDS, Malformed
from raywarden.platform.kube.objects import (
    Obj,
    dig,
    digest,
    entries,
    generation_of,
    integer,
    mapping,
    name_of,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.names import is_object_name
from raywarden.platform.times import parse_time
from raywarden.ray.groups import group_names

_VERBS = ("create", "update", "patch", "delete", "deletecollection")
_GKE_RESOURCE = re.compile(
    r"ray\.io/[^/]+/namespaces/([^/]+)/(rayclusters|rayservices|rayjobs)(?:/([^/]+))?"
)
_KINDS = {f"{kind.lower()}s": kind for kind in RAY_KINDS}
_GROUP_PATH = re.compile(r"(/spec(/workerGroupSpecs(/[^/]+(/groupName)?)?)?)?")

# A full batch is 400 entries, which the API server can cut to 100 KB each.
BATCH, MOST_ENTRIES = Limit(64 * MIB, 8_000_000), 10_000
SMALLER_BATCHES = "set --audit-webhook-truncate-enabled, or lower --audit-webhook-batch-max-size"
# Pub/Sub carries 10 MB, which a push sends as base64.
ENTRY = Limit(16 * MIB, bodies.EVENT.values)
SMALLER_ENTRIES = "send one entry at a time, and log it without its request and response"


class _Batch(msgspec.Struct):
    kind: str = ""
    items: list[msgspec.Raw] | None = None


def parse_json(body: bytes) -> object:
    return bodies.decode(body, ENTRY, SMALLER_ENTRIES)


def split_batch(body: bytes) -> Obj:
    """Its entries stay undecoded, so that one at a time is in memory and a bad one goes alone."""
    try:
        check_list(body, most_items=MOST_ENTRIES, most_values=BATCH.values)
        batch = msgspec.json.decode(body, type=_Batch)
    except OutOfBounds as error:
        raise bodies.Oversized(error, SMALLER_BATCHES) from None
    except RecursionError:
        raise Malformed(f"the body {TooDeep()}") from None
    except (msgspec.DecodeError, ValueError):
        raise Malformed("the body is not an audit EventList in JSON") from None
    return {"kind": batch.kind, "items": batch.items}


def from_webhook(item: object) -> list[AuditRecord]:
    """Nothing for an entry that changed no RayCluster. Raises `Malformed` for a broken one."""
    if isinstance(item, msgspec.Raw):
        item = parse_json(bytes(item))
    if not isinstance(item, dict) or not text(item, "auditID") or not text(item, "verb"):
        raise Malformed("an audit entry lacks its auditID or verb")
    ref = mapping(item, "objectRef")
    query = parse_qs(text(item, "requestURI").partition("?")[2])
    if (
        item.get("stage") != "ResponseComplete"
        or ref.get("apiGroup") != "ray.io"
        or text(ref, "resource") not in _KINDS
        or ref.get("subresource")
        or not 200 <= integer(item, "responseStatus", "code") < 300
        or "dryRun" in query
    ):
        return []
    user = text(item, "impersonatedUser", "username") or text(item, "user", "username")
    record = AuditRecord(
        id=item["auditID"],
        verb=item["verb"],
        namespace=text(ref, "namespace"),
        name=text(ref, "name"),
        user=user,
        kind=_KINDS[ref["resource"]],
        time=parse_time(text(item, "requestReceivedTimestamp")) or 0,
    )
    return _with_bodies(record, item.get("requestObject"), mapping(item, "responseObject"))


def from_log_entry(entry: object, cluster: str) -> list[AuditRecord]:
    """A GKE audit log entry. `cluster` is ours, as PROJECT/LOCATION/NAME."""
    payload = mapping(entry, "protoPayload")
    if not payload or not text(entry, "insertId"):
        raise Malformed("a log entry lacks its insertId or protoPayload")
    labels = mapping(entry, "resource", "labels")
    origin = "/".join(text(labels, key) for key in ("project_id", "location", "cluster_name"))
    resource = _GKE_RESOURCE.fullmatch(text(payload, "resourceName"))
    if (
        origin != cluster
        or payload.get("serviceName") != "k8s.io"
        or not resource
        or dig(payload, "status", "code") not in (None, 0)
    ):
        return []
    record = AuditRecord(
        id=f"{text(entry, 'insertId')} {text(entry, 'timestamp')}",
        verb=text(payload, "methodName").rpartition(".")[2],
        namespace=resource[1],
        name=resource[3] or "",
        kind=_KINDS[resource[2]],
        user=text(payload, "authenticationInfo", "principalEmail"),
        time=parse_time(text(entry, "timestamp")) or 0,
    )
    return _with_bodies(record, payload.get("request"), mapping(payload, "response"))


def _with_bodies(record: AuditRecord, request: object, response: Obj) -> list[AuditRecord]:
    # A dry-run delete carries its option in the body, and nothing in the URI.
    if record.verb not in _VERBS or (record.verb.startswith("delete") and dig(request, "dryRun")):
        return []
    if record.kind != "RayCluster" and not record.verb.startswith("delete"):
        return []
    stored = [response]
    if record.verb == "deletecollection":
        record, stored = replace(record, verb="delete"), entries(response, "items")
    records = []
    for obj in stored:
        name = record.name or name_of(obj)
        namespace = record.namespace or namespace_of(obj)
        if not (is_object_name(name) and is_object_name(namespace)):
            continue
        records.append(
            replace(
                record,
                id=digest(record.id, namespace, name),
                namespace=namespace,
                name=name,
                user=printable_user(record.user),
                uid=(uid_of(obj) or text(obj, "details", "uid"))[:64],
                generation=generation_of(obj),
                groups=tuple(group_names(obj)) if "spec" in obj else None,
                may_remove_groups=_may_remove_groups(record.verb, request),
            )
        )
    return records


def _may_remove_groups(verb: str, request: object) -> bool:
    if verb != "patch" or request is None:
        return verb in ("update", "patch")
    if isinstance(request, list):
        return any(
            _GROUP_PATH.fullmatch(text(step, "from" if text(step, "op") == "move" else "path"))
            for step in request
            if text(step, "op") != "test"
        )
    # An applied configuration, which has a kind, also removes what it leaves out.
    return "workerGroupSpecs" in mapping(request, "spec") or bool(text(request, "kind"))


def pushed_message(envelope: object) -> bytes:
    """The message in a Pub/Sub push body, which is also what Eventarc wraps."""
    try:
        data = text(envelope, "message", "data")
        return base64.b64decode(data.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        raise Malformed("a Pub/Sub message's data is not base64") from None


def unwrap_log_entry(message: object) -> object:
    """A forwarder may have published the entry as the data of a structured CloudEvent."""
    return dig(message, "data") if text(message, "specversion") else message
