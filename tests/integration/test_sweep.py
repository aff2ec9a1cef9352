"""What the sweep sends again, and what it paces."""

from raywarden.platform.eventing.bus import Bus
from raywarden.sweep.handler import Sweep
from tests.support.in_process import context_for
from tests.support.scripted import Scripted
from tests.support.services import app, settled_service


def test_a_revisit_is_paced_only_once_the_broker_has_taken_it(manual):
    settled_service(manual, 8265, app("a"))
    context = context_for(manual.box, "sweep", serve_grace=3600, serve_cache_expiry=3600)
    sweep, statuses = Sweep(context), []

    def answer(_method, headers, _body):
        if (headers["ce-namespace"], headers["ce-kind"]) != (manual.namespace, "RayService"):
            return 202, {}, b""
        statuses.append(202 if statuses else 400)
        return statuses[-1], {}, b""

    with Scripted(answer) as broker:
        context.bus = Bus({"K_SINK": broker.url})
        for _ in range(3):
            sweep.sweep()
    assert statuses == [400, 202]
