"""The token and the authorities that a SinkBinding gives. The kubelet replaces both in place."""

import re
import ssl
import threading
from contextlib import suppress
from pathlib import Path

import urllib3

from raywarden.platform import logs

TOKEN_FILE = Path("/oidc/token")
TRUST_BUNDLES = Path("/knative-custom-certs")

_BEARER_TOKEN = re.compile(rb"[\w.~+/=-]+")


class SinkAccess:
    def __init__(
        self, ca_certs: str, token_file: Path = TOKEN_FILE, bundles: Path = TRUST_BUNDLES
    ) -> None:
        self._ca_certs, self._token_file, self._bundles = ca_certs, token_file, bundles
        self._plain = urllib3.PoolManager(maxsize=32)
        self._secure: tuple[list[str], urllib3.PoolManager] | None = None
        self._lock = threading.Lock()

    def headers(self) -> dict[str, str]:
        """Read for each request, since a token lasts only an hour."""
        try:
            token = self._token_file.read_bytes().strip()
        except OSError:
            return {}
        # A library's error about a bad header would quote it.
        is_usable = _BEARER_TOKEN.fullmatch(token)
        return {"Authorization": f"Bearer {token.decode()}"} if is_usable else {}

    def pool(self, url: str) -> urllib3.PoolManager:
        if not url.lower().startswith("https:"):
            return self._plain
        authorities = self._read_authorities()
        with self._lock:
            if self._secure is None or self._secure[0] != authorities:
                pool = urllib3.PoolManager(maxsize=32, ssl_context=_trusting(authorities))
                self._secure = authorities, pool
            return self._secure[1]

    def _read_authorities(self) -> list[str]:
        found = [self._ca_certs]
        for file in sorted(self._bundles.glob("[!.]*")):
            with suppress(OSError):
                found.append(file.read_text(encoding="ascii", errors="ignore"))
        return [each for each in found if each]


def _trusting(authorities: list[str]) -> ssl.SSLContext:
    """With the system's too, as Knative's own senders do."""
    context = ssl.create_default_context()
    for pem in authorities:
        try:
            context.load_verify_locations(cadata=pem)
        except (ssl.SSLError, TypeError, ValueError):
            logs.warning("ignored one of the broker's authorities, which is not a PEM certificate")
    return context
