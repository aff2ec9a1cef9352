"""A cluster whose worker group `old` is to leave. No Ray runs, so no pod is ever seen empty."""

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import annotations_of, is_deleting, name_of, text
from raywarden.sandbox.processes import free_port, wait_for
from raywarden.sandbox.standins import operator

V1 = {"enableInTreeAutoscaling": True, "autoscalerOptions": {"version": "v1"}}


def guarded(tenant, **how):
    group = Leaving(tenant, **how)
    wait_for(lambda: tenant.all(api.REVISIONS), "the baseline")
    return group


class Leaving:
    def __init__(self, tenant, port=None, **spec):
        self.tenant, self.manifest = tenant, tenant.manifest(address="")
        self.manifest["spec"] |= spec
        self.manifest["spec"]["headGroupSpec"]["rayStartParams"]["port"] = str(port or free_port())
        assert self.apply(operator.worker_group("old")).returncode == 0
        self.head = self._running(operator.create_head(tenant.kube, self.cluster))
        self.pod = self.add_pod()

    @property
    def cluster(self):
        return self.tenant.get(api.RAY_CLUSTERS, "ray")

    def annotation(self, key):
        return annotations_of(self.cluster).get(key)

    def apply(self, *groups, verb="apply", annotations=None):
        """The group `kept` is always there. Annotations stay in the manifest."""
        self.manifest["spec"]["workerGroupSpecs"] = [operator.worker_group("kept"), *groups]
        self.manifest["metadata"]["annotations"] |= annotations or {}
        return self.tenant.kubectl(verb, "-f", "-", stdin=self.manifest)

    def add_pod(self):
        return self._running(operator.create_worker(self.tenant.kube, self.cluster, "old"))

    def latest(self, pod=None):
        """None once it has been deleted."""
        found = self.tenant.get(api.PODS, name_of(pod or self.pod))
        return None if is_deleting(found) else found

    def await_deletion(self, pod=None):
        wait_for(lambda: not self.latest(pod), "the pod to be deleted")

    def _running(self, pod):
        wait_for(lambda: text(self.latest(pod), "status", "podIP"), "the pod")
        return self.latest(pod)
