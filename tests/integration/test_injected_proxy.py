"""A mesh has put its proxy before Ray's container."""

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, text
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.integration.test_serve_config import handler_for, look
from tests.support.in_process import deliverer
from tests.support.scripted import ScriptedDashboard
from tests.support.services import app, settled_service


def proxied_head(cluster):
    head = operator.head_for(cluster)
    ports = [{"name": "dashboard", "containerPort": 1}]
    head["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy", "ports": ports})
    return head


def test_a_drift_is_seen_with_the_token_of_rays_container(manual):
    with ScriptedDashboard(app("a"), token="the-token") as dashboard:
        token = [{"name": "RAY_AUTH_TOKEN", "value": "the-token"}]
        _, cluster = settled_service(manual, dashboard.port, app("b"), env=token)
        manual.end_head(cluster)
        name = name_of(manual.kube.create(api.PODS, proxied_head(cluster.body)))
        wait_for(lambda: text(manual.get(api.PODS, name), "status", "podIP"), "the head")
        look(handler_for(manual), manual, 2)
    assert [event["reason"] for event in manual.events("app")] == ["ServeConfigDrift"]


def test_a_fresh_start_holds_by_the_storage_namespace_of_rays_container(manual):
    fresh = {Annotation.NEXT_START: "fresh"}
    manual.start(storage=manual.namespace, annotations=fresh, wait=False)
    deliverer(manual)()
    manual.delete("ray")

    def is_held(storage):
        cluster = manual.manifest("next", storage=storage)
        cluster["metadata"]["uid"] = "next"
        path, dry = api.PODS.path(manual.namespace), {"dryRun": "All"}
        try:
            manual.kube.request("POST", path, proxied_head(cluster), query=dry)
        except api.KubeError as error:
            return "raywarden holds this head" in str(error)
        return False

    wait_for(lambda: is_held(manual.namespace), "the hold", 15)
    assert not is_held("another")
