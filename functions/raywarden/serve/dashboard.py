"""The Serve API of a Ray dashboard. Its answers come from a tenant's pod, so they are bounded."""

import json
import socket
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse

import msgspec

from raywarden.platform import metrics
from raywarden.platform.bounds import MIB, Limit, OutOfBounds, cost_of
from raywarden.platform.budget import Budget
from raywarden.platform.kube.objects import Obj

# About 20,000 replicas.
LARGEST_REPLY, MOST_VALUES = 16 * MIB, 300_000
_RECEIVED = Budget("dashboard replies", 48 * MIB, free=MIB // 4)
_DECODED = Budget("dashboard replies", 64 * MIB)
_PATH = "/api/serve/applications/"
_CONNECT_TIMEOUT = 2
_READ_DEADLINE = 10
# The first submission starts Serve's controller before it is answered.
_SUBMIT_DEADLINE = 60


class DashboardError(Exception):
    """Never quotes a reply: Ray's errors repeat the config that was sent."""


class DashboardRefused(DashboardError):
    """It will go on until somebody mends the token."""


class Dashboard:
    """`http.client` follows no redirect and uses no proxy."""

    def __init__(self, host: str, port: int, token: str) -> None:
        self._host, self._port, self._token = host, port, token

    def applications(self) -> Obj:
        body = self._request("GET", None, _READ_DEADLINE)
        try:
            _DECODED.take(cost_of(body, Limit(LARGEST_REPLY, MOST_VALUES)))
            report = msgspec.json.decode(body)
        except OutOfBounds as error:
            raise self._failure("bad_reply", f"sent a reply that {error}") from None
        except (msgspec.DecodeError, ValueError):
            report = None
        if not isinstance(report, dict) or not isinstance(report.get("applications"), dict):
            raise self._failure("bad_reply", "sent something that is not a Serve report")
        metrics.DASHBOARD_REQUESTS.labels("ok").inc()
        return report

    def submit(self, config: Obj) -> None:
        self._request("PUT", json.dumps(config).encode(), _SUBMIT_DEADLINE)
        metrics.DASHBOARD_REQUESTS.labels("submitted").inc()

    def _request(self, method: str, body: bytes | None, deadline: float) -> bytes:
        # Ray 2.9 answers 500 to a request without a User-Agent.
        headers = {"Content-Type": "application/json", "User-Agent": "raywarden"}
        if self._token:
            if not (self._token.isascii() and self._token.isprintable()):
                raise self._failure("refused", "cannot be sent its token, which is not plain text")
            headers["Authorization"] = headers["x-ray-authorization"] = f"Bearer {self._token}"
        try:
            with closing(HTTPConnection(self._host, self._port, _CONNECT_TIMEOUT)) as connection:
                connection.connect()
                connection.sock.settimeout(deadline)
                # A socket's timeout is for each read, and would never end a reply that trickles.
                cutoff = threading.Timer(deadline, _hang_up, [connection.sock])
                cutoff.start()
                try:
                    connection.request(method, _PATH, body, headers)
                    response = connection.getresponse()
                    status, reply = response.status, _read(response)
                finally:
                    cutoff.cancel()
        except (OSError, HTTPException) as error:
            raise self._failure("unreachable", f"is unreachable ({type(error).__name__})") from None
        if status in (401, 403):
            raise self._failure("refused", f"refused the token, or wants one ({status})")
        if status != 200:
            raise self._failure("bad_reply", f"answered {status}")
        if len(reply) > LARGEST_REPLY:
            raise self._failure("bad_reply", f"sent more than {LARGEST_REPLY // 2**20} MiB")
        return reply

    def _failure(self, result: str, what: str) -> DashboardError:
        metrics.DASHBOARD_REQUESTS.labels(result).inc()
        kind = DashboardRefused if result == "refused" else DashboardError
        return kind(f"the dashboard at {self._host}:{self._port} {what}")


def _read(response: HTTPResponse) -> bytes:
    most, start = min(response.length or LARGEST_REPLY, LARGEST_REPLY), b""
    if most > _RECEIVED.free:
        # A length that is only announced takes nothing from the others.
        start = response.read(_RECEIVED.free + 1)
        if len(start) <= _RECEIVED.free:
            return start
        _RECEIVED.take(2 * most)
    return start + response.read(most + 1 - len(start))


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
