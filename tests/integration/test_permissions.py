"""Each function is refused what it does not need. Every other test shows that it has enough."""

import pytest

from raywarden.platform.kube import api
from raywarden.platform.names import SYSTEM_NAMESPACE
from raywarden.sandbox.processes import wait_for

RESOURCES = (
    *(api.RAY_CLUSTERS, api.RAY_SERVICES, api.PODS, api.SECRETS, api.CONFIG_MAPS, api.SERVICES),
    *(api.JOBS, api.REVISIONS, api.CLAIMS, api.VIEWS, api.SERVICE_ACCOUNTS),
    api.Resource("v1", "PodExecOptions", "pods/exec"),
    api.Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
)
VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
READS_SETTINGS = {"secrets": "get", "configmaps": "get"}
RELEASES = {"rayclusters": "get list patch", "services": "get"} | READS_SETTINGS
IN_A_TENANTS_NAMESPACE = {
    "finalizer-cleanup": RELEASES
    | {
        "rayclusters": "get list watch patch",
        "rayservices": "get list patch",
        "pods": "get list watch patch delete",
        "jobs": "get create patch delete",
        "serviceaccounts": "get",
        "secrets": "get create",
        "redisclaimviews": "get create update delete",
    },
    "cleanup-deadline": RELEASES
    | {"rayservices": "get patch", "pods": "get list", "jobs": "get", "redisclaimviews": "delete"},
    "worker-group-guard": {
        "rayclusters": "get patch",
        "pods": "list patch delete",
        "controllerrevisions": "get create update",
    }
    | READS_SETTINGS,
    "serve-config": {
        "rayclusters": "get",
        "rayservices": "get",
        "pods": "list",
        "controllerrevisions": "get create update delete",
    }
    | READS_SETTINGS,
    "sweep": dict.fromkeys(
        ("rayclusters", "rayservices", "pods", "controllerrevisions", "redisclaimviews"),
        "list watch",
    )
    | READS_SETTINGS,
    "audit-ingress": {},
    "pubsub-publisher": {},
}


def allowed(kube, account, namespace):
    found = {}
    for resource in RESOURCES:
        plural, _, subresource = resource.plural.partition("/")
        asked = {
            "group": resource.api_version.rpartition("/")[0],
            "resource": plural,
            "subresource": subresource,
        }
        for verb in VERBS:
            spec = {
                "user": f"system:serviceaccount:{SYSTEM_NAMESPACE}:raywarden-{account}",
                "resourceAttributes": asked | {"namespace": namespace, "verb": verb},
            }
            review = kube.request(
                "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec}
            )
            if review["status"]["allowed"]:
                found[resource.plural] = f"{found.get(resource.plural, '')} {verb}".strip()
    return found


@pytest.mark.parametrize("account", IN_A_TENANTS_NAMESPACE)
def test_exactly_these_rights(bare, account):
    assert allowed(bare.kube, account, "default") == IN_A_TENANTS_NAMESPACE[account]
    at_home = allowed(bare.kube, account, SYSTEM_NAMESPACE)
    assert "list" not in at_home.get("secrets", "")
    assert at_home.get("redisclaims") == {
        "finalizer-cleanup": "get list create update delete",
        "cleanup-deadline": "get list create update",
        "sweep": "list watch",
    }.get(account)


@pytest.mark.parametrize("account", ["finalizer-cleanup", "cleanup-deadline", "worker-group-guard"])
def test_the_right_to_patch_does_not_reach_a_spec(manual, account):
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest())
    own = api.connect(
        str(manual.box.plane.kubeconfig_for(SYSTEM_NAMESPACE, f"raywarden-{account}"))
    )
    path = api.RAY_CLUSTERS.path(manual.namespace, "ray")

    def refusal():
        try:
            own.request("PATCH", path, {"spec": {"suspend": True}}, query={"dryRun": "All"})
        except api.KubeError as error:
            return str(error)
        return None

    assert "may change only the metadata" in wait_for(refusal, "the policy")
    own.request("PATCH", path, {"metadata": {"labels": {"a": "b"}}})
