"""audit_ingress: turns audit webhook batches and GKE audit logs into CloudEvents on the broker."""

import hmac
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import flask

from raywarden.audit import decide
from raywarden.audit.apply import forward
from raywarden.audit.record import AuditRecord
from raywarden.audit.signature import Signer
from raywarden.platform import budget, logs, metrics
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.eventing.hints import Malformed
from raywarden.platform.eventing.http import Rejected, read_body
from raywarden.platform.kube.objects import dig, mapping
from raywarden.platform.settings import Settings

if TYPE_CHECKING:
    from raywarden.audit.oidc import PushVerifier
    from raywarden.platform.kube.api import Kube


class AuditIngress:
    def __init__(self, settings: Settings, bus: Bus, kube: "Kube | None" = None) -> None:
        self._settings = settings
        self._bus = bus
        self._signer = Signer(settings.namespace, kube)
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
            body = read_body(request, decide.BATCH.size, decide.SMALLER_BATCHES)
            self.take_batch(decide.split_batch(body))
        elif self._verifier and self._verifier.accepts(token):
            body = read_body(request, decide.ENTRY.size, decide.SMALLER_ENTRIES)
            self.take_push(decide.parse_json(body))
        else:
            raise Rejected(401, "a valid bearer token is required")

    def take_batch(self, batch: object) -> None:
        items = dig(batch, "items")
        if dig(batch, "kind") != "EventList" or not isinstance(items, list | None):
            raise Malformed("the body is not an audit EventList")
        self._forward(decide.from_webhook, items or ())

    def take_push(self, body: object) -> None:
        body = decide.unwrap_log_entry(body)
        if mapping(body, "message"):
            self._forward(
                lambda envelope: self._read_message(decide.pushed_message(envelope)), [body]
            )
        elif mapping(body, "protoPayload"):
            self._forward(
                lambda entry: decide.from_log_entry(entry, self._settings.gke_cluster), [body]
            )
        else:
            raise Malformed("the body is neither a Pub/Sub envelope nor a log entry")

    def take_message(self, data: bytes) -> None:
        self._forward(lambda _: self._read_message(data), [None])

    def _read_message(self, data: bytes) -> list[AuditRecord]:
        entry = decide.unwrap_log_entry(decide.parse_json(data))
        return decide.from_log_entry(entry, self._settings.gke_cluster)

    def _forward(
        self, read: Callable[[object], list[AuditRecord]], entries: Iterable[object]
    ) -> None:
        """An entry that can never be read is dropped: refusing it would only bring it back."""
        dropped, first_cause = 0, ""
        for entry in entries:
            try:
                with budget.scope():
                    records = [e for e in read(entry) if self._settings.watches(e.namespace)]
            except Malformed as error:
                dropped, first_cause = dropped + 1, first_cause or str(error)
                continue
            for record in records:
                forward(self._bus, record, self._signer.sign(record))
            metrics.AUDIT_ENTRIES.labels("forwarded" if records else "ignored").inc()
        if dropped:
            which = "an audit entry" if dropped == 1 else f"{dropped} audit entries, the first"
            logs.warning(f"dropped {which}: {first_cause}")
            metrics.AUDIT_ENTRIES.labels("malformed").inc(dropped)
