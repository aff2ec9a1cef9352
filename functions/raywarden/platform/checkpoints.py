"""How the warm `sweep` hands its indexes to a replica that has just started.

Any pod can reach a function, and the indexes name every tenant's clusters. So they are sealed with
a key that only those two can read. An old one does no harm, since it says how old it is. Whenever
the handover fails, the replica lists the fleet itself.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
import urllib3

from raywarden.platform import logs
from raywarden.platform.bounds import MIB
from raywarden.platform.errors import Unavailable
from raywarden.platform.kube.api import Kube
from raywarden.platform.kube.index import Checkpoint
from raywarden.platform.kube.knative import KNATIVE_SERVICES
from raywarden.platform.kube.objects import text
from raywarden.platform.memo import Memo
from raywarden.platform.settings import Settings
from raywarden.platform.shared_key import SharedKey

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

Checkpoints = dict[str, Checkpoint]

PATH = "/checkpoints"
SECRET = "raywarden-checkpoint-key"
# Raise it when an entry's meaning changes, so that two revisions do not mix theirs.
_FORMAT = b"1"
_NONCE, _LARGEST = 12, 32 * MIB
_TIMEOUT = urllib3.Timeout(connect=1, read=2)


class Handover:
    def __init__(self, settings: Settings, kube: Kube) -> None:
        self._home, self._kube = settings.namespace, kube
        self._key = SharedKey(settings.namespace, SECRET, kube)
        self._sealed: Memo[bytes] = Memo(1, 0.05)
        self._sealing = threading.Lock()
        # A replica asks for both indexes, one after the other.
        self._fetched: Memo[Checkpoints] = Memo(1, 0.5)

    def seal(self, take: Callable[[], Checkpoints]) -> bytes:
        """Anyone may ask, so the work is done twenty times a second at most."""
        with self._sealing:
            if not (sealed := self._sealed.get(PATH)):
                nonce, cipher = os.urandom(_NONCE), self._cipher(may_create=True)
                sealed = nonce + cipher.encrypt(nonce, msgspec.msgpack.encode(take()), _FORMAT)
                self._sealed.put(PATH, sealed)
        return sealed

    def fetch(self) -> Checkpoints:
        """Empty if there are none to be had."""
        if (found := self._fetched.get(PATH)) is None:
            try:
                found = self._open(self._download())
            except (Unavailable, urllib3.exceptions.HTTPError) as error:
                cause = error if isinstance(error, Unavailable) else type(error).__name__
                logs.info(f"listing the fleet, since the sweep has not handed it over: {cause}")
                found = {}
            self._fetched.put(PATH, found)
        return found

    def _download(self) -> bytes:
        url = text(
            self._kube.get(KNATIVE_SERVICES, self._home, "sweep"), "status", "address", "url"
        )
        if not url:
            raise Unavailable("it has no address")
        with urllib3.PoolManager(timeout=_TIMEOUT, retries=False) as pool:
            answer = pool.request("GET", url + PATH, preload_content=False, decode_content=False)
            if answer.status != 200:
                raise Unavailable(f"it answered {answer.status}")
            return answer.read(_LARGEST)

    def _open(self, sealed: bytes) -> Checkpoints:
        from cryptography.exceptions import InvalidTag

        try:
            cipher = self._cipher(may_create=False)
            content = cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], _FORMAT)
        except (InvalidTag, ValueError):
            raise Unavailable("its answer has not the right seal") from None
        return msgspec.msgpack.decode(content, type=Checkpoints)

    def _cipher(self, *, may_create: bool) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if not (key := self._key.read(may_create=may_create)):
            raise Unavailable(f"the Secret {SECRET} has no key")
        return AESGCM(hashlib.sha256(key.encode()).digest())
