"""The HTTP side of every function: its routes, its limits, and the answers that Knative expects.

The functions are declared as HTTP functions. The framework's CloudEvent kind answers `200 OK`,
which Knative's broker turns into a 502, and answers a batch with a 500.
"""

import io
import time
from collections.abc import Callable, Mapping

import flask
from cloudevents.http import CloudEvent
from werkzeug.exceptions import HTTPException

from raywarden.platform import budget, logs, metrics
from raywarden.platform.bounds import TooLong
from raywarden.platform.errors import Unavailable
from raywarden.platform.eventing.bodies import EVENT, RECEIVED, SEND_LESS, Oversized
from raywarden.platform.eventing.bus import parse_event
from raywarden.platform.eventing.hints import Malformed

# After a timeout, or with its own filter down, Knative does not mark a dead letter as one.
_DEAD_LETTER_PATH = "/dead-letters"

Endpoint = Callable[[flask.Request], flask.Response]
EventHandler = Callable[[CloudEvent], None]
# By path, what a GET gives.
Pages = Mapping[str, Callable[[], bytes]]


class Rejected(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def event_endpoint(handle: EventHandler, pages: Pages | None = None) -> Endpoint:
    def receive(request: flask.Request) -> None:
        event = parse_event(dict(request.headers), read_body(request, EVENT.size))
        if request.path == _DEAD_LETTER_PATH and not event.get("knativeerrorcode"):
            event["knativeerrorcode"] = "unknown"
        with logs.bound(event=str(event["id"])[:100]):
            handle(event)

    return endpoint(receive, pages)


def read_body(request: flask.Request, limit: int, way_out: str = SEND_LESS) -> bytes:
    """A large one counts against the process's budget until the request is answered."""
    body, declared = io.BytesIO(), request.content_length

    def read_past(size: int) -> bool:
        while body.tell() <= size and (chunk := request.stream.read(2**16)):
            body.write(chunk)
        return body.tell() > size

    if (declared or 0) <= limit:
        # Without a length, only reading shows that a body is small.
        if declared or read_past(RECEIVED.free):
            RECEIVED.take(declared or limit)
        if not read_past(limit):
            return body.getvalue()
    raise Oversized(TooLong(limit), way_out)


def endpoint(receive: Callable[[flask.Request], None], pages: Pages | None = None) -> Endpoint:
    def answer(request: flask.Request) -> flask.Response:
        if request.method != "POST":
            return _observe(request, pages or {})
        started = time.monotonic()
        with budget.scope():
            status, reason = _outcome(receive, request)
        metrics.REQUEST_SECONDS.labels(status).observe(time.monotonic() - started)
        return flask.Response(status=204) if status == 204 else _refusal(status, reason)

    return answer


def _observe(request: flask.Request, pages: Pages) -> flask.Response:
    if request.method in ("GET", "HEAD") and not request.content_length:
        if request.path == "/healthz":
            return flask.Response("ok\n", mimetype="text/plain")
        if request.path == "/metrics":
            return flask.Response(metrics.exposition(), content_type="text/plain; version=0.0.4")
        if page := pages.get(request.path):
            try:
                return flask.Response(page(), content_type="application/octet-stream")
            except Unavailable as error:
                logs.info(f"cannot serve {request.path}: {error}")
                return _refusal(503, "a dependency failed; try again")
    return _refusal(405, "POST an event, or GET /healthz or /metrics")


def _outcome(receive: Callable[[flask.Request], None], request: flask.Request) -> tuple[int, str]:
    try:
        receive(request)
    except Oversized as error:
        logs.warning(f"refused a request: {error}")
        return 413, str(error)
    except budget.Overloaded as error:
        return 429, f"{error}; try again"
    except Malformed as error:
        return 400, str(error)
    except Rejected as error:
        return error.status, str(error)
    except HTTPException:
        return 400, "the body could not be read"
    except Unavailable as error:
        logs.warning(f"will be retried: {error}")
        return 503, "a dependency failed; try again"
    except Exception as error:
        logs.crash(error)
        return 503, "unexpected error; see the function's log"
    return 204, ""


def _refusal(status: int, reason: str) -> flask.Response:
    # Streamed, or the framework would first read the whole request into memory, however large.
    # Short, because Knative copies the body into a dead letter's header.
    body = f"{reason[:300]}\n".encode()
    headers = {"Content-Length": str(len(body))}
    if status == 429:
        headers["Retry-After"] = "1"
    return flask.Response(iter([body]), status, headers, mimetype="text/plain")
