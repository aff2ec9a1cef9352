import flask
import functions_framework

from raywarden.handlers.context import load_context
from raywarden.handlers.http import event_endpoint
from raywarden.handlers.worker_group_guard import WorkerGroupGuard

_answer = event_endpoint(WorkerGroupGuard(load_context()))


@functions_framework.http
def worker_group_guard(request: flask.Request) -> flask.Response:
    return _answer(request)
