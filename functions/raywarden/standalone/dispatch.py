"""In place of the broker: a queue for each function, behind the Triggers' own filters.

Each function has threads of its own, so a slow cleanup holds up no deadline.
"""

import io
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial

import flask
from cloudevents.http import CloudEvent

from raywarden.platform import logs, metrics, names
from raywarden.platform.eventing import wiring
from raywarden.platform.eventing.bus import Bus, BusError, binary_message
from raywarden.platform.eventing.http import Endpoint
from raywarden.platform.names import Function
from raywarden.platform.work_queue import WorkQueue
from raywarden.standalone.manifests import read_wiring

# It gets what the Pub/Sub publisher would.
SINK = "sink"
# The shares of the Redis servers assume finalizer_cleanup's 32. The next two wait for Ray.
_THREADS: dict[str, int] = {
    Function.FINALIZER_CLEANUP: 32,
    Function.WORKER_GROUP_GUARD: 8,
    Function.SERVE_CONFIG: 8,
}
_FEW_THREADS = 4
_MOST_EVENTS, _MOST_BYTES = 10_000, 8 * 2**20
# The count bounds these, so a queue that is full of large objects still takes a revisit.
_SMALL = 1024


@dataclass(frozen=True, slots=True)
class Message:
    """A CloudEvent in binary mode. Decoded, it would be many times the size."""

    headers: Mapping[str, str]
    body: bytes = b""

    def as_request(self) -> flask.Request:
        environ = {
            f"HTTP_{name.upper().replace('-', '_')}": value for name, value in self.headers.items()
        }
        return flask.Request(
            {
                "REQUEST_METHOD": "POST",
                "PATH_INFO": "/",
                "CONTENT_TYPE": environ.pop("HTTP_CONTENT_TYPE", ""),
                "CONTENT_LENGTH": str(len(self.body)),
                "wsgi.input": io.BytesIO(self.body),
                **environ,
            },
            populate_request=False,
        )


class Dispatcher:
    """It calls each function's own HTTP endpoint, so that limits and answers are the same."""

    def __init__(self) -> None:
        self.endpoints: dict[str, Endpoint] = {}
        self.has_given_up = False
        self._queues: dict[str, WorkQueue[Message]] = {}
        self._filters = {str(name): each for name, each in read_wiring().filters.items()}
        self._filters[SINK] = self._filters[Function.PUBSUB_PUBLISHER]

    def subscribe(self, name: str, endpoint: Endpoint) -> None:
        self.endpoints[name] = endpoint
        self._queues[name] = WorkQueue(
            partial(self._deliver, name),
            threads=_THREADS.get(name, _FEW_THREADS),
            most=_MOST_EVENTS,
            most_bytes=_MOST_BYTES,
            pauses=read_wiring().pauses,
            give_up=partial(self._give_up, name, "retries"),
        )
        metrics.QUEUED.labels(name).set_function(self._queues[name].__len__)

    def publish(self, key: Hashable, message: Message) -> bool:
        """False if a queue had no room. A later message with the same key replaces this one."""
        attributes = wiring.attributes_in(message.headers)
        wanted = (name for name in self._queues if wiring.matches(self._filters[name], attributes))
        taken = [self.enqueue(name, key, message) for name in wanted]
        return all(taken)

    def enqueue(self, name: str, key: Hashable, message: Message) -> bool:
        size = len(message.body) + sum(map(len, message.headers.values()))
        is_taken = self._queues[name].put(key, message, size=size if size > _SMALL else 0)
        if not is_taken:
            self._give_up(name, "full", message)
        return is_taken

    def finish(self, timeout: float, *, hurry: bool) -> bool:
        """Whether all work ended in time, with whatever that work sent on."""
        give_up_at = time.monotonic() + timeout
        for queue in self._queues.values() if hurry else ():
            queue.hurry()
        # Twice, since a function may send to one that has just been seen idle.
        while busy := [queue for queue in [*self._queues.values()] * 2 if len(queue)]:
            if not busy[0].wait_until_empty(give_up_at - time.monotonic()):
                return False
        return True

    def _deliver(self, name: str, message: Message) -> bool:
        status = self.endpoints[name](message.as_request()).status_code
        if status >= 300 and not wiring.is_retried(status):
            self._give_up(name, str(status), message)
        return not wiring.is_retried(status)

    def _give_up(self, name: str, cause: str, message: Message) -> None:
        """To the sweep, which logs and counts dead letters."""
        self.has_given_up = True
        marks = {"ce-knativeerrordest": str(name), "ce-knativeerrorcode": cause}
        self.endpoints[Function.SWEEP](Message({**message.headers, **marks}, b"{}").as_request())


class LocalBus(Bus):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__({})
        self._dispatcher = dispatcher

    def send_later(self, event: CloudEvent) -> None:
        try:
            self.send(event)
        except BusError as error:
            logs.debug(f"dropped an event: {error}", type=event["type"])

    def _deliver(self, event: CloudEvent) -> None:
        message = Message(*binary_message(event))
        if not self._dispatcher.publish(_key(message), message):
            raise BusError("a function's queue is full")


def _key(message: Message) -> Hashable:
    """Revisits and probes that say the same are one. Any other event has news of its own."""
    headers = message.headers
    if headers["ce-type"] == names.REVISIT_TYPE:
        return names.REVISIT_TYPE, message.body
    return headers["ce-type"], headers["ce-source"], headers["ce-id"], headers.get("ce-subject")
