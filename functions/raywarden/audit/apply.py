"""The one write of audit_ingress."""

from raywarden.audit.record import AuditRecord
from raywarden.platform import logs, names
from raywarden.platform.eventing.bus import Bus, new_event
from raywarden.platform.times import format_time


def forward(bus: Bus, record: AuditRecord, signature: str) -> None:
    subject = f"{record.namespace}/{record.name}"
    event = new_event(
        names.AUDIT_TYPE,
        "/raywarden/audit",
        record.to_data() | {"signature": signature},
        id=record.id,
        subject=subject,
        verb=record.verb,
        kind=record.kind,
        namespace=record.namespace,
        name=record.name,
        **({"time": format_time(record.time)} if 0 < record.time < 2**37 else {}),
    )
    bus.send(event)
    logs.debug(f"forwarded {record.verb} of {subject} by {record.user}")
