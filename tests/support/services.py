"""A RayService as the operator leaves it once it has settled."""

import json

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import generation_of, name_of
from raywarden.sandbox.standins import operator
from tests.support.tenant import head_container

READY = {"type": "Ready", "status": "True"}


def app(name, **fields):
    return {"name": name, "route_prefix": f"/{name}", "import_path": f"tiny:{name}"} | fields


def settled_service(tenant, port, *apps, name="app", mode=None, env=(), **settings):
    spec = tenant.manifest(**({"address": ""} | settings))
    head_container(spec)["ports"] = [{"name": "dashboard", "containerPort": port}]
    head_container(spec)["env"] = list(env)
    config = json.dumps({"applications": apps})
    service = tenant.create(
        api.RAY_SERVICES, name, spec={"rayClusterConfig": spec["spec"], "serveConfigV2": config}
    )
    if mode:
        service = tenant.annotate(name, "raywarden.dev/serve-config", mode, api.RAY_SERVICES)
    cluster = tenant.launch(
        operator.create_cluster_for(tenant.kube, service), wait=bool(settings), has_state=False
    )
    return settle(tenant, service, activeServiceStatus={"rayClusterName": cluster.name}), cluster


def settle(tenant, service, **status):
    generation = generation_of(tenant.get(api.RAY_SERVICES, name_of(service)))
    status = {"observedGeneration": generation, "conditions": [READY]} | status
    return tenant.patch(api.RAY_SERVICES, name_of(service), {"status": status}, "/status")
