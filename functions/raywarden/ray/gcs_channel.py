"""gRPC to one of Ray's servers. It is a tenant's pod that answers, so every answer is bounded.

gRPC is slow to import, so this module is imported only where a drain is under way.
"""

import ipaddress
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from raywarden.platform.kube.environment import Lookup, Unreadable
from raywarden.platform.kube.objects import Obj, text
from raywarden.ray.gcs_messages import message
from raywarden.ray.head import Tls, auth_token, tls_of

TIMEOUT = 5
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # A shared connection would carry one look's backoff into the next.
    ("grpc.use_local_subchannel_pool", 1),
)
_FAILURES = {
    "UNIMPLEMENTED": "has no drain API: this Ray is too old",
    "UNAUTHENTICATED": "refused the token, or wants one",
    "PERMISSION_DENIED": "refused the token, or wants one",
    "UNAVAILABLE": "is unreachable, or its TLS settings do not match",
    "DEADLINE_EXCEEDED": "did not answer in time",
    "RESOURCE_EXHAUSTED": "sent more than raywarden reads",
}


class GcsError(Exception):
    """Never quotes a reply."""


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    tls: Tls | None


def credentials_of(cluster: Obj, head: Obj, lookup: Lookup, account_token: str) -> Credentials:
    token, tls = account_token or auth_token(cluster, head, lookup), tls_of(head, lookup)
    if not (token.isascii() and token.isprintable()):
        raise Unreadable("the token is not plain text")
    if tls and not tls.certificate:
        from raywarden.ray.certificates import with_certificate

        tls = with_certificate(tls)
    return Credentials(token, tls)


class Channel:
    """Dials a pod's own address, never a name. Raises ValueError if it has none."""

    def __init__(
        self, server: str, pod: Obj, port: int, credentials: Credentials, *, most_bytes: int
    ) -> None:
        ip = ipaddress.ip_address(text(pod, "status", "podIP"))
        address = f"[{ip}]:{port}" if ip.version == 6 else f"{ip}:{port}"
        self._name = f"the {server} at {address}"
        token, target = credentials.token, f"ipv{ip.version}:{address}"
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        options = (*_OPTIONS, ("grpc.max_receive_message_length", most_bytes))
        if tls := credentials.tls:
            pems = (each.encode(errors="replace") for each in (tls.ca, tls.key, tls.certificate))
            secure = grpc.ssl_channel_credentials(*pems)
            self._channel = grpc.secure_channel(target, secure, options)
        else:
            self._channel = grpc.insecure_channel(target, options)

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, request: Any, reply: str, timeout: float = TIMEOUT) -> Any:
        try:
            answer = self._channel.unary_unary(f"/ray.rpc.{method}")(
                request.SerializeToString(), timeout=timeout, metadata=self._metadata
            )
            return message(reply).FromString(answer)
        except grpc.RpcError as error:
            code = error.code().name
            raise self.failure(_FAILURES.get(code, f"answered {code}")) from None
        except DecodeError:
            raise self.failure("sent something that is not Ray's answer") from None

    def failure(self, what: str) -> GcsError:
        return GcsError(f"{self._name} {what}")
