"""audit_ingress: turns audit webhook batches and GKE audit logs into CloudEvents on the broker."""

import hmac
from collections.abc import Callable
from typing import TYPE_CHECKING

import flask

from raywarden.audit import records as audit
from raywarden.platform import logs, metrics, names
from raywarden.platform.bus import Bus, new_event
from raywarden.platform.hints import Malformed
from raywarden.platform.http import Rejected, read_body
from raywarden.platform.objects import dig, mapping
from raywarden.platform.settings import Settings
from raywarden.platform.times import format_time

if TYPE_CHECKING:
    from raywarden.audit.oidc import PushVerifier

# A full batch is 400 entries, which the API server can cut to 100 KB each.
LARGEST_BATCH = 64 * 2**20


class AuditIngress:
    def __init__(self, settings: Settings, bus: Bus) -> None:
        self._settings = settings
        self._bus = bus
        self._verifier: PushVerifier | None = None
        if settings.push_audience:
            from raywarden.audit import oidc

            self._verifier = oidc.PushVerifier(settings)

    def __call__(self, request: flask.Request) -> None:
        """The token decides which door was used, before any of the body is read."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        expected = self._settings.audit_token
        if expected and hmac.compare_digest(token.encode(), expected.encode()):
            self.take_batch(audit.parse_json(read_body(request, LARGEST_BATCH)))
        elif self._verifier and self._verifier.accepts(token):
            self.take_push(audit.parse_json(read_body(request, LARGEST_BATCH)))
        else:
            raise Rejected(401, "a valid bearer token is required")

    def take_batch(self, batch: object) -> None:
        items = dig(batch, "items")
        if dig(batch, "kind") != "EventList" or not isinstance(items, list | None):
            raise Malformed("the body is not an audit EventList")
        for item in items or ():
            self._forward(audit.from_webhook, item)

    def take_push(self, body: object) -> None:
        body = audit.unwrap_log_entry(body)
        if mapping(body, "message"):
            self._forward(lambda envelope: self._read_message(audit.pushed_message(envelope)), body)
        elif mapping(body, "protoPayload"):
            self._forward(
                lambda entry: audit.from_log_entry(entry, self._settings.gke_cluster), body
            )
        else:
            raise Malformed("the body is neither a Pub/Sub envelope nor a log entry")

    def take_message(self, data: bytes) -> None:
        self._forward(lambda _: self._read_message(data), None)

    def _read_message(self, data: bytes) -> list[audit.AuditRecord]:
        entry = audit.unwrap_log_entry(audit.parse_json(data))
        return audit.from_log_entry(entry, self._settings.gke_cluster)

    def _forward(self, read: Callable[[object], list[audit.AuditRecord]], entry: object) -> None:
        """An entry that can never be read is dropped: refusing it would only bring it back."""
        try:
            records = [each for each in read(entry) if self._settings.watches(each.namespace)]
        except Malformed as error:
            logs.warning(f"dropped an audit entry: {error}")
            metrics.AUDIT_ENTRIES.labels("malformed").inc()
            return
        for record in records:
            subject = f"{record.namespace}/{record.name}"
            event = new_event(
                names.AUDIT_TYPE,
                "/raywarden/audit",
                record.to_data(),
                id=record.id,
                subject=subject,
                verb=record.verb,
                kind="RayCluster",
                namespace=record.namespace,
                name=record.name,
                **({"time": format_time(record.time)} if 0 < record.time < 2**37 else {}),
            )
            self._bus.send(event)
            logs.debug(f"forwarded {record.verb} of {subject} by {record.user}")
        metrics.AUDIT_ENTRIES.labels("forwarded" if records else "ignored").inc()
