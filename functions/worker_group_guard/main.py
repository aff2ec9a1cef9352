import flask
import functions_framework

from raywarden.platform.context import load_context
from raywarden.platform.http import event_endpoint
from raywarden.worker_groups.handler import WorkerGroupGuard

_answer = event_endpoint(WorkerGroupGuard(load_context()))


@functions_framework.http
def worker_group_guard(request: flask.Request) -> flask.Response:
    return _answer(request)
