import flask
import functions_framework

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform.checkpoints import Handover
from raywarden.platform.context import load_context
from raywarden.platform.eventing.http import event_endpoint
from raywarden.platform.eventing.subscriber import subscriber
from raywarden.platform.imports import leave_out
from raywarden.platform.names import Function

# The Redis client would spend half of its import on it.
leave_out("opentelemetry")
_context = load_context()
_context.find_checkpoints = Handover(_context.settings, _context.kube).fetch
_answer = event_endpoint(
    subscriber(Function.FINALIZER_CLEANUP, _context, FinalizerCleanup(_context))
)


@functions_framework.http
def finalizer_cleanup(request: flask.Request) -> flask.Response:
    return _answer(request)
