"""A random key that several functions share. Its Secret is installed empty."""

import secrets
from typing import TYPE_CHECKING

from raywarden.platform.kube.objects import text
from raywarden.platform.memo import Memo

if TYPE_CHECKING:
    from raywarden.platform.kube.api import Kube

_LASTS = 60


class SharedKey:
    """Without `kube` it connects when the key is first read."""

    def __init__(self, home: str, secret: str, kube: "Kube | None") -> None:
        self._home, self._secret, self._kube = home, secret, kube
        self._known: Memo[str] = Memo(1, _LASTS)

    def read(self, *, may_create: bool) -> str:
        """Empty while there is none."""
        if known := self._known.get(self._secret):
            return known
        from raywarden.platform.context import until_fresh
        from raywarden.platform.kube.api import SECRETS, connect

        kube = self._kube = self._kube or connect()

        def read() -> str:
            found = kube.get(SECRETS, self._home, self._secret)
            if found and may_create and not text(found, "data", "key"):
                found = kube.patch(SECRETS, found, {"stringData": {"key": secrets.token_hex(32)}})
            return text(found, "data", "key")

        self._known.put(self._secret, key := until_fresh(read))
        return key
