import flask
import functions_framework

from raywarden.platform.context import load_context
from raywarden.platform.eventing.delivery import DeliveryWatch
from raywarden.platform.eventing.http import event_endpoint
from raywarden.sweep.handler import Sweep

_context = load_context()
_answer = event_endpoint(DeliveryWatch(_context, Sweep(_context)))


@functions_framework.http
def sweep(request: flask.Request) -> flask.Response:
    return _answer(request)
