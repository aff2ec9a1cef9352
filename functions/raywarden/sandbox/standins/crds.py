"""Small stand-ins for KubeRay's and Knative's CRDs: the real names, and no schema."""

from raywarden.platform.kube.api import RAY_CLUSTERS, RAY_JOBS, RAY_SERVICES, Resource
from raywarden.platform.kube.knative import VERSION_LABEL
from raywarden.platform.kube.objects import Obj
from raywarden.sandbox.real.knative_release import VERSION

RAY = (RAY_CLUSTERS, RAY_SERVICES, RAY_JOBS)


def small_crd(resource: Resource) -> Obj:
    group = resource.api_version.partition("/")[0]
    own_version = resource.api_version.partition("/")[2]
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    labels = {} if resource in RAY else {VERSION_LABEL: VERSION}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}", "labels": labels},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == own_version,
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": anything},
                }
                for version in (("v1", "v1alpha1") if resource in RAY else (own_version,))
            ],
        },
    }
