import flask
import functions_framework

from raywarden.handlers.context import load_context
from raywarden.handlers.http import event_endpoint
from raywarden.handlers.serve_config import ServeConfig

_answer = event_endpoint(ServeConfig(load_context()))


@functions_framework.http
def serve_config(request: flask.Request) -> flask.Response:
    return _answer(request)
