"""Checking the OIDC token that Pub/Sub and Eventarc attach to a push."""

import urllib3
from google.auth import exceptions, jwt

from raywarden.platform.errors import Unavailable
from raywarden.platform.memo import Memo
from raywarden.platform.settings import Settings

_ISSUERS = ("https://accounts.google.com", "accounts.google.com")
# Google publishes a key well before it signs with it, so nothing a caller sends forces a fetch.
_KEEP_CERTIFICATES = 600


class PushVerifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = urllib3.PoolManager(timeout=urllib3.Timeout(total=5), retries=False)
        self._certificates: Memo[dict[str, str]] = Memo(1, _KEEP_CERTIFICATES)

    def accepts(self, token: str) -> bool:
        if token.count(".") != 2:
            return False
        certificates = self._fetch()
        try:
            claims = jwt.decode(
                token, certificates, audience=self._settings.push_audience, clock_skew_in_seconds=30
            )
        except (exceptions.GoogleAuthError, ValueError, TypeError, AttributeError, RecursionError):
            return False
        # Any Google account can have a token made for any audience. The sender is what counts.
        return (
            claims.get("iss") in _ISSUERS
            and claims.get("email") == self._settings.push_service_account
            and claims.get("email_verified") is True
        )

    def _fetch(self) -> dict[str, str]:
        url = self._settings.push_certs_url
        if known := self._certificates.get(url):
            return known
        try:
            response = self._pool.request("GET", url)
            certificates = response.json() if response.status == 200 else None
        except (urllib3.exceptions.HTTPError, ValueError):
            certificates = None
        if not isinstance(certificates, dict):
            raise Unavailable(f"cannot fetch the signing certificates from {url}")
        self._certificates.put(url, certificates)
        return certificates
