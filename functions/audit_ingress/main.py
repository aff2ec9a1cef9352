import os

import flask
import functions_framework

from raywarden.audit.handler import AuditIngress
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.eventing.http import endpoint
from raywarden.platform.startup import load_settings

_answer = endpoint(AuditIngress(load_settings(), Bus(os.environ)))


@functions_framework.http
def audit_ingress(request: flask.Request) -> flask.Response:
    return _answer(request)
