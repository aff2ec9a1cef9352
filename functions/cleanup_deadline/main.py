import flask
import functions_framework

from raywarden.cleanup.handler import CleanupDeadline
from raywarden.platform.context import load_context
from raywarden.platform.http import event_endpoint

_answer = event_endpoint(CleanupDeadline(load_context()))


@functions_framework.http
def cleanup_deadline(request: flask.Request) -> flask.Response:
    return _answer(request)
