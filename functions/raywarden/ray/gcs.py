"""A cluster's GCS, over gRPC. It is a tenant's pod that answers, so every answer is bounded.

gRPC is slow to import, so this module is imported only where a drain is under way.
"""

import ipaddress
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from raywarden.platform.environment import Lookup, Unreadable
from raywarden.platform.objects import Obj, text
from raywarden.ray import gcs_messages
from raywarden.ray.cluster_state import Node
from raywarden.ray.gcs_messages import message
from raywarden.ray.head import auth_token, gcs_port, tls_of

_AUTOSCALER = "/ray.rpc.autoscaler.AutoscalerStateService"
_ACTORS = "/ray.rpc.ActorInfoGcsService/GetAllActorInfo"
_TIMEOUT = 5
# For all the drain requests of one look. The next look sends what is left.
_DRAIN_BUDGET = 20
_MOST_ACTORS = 2000
_LONGEST_TEXT = 253
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", 16 * 2**20),
    # A shared connection would carry one look's backoff into the next.
    ("grpc.use_local_subchannel_pool", 1),
)
_FAILURES = {
    "UNIMPLEMENTED": "has no drain API: this Ray is too old",
    "UNAUTHENTICATED": "refused the token, or wants one",
    "PERMISSION_DENIED": "refused the token, or wants one",
    "UNAVAILABLE": "is unreachable, or its TLS settings do not match",
    "DEADLINE_EXCEEDED": "did not answer in time",
    "RESOURCE_EXHAUSTED": "sent more than 16 MiB",
}


class GcsError(Exception):
    """Never quotes a reply."""


class Gcs:
    """Dials the head pod's own address, never a name."""

    def __init__(self, cluster: Obj, head: Obj, lookup: Lookup) -> None:
        try:
            ip, port = ipaddress.ip_address(text(head, "status", "podIP")), gcs_port(cluster)
            token, tls = auth_token(cluster, head, lookup), tls_of(head, lookup)
            if not (token.isascii() and token.isprintable()):
                raise Unreadable("the token is not plain text")
            if tls and not tls.certificate:
                from raywarden.ray.certificates import with_certificate

                tls = with_certificate(tls)
        except ValueError as error:
            raise GcsError(f"the GCS cannot be dialled, since {error}") from None
        self._address = f"[{ip}]:{port}" if ip.version == 6 else f"{ip}:{port}"
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        target = f"ipv{ip.version}:{self._address}"
        if tls:
            pems = (each.encode(errors="replace") for each in (tls.ca, tls.key, tls.certificate))
            credentials = grpc.ssl_channel_credentials(*pems)
            self._channel = grpc.secure_channel(target, credentials, _OPTIONS)
        else:
            self._channel = grpc.insecure_channel(target, _OPTIONS)

    def close(self) -> None:
        self._channel.close()

    def nodes(self) -> list[Node]:
        status = self._call(f"{_AUTOSCALER}/GetClusterStatus", message("Empty")(), "ClusterStatus")
        # A GCS lists its head at least. Silence must not pass for a cluster on which nothing runs.
        if all(each.status == gcs_messages.NODE_DEAD for each in status.resources.nodes):
            raise self._failure("lists no live node yet")
        actors = self._actors()
        return [
            Node(
                id=each.node_id[:64].hex(),
                pod=_text(each.instance_id),
                ip=_text(each.ip),
                is_dead=each.status == gcs_messages.NODE_DEAD,
                is_draining=each.status == gcs_messages.NODE_DRAINING,
                activity=sorted(map(_text, each.activity[:10])),
                actors=sorted(actors[each.node_id]),
            )
            for each in status.resources.nodes
        ]

    def drain(self, deadlines: dict[str, float]) -> dict[str, str]:
        """Takes each node's deadline, or 0. Gives the reason for each that is not draining."""
        failures, give_up_at = {}, time.monotonic() + _DRAIN_BUDGET
        for node, deadline in deadlines.items():
            request = message("DrainRequest")(
                node_id=bytes.fromhex(node),
                reason=gcs_messages.PREEMPTION,
                reason_message=b"raywarden is retiring this worker group",
                deadline_ms=int(deadline * 1000),
            )
            try:
                if time.monotonic() > give_up_at:
                    raise self._failure("did not answer in time")
                if not self._call(f"{_AUTOSCALER}/DrainNode", request, "DrainReply").is_accepted:
                    raise self._failure("refused to drain the node")
            except GcsError as error:
                failures[node] = str(error)
        return failures

    def _actors(self) -> defaultdict[bytes, list[str]]:
        """By node. They only make a report clearer, so a failure leaves them out."""
        found: defaultdict[bytes, list[str]] = defaultdict(list)
        alive = {"state": gcs_messages.ACTOR_ALIVE}
        with suppress(GcsError):
            request = message("ActorsRequest")(limit=_MOST_ACTORS, filters=alive)
            for actor in self._call(_ACTORS, request, "ActorsReply").actors[:_MOST_ACTORS]:
                if actor.state == gcs_messages.ACTOR_ALIVE:
                    found[actor.address.node_id].append(_text(actor.name or actor.class_name))
        return found

    def _call(self, method: str, request: Any, reply: str) -> Any:
        try:
            answer = self._channel.unary_unary(method)(
                request.SerializeToString(), timeout=_TIMEOUT, metadata=self._metadata
            )
            return message(reply).FromString(answer)
        except grpc.RpcError as error:
            code = error.code().name
            raise self._failure(_FAILURES.get(code, f"answered {code}")) from None
        except DecodeError:
            raise self._failure("sent something that is not a GCS's answer") from None

    def _failure(self, what: str) -> GcsError:
        return GcsError(f"the GCS at {self._address} {what}")


def _text(written: bytes) -> str:
    return written[:_LONGEST_TEXT].decode(errors="replace")
