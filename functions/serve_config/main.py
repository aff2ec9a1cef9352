import flask
import functions_framework

from raywarden.platform.context import load_context
from raywarden.platform.eventing.http import event_endpoint
from raywarden.platform.eventing.subscriber import subscriber
from raywarden.platform.names import Function
from raywarden.serve.handler import ServeConfig

_context = load_context()
_answer = event_endpoint(subscriber(Function.SERVE_CONFIG, _context, ServeConfig(_context)))


@functions_framework.http
def serve_config(request: flask.Request) -> flask.Response:
    return _answer(request)
