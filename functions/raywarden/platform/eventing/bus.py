"""CloudEvents over HTTP: reading a request, and sending to the broker."""

import base64
import json
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import urllib3
from cloudevents.conversion import to_binary
from cloudevents.http import CloudEvent, from_http
from cloudevents.sdk.converters import is_binary

from raywarden.platform import logs, names
from raywarden.platform.errors import Unavailable
from raywarden.platform.eventing.bodies import NotJson, decode
from raywarden.platform.eventing.hints import Malformed
from raywarden.platform.eventing.sink_access import SinkAccess
from raywarden.platform.kube.objects import mapping
from raywarden.platform.names import Function

_TIMEOUT = urllib3.Timeout(connect=2, read=5)
_RETRIES = urllib3.Retry(total=1, redirect=False, respect_retry_after_header=False)
_MOST_QUEUED = 2000
_REQUIRED = {"specversion", "id", "source", "type"}
# What the CloudEvents HTTP binding lets a header hold as it is.
_HEADER_SAFE = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) not in '"%')


class BusError(Unavailable):
    """The broker has not taken the event."""


def parse_event(headers: Mapping[str, str], body: bytes) -> CloudEvent:
    headers = {name.lower(): value for name, value in headers.items()}
    content_type = headers.get("content-type", "").lower()
    if "cloudevents-batch" in content_type:
        raise Malformed("batched CloudEvents are not accepted; send one a request")
    try:
        if content_type.startswith("application/cloudevents+json") or not is_binary(headers):
            return _structured(decode(body))
        event = from_http(headers, b"")
        event.data = _data(body)
        return event
    except Exception as error:
        if isinstance(error, Malformed | Unavailable) and not isinstance(error, NotJson):
            raise
        # The SDK fails in many ways on bad input, and its messages quote the body.
        raise Malformed("the request is not a valid CloudEvent") from None


def _structured(envelope: object) -> CloudEvent:
    """The SDK would decode the body three times, and hold every copy."""
    if not isinstance(envelope, dict) or any(envelope.get(name) is None for name in _REQUIRED):
        raise ValueError
    data = envelope.pop("data", None)
    if "data_base64" in envelope:
        data = _data(base64.b64decode(envelope.pop("data_base64")))
    attributes = {name: value for name, value in envelope.items() if value is not None}
    return CloudEvent(attributes, None if data == "" else data)


def _data(content: bytes) -> object:
    try:
        return decode(content)
    except NotJson:
        return content or None


def binary_message(event: CloudEvent) -> tuple[dict[str, str], bytes]:
    headers, body = to_binary(event)
    return {
        name: quote(str(value), safe=_HEADER_SAFE, errors="replace")
        if name.startswith("ce-")
        else value
        for name, value in headers.items()
    }, body


def new_event(event_type: str, source: str, data: object, **attributes: str) -> CloudEvent:
    fixed = {"type": event_type, "source": source, "datacontenttype": "application/json"}
    return CloudEvent(fixed | attributes, data)


def revisit_event(function: Function, kind: str, namespace: str, name: str) -> CloudEvent:
    target = {"kind": kind, "namespace": namespace, "name": name}
    return new_event(names.REVISIT_TYPE, "/raywarden", target, function=str(function), **target)


class Bus:
    """Sends to the sink that a SinkBinding injects. Without one, sending is an error."""

    def __init__(self, variables: Mapping[str, str], access: SinkAccess | None = None) -> None:
        self.sink = variables.get("K_SINK", "")
        self._extensions = mapping(
            json.loads(variables.get("K_CE_OVERRIDES") or "{}"), "extensions"
        )
        self._access = access or SinkAccess(variables.get("K_CA_CERTS", ""))
        self._revisited: set[str] = set()
        self._sender = ThreadPoolExecutor(2, thread_name_prefix="bus")
        self._room = threading.BoundedSemaphore(_MOST_QUEUED)

    def take_revisited(self) -> set[str]:
        """The functions that were sent a revisit since the last call."""
        taken, self._revisited = self._revisited, set()
        return taken

    def send_later(self, event: CloudEvent) -> None:
        """For what must not hold up a release, and can be lost without harm."""

        def send() -> None:
            try:
                self.send(event)
            except BusError as error:
                logs.warning(f"dropped an event: {error}", type=event["type"])
            finally:
                self._room.release()

        if not self.sink:
            return
        if self._room.acquire(blocking=False):
            self._sender.submit(send)
        else:
            logs.warning("dropped an event: too many are waiting", type=event["type"])

    def send(self, event: CloudEvent) -> None:
        for name, value in self._extensions.items():
            event[name] = value
        if event["type"] == names.REVISIT_TYPE and event.get("kind") != names.PROBE_KIND:
            self._revisited.add(str(event.get("function")))
        self._deliver(event)

    def _deliver(self, event: CloudEvent) -> None:
        if not self.sink:
            raise BusError("K_SINK is not set, so there is no broker to send to")
        headers, body = binary_message(event)
        headers |= self._access.headers()
        try:
            response = self._access.pool(self.sink).request(
                "POST",
                self.sink,
                body=body,
                headers=headers,
                timeout=_TIMEOUT,
                retries=_RETRIES,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", None) or error).__name__
            raise BusError(f"the broker did not answer ({cause})") from None
        if not 200 <= response.status < 300:
            raise BusError(f"the broker answered {response.status}")
