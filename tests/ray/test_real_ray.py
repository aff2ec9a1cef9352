"""The original fault, and the product's assumptions, on real Ray. Run by `make test-ray`."""

import json

import pytest
import urllib3

from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.platform.settings import Settings
from raywarden.sandbox.processes import free_port, is_listening, wait_for
from raywarden.serve import config as serve
from tests.support.command import started_afresh
from tests.support.ray_head import CURRENT, OLD, ray_head
from tests.support.services import app, settled_service
from tests.support.tenant import from_secret

TOKEN = "a-token-for-the-dashboard"
SERVE_PORT = 8000


def keys_of(redis, storage):
    return set(redis.client.scan_iter(f"*{storage}*"))


def answers(name):
    """With its name, as the test apps do. Serve's proxy may start after the app."""
    route = f"http://127.0.0.1:{SERVE_PORT}/{name}"
    return (
        is_listening(SERVE_PORT) and urllib3.request("GET", route, timeout=30).data == name.encode()
    )


def test_a_revived_app_is_reported_repaired_and_gone_after_deletion(tenant, live):
    storage, ports = "revived", {"port": free_port(), "dashboard_port": free_port(), "token": TOKEN}
    with ray_head(live.redis, storage, **ports) as head:
        head.submit({"applications": [app("a")]})
        wait_for(lambda: head.statuses() == {"a": "RUNNING"}, "app a", 180)
        wait_for(lambda: answers("a"), "a to answer")
    assert not is_listening(SERVE_PORT), "the old head's proxy would answer for the new one"

    # Before its head starts, which would otherwise be a stranger.
    tenant.secret("token", password=TOKEN)
    _, cluster = settled_service(
        tenant,
        ports["dashboard_port"],
        app("b"),
        mode="off",
        env=[{"name": "RAY_AUTH_TOKEN", **from_secret("token")}],
        address=live.redis.address,
        storage=storage,
    )
    with ray_head(live.redis, storage, **ports) as head:
        wait_for(lambda: "a" in head.statuses(), "app a to come back by itself", 180)
        tenant.annotate("app", Annotation.SERVE_CONFIG, "report", api.RAY_SERVICES)
        tenant.event("app", "ServeConfigDrift", "missing: b; unexpected: a")
        assert "b" not in head.statuses()

        tenant.annotate("app", Annotation.SERVE_CONFIG, "repair", api.RAY_SERVICES)
        wait_for(lambda: head.statuses() == {"b": "RUNNING"}, "app b alone", 180)
        tenant.event("app", "ServeConfigRepaired")
        wait_for(lambda: answers("b"), "b to answer")

    assert keys_of(live.redis, storage)
    tenant.delete("app", resource=api.RAY_SERVICES)
    tenant.wait_until_clean(cluster)
    assert keys_of(live.redis, storage) == set()
    with ray_head(live.redis, storage, **ports) as head:
        assert head.report()["applications"] == {}


def test_what_ray_reports_of_a_config_compares_equal_to_it(servers):
    written = """
    logging_config:
      log_level: 10
      encoding: JSON
      additional_log_standard_attrs: [name, process, thread, module, name, lineno]
    applications:
      - import_path: tiny:a
        a_field_that_ray_drops: 1
        runtime_env: {env_vars: {DAY: 2024-01-01}}
        deployments:
          - name: Echo
            num_replicas: 1
            user_config: {rate: 1e-3, "on": yes, 1: [a, null]}
            ray_actor_options: {num_cpus: 0}
            graceful_shutdown_timeout_s: 2
      - name: b
        route_prefix: /b
        import_path: tiny:b
        logging_config: {enable_access_log: "no"}
        deployments:
          - name: Echo
            autoscaling_config: {min_replicas: 1, max_replicas: 2}
            placement_group_bundles: [{CPU: "0.1"}]
            max_surge_percent: "10"
      - {name: c, route_prefix: /c, import_path: "tiny:b", logging_config: {}}
    """
    config = serve.parse_config(written)
    with ray_head(servers.redis(), "configs", dashboard_port=free_port()) as head:
        head.submit(config)
        wait_for(lambda: len(head.statuses()) == 3, "the apps", 180)
        report = head.report()
    assert not serve.compare(config, report), json.dumps(report["applications"])
    changed = serve.parse_config(written.replace("1e-3", "1e-2"))
    assert serve.compare(changed, report).different == ("default",)


@pytest.mark.parametrize("venv", [CURRENT, OLD], ids=["current", "2.9"])
def test_the_watch_before_a_late_purge_notices_an_idle_head(servers, venv):
    redis = servers.redis()
    purge = ("purge", "--address", redis.address, "--storage-namespace", "idle")
    with ray_head(redis, "idle", venv=venv):
        # Three in a row, so that the last ones see a head that has long finished starting.
        for _ in range(3):
            assert (
                started_afresh(*purge, "--watch-seconds", Settings().writer_watch).returncode == 5
            )
        assert keys_of(redis, "idle")
    assert started_afresh(*purge, "--watch-seconds", 1).returncode == 0
    assert keys_of(redis, "idle") == set()


def test_the_single_hash_of_ray_2_9_is_cleaned(tenant, live):
    cluster = tenant.start(has_state=False)
    with ray_head(live.redis, cluster.uid, venv=OLD):
        assert keys_of(live.redis, cluster.uid) == {cluster.uid.encode()}
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    assert keys_of(live.redis, cluster.uid) == set()
