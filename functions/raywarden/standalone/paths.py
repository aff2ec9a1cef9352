"""What each HTTP path of `raywarden run` leads to."""

import flask
from cloudevents.http import CloudEvent

from raywarden.audit.handler import AuditIngress
from raywarden.platform import names
from raywarden.platform.eventing.http import Endpoint, Rejected, endpoint, event_endpoint
from raywarden.platform.names import Function
from raywarden.standalone.dispatch import Dispatcher, LocalBus


def paths(dispatcher: Dispatcher, ingress: AuditIngress, *, takes_events: bool) -> Endpoint:
    """With `takes_events`, also what stands for the broker and for each function's own address."""
    bus = LocalBus(dispatcher)

    def to_broker(event: CloudEvent) -> None:
        if str(event["type"]).startswith(names.OUTCOME_PREFIX):
            _no_outcomes(event)
        bus.send(event)

    audit, broker, nowhere = endpoint(ingress), event_endpoint(to_broker), endpoint(_not_found)
    functions = dispatcher.endpoints | {
        Function.AUDIT_INGRESS: audit,
        Function.PUBSUB_PUBLISHER: endpoint(_no_outcomes),
    }

    def answer(request: flask.Request) -> flask.Response:
        match request.path.strip("/").split("/"):
            case ["audit"]:
                return audit(request)
            case ["broker"] if takes_events:
                response = broker(request)
                return flask.Response(status=202) if response.status_code == 204 else response
            case ["functions", name, *rest] if takes_events and name in list(Function):
                inner = request.environ | {"PATH_INFO": "/" + "/".join(rest)}
                return functions[name](flask.Request(inner))
        return nowhere(request)

    return answer


def _no_outcomes(_: object) -> None:
    raise Rejected(403, "only raywarden's own functions report outcomes")


def _not_found(_request: flask.Request) -> None:
    raise Rejected(404, "POST audit events to /audit, or GET /healthz or /metrics")
