import flask
import functions_framework

from raywarden.platform.context import load_context
from raywarden.platform.eventing.http import event_endpoint
from raywarden.platform.eventing.subscriber import subscriber
from raywarden.platform.names import Function
from raywarden.worker_groups.handler import WorkerGroupGuard

_context = load_context()
_answer = event_endpoint(
    subscriber(Function.WORKER_GROUP_GUARD, _context, WorkerGroupGuard(_context))
)


@functions_framework.http
def worker_group_guard(request: flask.Request) -> flask.Response:
    return _answer(request)
