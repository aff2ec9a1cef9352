import os

import flask
import functions_framework

from raywarden.adapters.bus import Bus
from raywarden.handlers.audit_ingress import AuditIngress
from raywarden.handlers.http import endpoint
from raywarden.handlers.startup import load_settings

_answer = endpoint(AuditIngress(load_settings(), Bus(os.environ)))


@functions_framework.http
def audit_ingress(request: flask.Request) -> flask.Response:
    return _answer(request)
