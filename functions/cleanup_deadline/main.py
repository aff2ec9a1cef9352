import flask
import functions_framework

from raywarden.cleanup.handler import CleanupDeadline
from raywarden.platform.context import load_context
from raywarden.platform.eventing.http import event_endpoint
from raywarden.platform.eventing.subscriber import subscriber
from raywarden.platform.names import Function

_context = load_context()
_answer = event_endpoint(subscriber(Function.CLEANUP_DEADLINE, _context, CleanupDeadline(_context)))


@functions_framework.http
def cleanup_deadline(request: flask.Request) -> flask.Response:
    return _answer(request)
