"""Any pod may post to the Broker, so a user's name counts only with audit_ingress's signature.

The key is in a Secret that is installed empty. The first signer fills it.
"""

import hashlib
import hmac
import json
from dataclasses import astuple, replace
from typing import TYPE_CHECKING

from raywarden.audit.record import AuditRecord
from raywarden.platform import logs
from raywarden.platform.errors import Unavailable
from raywarden.platform.eventing.hints import Hint
from raywarden.platform.kube.objects import text
from raywarden.platform.shared_key import SharedKey

if TYPE_CHECKING:
    from raywarden.platform.kube.api import Kube

SECRET = "raywarden-audit-key"


class Signer:
    """Without `kube` it connects when it first needs the key."""

    def __init__(self, home: str, kube: "Kube | None" = None) -> None:
        self._key = SharedKey(home, SECRET, kube)

    def sign(self, record: AuditRecord) -> str:
        """Empty without a key. The event is then still a hint, and names nobody."""
        try:
            key = self._key.read(may_create=True)
        except Unavailable as error:
            logs.warning(f"audit events name no user, since their key cannot be read: {error}")
            return ""
        return key and _signature(key, record)

    def verified(self, hint: Hint) -> AuditRecord:
        """Without its user, unless it was signed."""
        record, given = AuditRecord.from_hint(hint), text(hint.payload, "signature")
        key = self._key.read(may_create=False) if record.user and given.isascii() and given else ""
        is_signed = key and hmac.compare_digest(given, _signature(key, record))
        return record if is_signed else replace(record, user="")


def _signature(key: str, record: AuditRecord) -> str:
    content = json.dumps(astuple(replace(record, time=float(record.time))))
    return hmac.new(key.encode(), content.encode(), hashlib.sha256).hexdigest()
