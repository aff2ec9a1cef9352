import flask
import functions_framework

from raywarden.handlers.context import load_context
from raywarden.handlers.http import event_endpoint
from raywarden.handlers.sweep import Sweep

_answer = event_endpoint(Sweep(load_context()))


@functions_framework.http
def sweep(request: flask.Request) -> flask.Response:
    return _answer(request)
