import flask
import functions_framework

from raywarden.platform.context import load_context
from raywarden.platform.http import event_endpoint
from raywarden.serve.handler import ServeConfig

_answer = event_endpoint(ServeConfig(load_context()))


@functions_framework.http
def serve_config(request: flask.Request) -> flask.Response:
    return _answer(request)
