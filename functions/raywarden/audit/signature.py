"""Any pod may post to the Broker, so a user's name counts only with audit_ingress's signature.

The key is in a Secret that is installed empty. The first signer fills it.
"""

import hashlib
import hmac
import json
import secrets
from dataclasses import astuple, replace
from typing import TYPE_CHECKING

from raywarden.audit.record import AuditRecord
from raywarden.platform import logs
from raywarden.platform.errors import Unavailable
from raywarden.platform.eventing.hints import Hint
from raywarden.platform.kube.objects import text
from raywarden.platform.memo import Memo

if TYPE_CHECKING:
    from raywarden.platform.kube.api import Kube

SECRET = "raywarden-audit-key"
_KEY_LASTS = 60


class Signer:
    """Without `kube` it connects when it first needs the key."""

    def __init__(self, home: str, kube: "Kube | None" = None) -> None:
        self._home, self._kube = home, kube
        self._keys: Memo[str] = Memo(1, _KEY_LASTS)

    def sign(self, record: AuditRecord) -> str:
        """Empty without a key. The event is then still a hint, and names nobody."""
        try:
            key = self._key(may_create=True)
        except Unavailable as error:
            logs.warning(f"audit events name no user, since their key cannot be read: {error}")
            return ""
        return key and _signature(key, record)

    def verified(self, hint: Hint) -> AuditRecord:
        """Without its user, unless it was signed."""
        record, given = AuditRecord.from_hint(hint), text(hint.payload, "signature")
        key = self._key(may_create=False) if record.user and given.isascii() and given else ""
        is_signed = key and hmac.compare_digest(given, _signature(key, record))
        return record if is_signed else replace(record, user="")

    def _key(self, *, may_create: bool) -> str:
        if known := self._keys.get(SECRET):
            return known
        from raywarden.platform.context import until_fresh
        from raywarden.platform.kube.api import SECRETS, connect

        kube = self._kube = self._kube or connect()

        def read() -> str:
            found = kube.get(SECRETS, self._home, SECRET)
            if found and may_create and not text(found, "data", "key"):
                found = kube.patch(SECRETS, found, {"stringData": {"key": secrets.token_hex(32)}})
            return text(found, "data", "key")

        self._keys.put(SECRET, key := until_fresh(read))
        return key


def _signature(key: str, record: AuditRecord) -> str:
    content = json.dumps(astuple(replace(record, time=float(record.time))))
    return hmac.new(key.encode(), content.encode(), hashlib.sha256).hexdigest()
