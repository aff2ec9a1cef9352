import flask
import functions_framework

from raywarden.handlers.cleanup_deadline import CleanupDeadline
from raywarden.handlers.context import load_context
from raywarden.handlers.http import event_endpoint

_answer = event_endpoint(CleanupDeadline(load_context()))


@functions_framework.http
def cleanup_deadline(request: flask.Request) -> flask.Response:
    return _answer(request)
