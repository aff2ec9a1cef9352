import flask
import functions_framework

from raywarden.outcomes.handler import PubSubPublisher
from raywarden.platform.eventing.http import event_endpoint
from raywarden.platform.startup import load_settings

_answer = event_endpoint(PubSubPublisher(load_settings()))


@functions_framework.http
def pubsub_publisher(request: flask.Request) -> flask.Response:
    return _answer(request)
