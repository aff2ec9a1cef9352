import flask
import functions_framework

from raywarden.handlers.http import event_endpoint
from raywarden.handlers.pubsub_publisher import PubSubPublisher
from raywarden.handlers.startup import load_settings

_answer = event_endpoint(PubSubPublisher(load_settings()))


@functions_framework.http
def pubsub_publisher(request: flask.Request) -> flask.Response:
    return _answer(request)
