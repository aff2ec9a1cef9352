import flask
import functions_framework

from raywarden.handlers.context import load_context
from raywarden.handlers.finalizer_cleanup import FinalizerCleanup
from raywarden.handlers.http import event_endpoint

_answer = event_endpoint(FinalizerCleanup(load_context()))


@functions_framework.http
def finalizer_cleanup(request: flask.Request) -> flask.Response:
    return _answer(request)
