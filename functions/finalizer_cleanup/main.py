import flask
import functions_framework

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform.context import load_context
from raywarden.platform.http import event_endpoint

_answer = event_endpoint(FinalizerCleanup(load_context()))


@functions_framework.http
def finalizer_cleanup(request: flask.Request) -> flask.Response:
    return _answer(request)
