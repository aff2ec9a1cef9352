"""serve_config against a scripted dashboard. tests/ray has the real one."""

import pytest

from raywarden.platform import metrics
from raywarden.platform.kube import api
from raywarden.sandbox.processes import free_port, wait_for
from raywarden.sandbox.standins import operator
from raywarden.serve.dashboard import LARGEST_REPLY
from raywarden.serve.handler import ServeConfig
from raywarden.serve.timer import DRIFT_LABEL
from tests.support.in_process import context_for, revisit, watch_event
from tests.support.scripted import ScriptedDashboard
from tests.support.services import app, settle, settled_service


@pytest.fixture
def dashboard():
    with ScriptedDashboard(app("a")) as server:
        yield server


def handler_for(tenant, **settings):
    return ServeConfig(context_for(tenant.box, "serve-config", **({"serve_grace": 0} | settings)))


def look(handler, tenant, times=1, name="app"):
    for _ in range(times):
        handler(revisit(tenant, name, "RayService"))


def counted(name, result):
    return metrics.REGISTRY.get_sample_value(f"raywarden_{name}_total", {"result": result}) or 0


def test_the_sweep_notices_a_drift_that_comes_with_no_event(tenant, dashboard):
    wanted = [app("a"), app("b", runtime_env={"env_vars": {"KEY": "hunter2"}}), app("c")]
    dashboard.apps = wanted
    settled_service(tenant, dashboard.port, *wanted)
    wait_for(lambda: dashboard.count("GET"), "the first look")
    dashboard.apps = [
        app("b", runtime_env={"env_vars": {"KEY": "swordfish"}}),
        app("c"),
        app("old"),
    ]
    message = tenant.event("app", "ServeConfigDrift")["message"]
    assert "missing: a; unexpected: old; different: b" in message
    assert "hunter2" not in message
    assert "swordfish" not in message
    assert dashboard.count("PUT") == 0


def test_a_thousand_status_updates_cost_one_request(manual, dashboard):
    service, _ = settled_service(manual, dashboard.port, app("a"))
    context = context_for(manual.box, "serve-config", serve_cache_expiry=3600)
    handler, hits = ServeConfig(context), counted("serve_cache", "hit")
    handler(watch_event("update", service))
    context.kube.requests.clear()
    for number in range(1000):
        handler(
            watch_event(
                "update", service | {"status": service["status"] | {"numServeEndpoints": number}}
            )
        )
    assert (len(dashboard.requests), context.kube.requests) == (1, [])
    assert counted("serve_cache", "hit") == hits + 1000
    handler(watch_event("delete", service))
    assert len(handler.cache) == 0


def test_a_new_head_is_looked_at_although_the_service_is_cached(manual, dashboard):
    _, cluster = settled_service(manual, dashboard.port, app("a"))
    handler = handler_for(manual, serve_cache_expiry=3600)
    look(handler, manual, 3)
    assert dashboard.count("GET") == 1
    manual.end_head(cluster)
    operator.create_head(manual.kube, cluster.body)
    wait_for(lambda: look(handler, manual) or dashboard.count("GET") == 2, "a look at the new head")


def test_with_more_services_than_entries_nothing_is_submitted_and_drift_is_found(manual, dashboard):
    healthy = [f"app-{index}" for index in range(5)]
    for name in healthy:
        settled_service(manual, dashboard.port, app("a"), name=name, mode="repair")
    settled_service(manual, dashboard.port, app("b"), name="drifting")
    handler, evictions = handler_for(manual, serve_cache_size=2), counted("serve_cache", "eviction")
    for name in [*healthy, "drifting"] * 3:
        look(handler, manual, name=name)
    assert (dashboard.count("PUT"), len(handler.cache)) == (0, 2)
    assert counted("serve_cache", "eviction") == evictions + 13
    assert [
        e["involvedObject"]["name"] for e in manual.all(api.EVENTS, fields="source=raywarden")
    ] == ["drifting"]


def test_repair_needs_two_looks_and_then_backs_off(manual):
    with ScriptedDashboard(app("a"), token="the-token") as dashboard:
        _, cluster = settled_service(manual, dashboard.port, app("b"), mode=" Repair")
        manual.patch(api.RAY_CLUSTERS, cluster.name, {"spec": {"authOptions": {"mode": "token"}}})
        manual.secret(cluster.name, auth_token="the-token\n")
        handler = handler_for(manual)
        look(handler, manual)
        assert (dashboard.count("PUT"), manual.events("app")) == (0, [])
        look(handler, manual)
        assert dashboard.apps == [app("b")]
        manual.event("app", "ServeConfigRepaired")
        dashboard.apps = [app("a")]
        look(handler, manual, 3)
        assert dashboard.count("PUT") == 1


def test_a_difference_that_does_not_last_is_no_drift(manual, dashboard):
    settled_service(manual, dashboard.port, app("b"), mode="repair")
    look(handler_for(manual, serve_grace=3600), manual, 3)
    assert (dashboard.count("GET"), dashboard.count("PUT"), manual.events("app")) == (3, 0, [])


def test_a_drift_is_timed_and_its_repairs_back_off_whichever_pod_looks(manual, dashboard):
    settled_service(manual, dashboard.port, app("b"), mode="repair")
    for _ in range(4):
        dashboard.apps = [app("a")]
        look(handler_for(manual), manual)
    assert (dashboard.count("PUT"), len(manual.events("app", "ServeConfigDrift"))) == (1, 1)
    dashboard.apps = [app("b")]
    assert len(manual.all(api.REVISIONS, labels=DRIFT_LABEL)) == 1
    look(handler_for(manual), manual)
    assert manual.all(api.REVISIONS, labels=DRIFT_LABEL) == []


def condition(kind):
    return {"conditions": [{"type": kind, "status": "True"}]}


@pytest.mark.parametrize(
    ("mode", "spec", "status"),
    [
        ("off", {}, {}),
        ("repair", {}, {"observedGeneration": 0}),
        ("repair", {}, {"pendingServiceStatus": {"rayClusterName": "next"}}),
        ("repair", {}, condition("UpgradeInProgress")),
        ("repair", {}, condition("RollbackInProgress")),
        ("repair", {"suspend": True}, {}),
        ("repair", {"rayClusterConfig": {"suspend": True}}, {}),
    ],
)
def test_a_service_that_is_off_or_unsettled_is_not_judged(manual, dashboard, mode, spec, status):
    service, _ = settled_service(manual, dashboard.port, app("b"), mode=mode)
    manual.patch(api.RAY_SERVICES, "app", {"spec": spec})
    settle(manual, service, **status)
    look(handler_for(manual), manual, 3)
    assert (dashboard.requests, manual.events("app")) == ([], [])


@pytest.mark.parametrize("fault", ["closed", "redirect", "huge", "html", "forbidden"])
def test_a_dashboard_that_cannot_be_read_is_counted_and_is_no_drift(manual, dashboard, fault):
    with ScriptedDashboard() as elsewhere:
        dashboard.answer = lambda *_: {
            "redirect": (307, {"Location": elsewhere.url}, b""),
            "huge": (200, {}, b'{"applications": {}}' + b" " * LARGEST_REPLY),
            "html": (200, {}, b"<html>"),
            "forbidden": (403, {}, b""),
        }[fault]
        settled_service(
            manual, free_port() if fault == "closed" else dashboard.port, app("b"), mode="repair"
        )
        result = {"closed": "unreachable", "forbidden": "refused"}.get(fault, "bad_reply")
        before = counted("dashboard_requests", result)
        look(handler_for(manual), manual, 3)
        assert counted("dashboard_requests", result) == before + 3
        assert (elsewhere.requests, dashboard.count("PUT")) == ([], 0)
        told = [(e["reason"], "refused the token" in e["message"]) for e in manual.events("app")]
        assert told == ([("InvalidSetting", True)] if fault == "forbidden" else [])


def test_a_dashboard_that_refuses_only_the_repair_is_reported_too(manual, dashboard):
    settled_service(manual, dashboard.port, app("b"), mode="repair")
    serve = dashboard.answer
    dashboard.answer = lambda verb, *rest: (401, {}, b"") if verb == "PUT" else serve(verb, *rest)
    look(handler_for(manual), manual, 2)
    manual.event("app", "InvalidSetting", "is not repaired: the dashboard at")


def test_a_config_that_cannot_be_parsed_is_an_invalid_setting(manual, dashboard):
    service, _ = settled_service(manual, dashboard.port, mode="repair")
    manual.patch(api.RAY_SERVICES, "app", {"spec": {"serveConfigV2": "applications: [hunter2"}})
    settle(manual, service)
    look(handler_for(manual), manual, 2)
    (event,) = manual.events("app", "InvalidSetting")
    assert event["message"].startswith("spec.serveConfigV2 is not valid YAML at line 1,")
    assert dashboard.requests == []


def test_an_operator_that_records_no_generation_gets_a_report_and_no_repair(manual, dashboard):
    service, _ = settled_service(manual, dashboard.port, app("b"), mode="repair")
    settle(manual, service, observedGeneration=0, conditions=None)
    look(handler_for(manual), manual, 3)
    manual.event("app", "ServeConfigDrift", "It is not repaired until")
    assert dashboard.count("PUT") == 0
