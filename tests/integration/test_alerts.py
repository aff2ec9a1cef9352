"""The alert rules and the dashboard, in a real Prometheus that scrapes the real functions."""

import json
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import urllib3

from raywarden.platform.names import PING_TYPE, REVISIT_TYPE, Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, wait_for
from raywarden.sandbox.real.tools import find_tool

pytestmark = pytest.mark.slow


@pytest.fixture
def alerts(live, tmp_path):
    """A function that gives each alert's state by name, once all have been evaluated."""
    targets = [urlsplit(each.urls[0]).netloc for each in live.knative.functions.values()]
    # Five minutes become five seconds.
    rules = (ROOT / "infra/monitoring/alerts.yaml").read_text()
    (tmp_path / "alerts.yaml").write_text(rules.replace(": 5m", ": 5s").replace("> 300", "> 5"))
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(tmp_path / "alerts.yaml")],
        "scrape_configs": [{"job_name": "all", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"{LOOPBACK}:{free_port()}"

    def states():
        with suppress(urllib3.exceptions.HTTPError):
            answer = urllib3.request(
                "GET", f"http://{address}/api/v1/rules", retries=False, timeout=10
            )
            groups = answer.json()["data"]["groups"] if answer.status == 200 else []
            rules = [rule for group in groups for rule in group["rules"]]
            if all(rule["health"] == "ok" for rule in rules):
                return {rule["name"]: rule["state"] for rule in rules}
        return {}

    def ask(query):
        url = f"http://{address}/api/v1/query"
        answer = urllib3.request("GET", url, fields={"query": query}, timeout=10).json()
        return [each["value"][1] for each in answer["data"]["result"]]

    states.ask = ask
    command = [find_tool("prometheus", ("prometheus",)), f"--web.listen-address={address}"]
    process = Process(command, tmp_path / "prometheus.log", cwd=tmp_path)
    process.start()
    try:
        process.wait_until(states)
        yield states
    finally:
        process.kill()


def test_an_overdue_strict_cluster_raises_its_alert_until_it_is_released(tenant, servers, alerts):
    def wait_until(alert, state):
        wait_for(lambda: alerts().get(alert) == state, f"{alert} to be {state}")

    wait_until("RaywardenSweepStopped", "inactive")
    cluster = tenant.start(
        redis=servers.redis(password="right"),
        annotations={Annotation.CLEANUP: "strict", Annotation.TIMEOUT: "1"},
        redisPassword={"value": "wrong"},
    )
    tenant.delete("ray")
    wait_until("RaywardenStrictClusterWaiting", "pending")
    tenant.annotate("ray", Annotation.CLEANUP, "best-effort")
    tenant.wait_until_gone(cluster)
    wait_until("RaywardenStrictClusterWaiting", "inactive")

    panels = json.loads((ROOT / "infra/monitoring/dashboard.json").read_text())["panels"]
    for target in (each for panel in panels for each in panel["targets"]):
        query = target["expr"].replace("$__rate_interval", "5m")
        wait_for(lambda query=query: set(alerts.ask(query)) - {"NaN"}, query)


@pytest.mark.parametrize(
    ("lost", "alert"),
    [(PING_TYPE, "RaywardenSweepStopped"), (REVISIT_TYPE, "RaywardenRevisitsNotArriving")],
)
def test_an_alert_fires_while_the_broker_loses_events(alerts, drop, lost, alert):
    def wait_until(state):
        wait_for(lambda: alerts().get(alert) == state, f"{alert} to be {state}", 120)

    wait_until("inactive")
    drop(lambda _, event: event["type"] == lost)
    wait_until("firing")
    drop(lambda *_: False)
    wait_until("inactive")
