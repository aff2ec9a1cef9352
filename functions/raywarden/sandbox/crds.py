"""Small stand-ins for KubeRay's and Knative's CRDs: the real names, and no schema."""

from raywarden.platform.kube import RAY_CLUSTERS, RAY_JOBS, RAY_SERVICES, Resource
from raywarden.platform.objects import Obj

RAY = (RAY_CLUSTERS, RAY_SERVICES, RAY_JOBS)


def small_crd(resource: Resource) -> Obj:
    group = resource.api_version.partition("/")[0]
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == "v1",
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": anything},
                }
                for version in (("v1", "v1alpha1") if resource in RAY else ("v1",))
            ],
        },
    }
