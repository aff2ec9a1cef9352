"""The handlers in this process, with their own ServiceAccounts, for tests that choose each step."""

import time

from raywarden.audit.record import AuditRecord
from raywarden.audit.signature import Signer
from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.cleanup.model.claim_body import cluster_selector
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.eventing.bus import Bus, new_event, revisit_event
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of
from raywarden.platform.settings import parse_settings
from raywarden.sandbox.processes import wait_for

SETTINGS = {
    "RAYWARDEN_DIRECT_HOSTS": "127.0.0.1",
    "RAYWARDEN_WRITER_WATCH": "1",
    "RAYWARDEN_PREFLIGHT": "direct",
}


class WatchedKube(api.Kube):
    """The real client. `around` sees each request, and may fail it before or after it is made."""

    def __init__(self, real):
        super().__init__(real.api)
        self.requests = []
        self.around = lambda method, path, send: send()

    def request(self, method, path, body=None, **options):
        self.requests.append((method, path))
        return self.around(
            method, path, lambda: api.Kube.request(self, method, path, body, **options)
        )


def context_for(box, account, *, watched=True, **settings):
    kubeconfig = box.plane.kubeconfig_for(names.SYSTEM_NAMESPACE, f"raywarden-{account}")
    variables = SETTINGS | {f"RAYWARDEN_{name.upper()}": str(v) for name, v in settings.items()}
    kube = api.connect(str(kubeconfig))
    return Context(parse_settings(variables), WatchedKube(kube) if watched else kube, Bus({}))


def revisit(tenant, name="ray", kind="RayCluster"):
    return revisit_event(names.Function.FINALIZER_CLEANUP, kind, tenant.namespace, name)


def watch_event(verb, obj):
    return new_event(f"dev.knative.apiserver.resource.{verb}", "/test", obj, kind=obj["kind"])


def audit_event(box, namespace, name, user, *, kind="RayCluster", uid="", is_signed=True):
    record = AuditRecord("id", "delete", namespace, name, user, time.time(), uid, kind=kind)
    signature = Signer(names.SYSTEM_NAMESPACE, box.kube).sign(record) if is_signed else "0" * 64
    return new_event(names.AUDIT_TYPE, "/test", record.to_data() | {"signature": signature})


def deliverer(tenant, **settings):
    """A function that has one finalizer_cleanup look at each cluster name that it is given."""
    context = context_for(tenant.box, "finalizer-cleanup", **settings)
    handler = FinalizerCleanup(context)

    def deliver(*clusters, kind="RayCluster"):
        return [handler(revisit(tenant, name, kind)) for name in clusters or ["ray"]]

    deliver.kube, deliver.context, deliver.handle = context.kube, context, handler
    return deliver


def claimed(tenant, deliver, name="ray", **settings):
    """A cluster with its head and state, once a function has looked at it."""
    cluster = tenant.start(name, wait=False, **settings)
    deliver(name)
    return cluster


def see_off(tenant, deliver, cluster):
    """Deletes the cluster, and delivers until it is gone."""
    tenant.delete(cluster.name)
    wait_for(lambda: deliver(cluster.name) and not tenant.exists(cluster), "the release")
    wait_for(
        lambda: not cluster.head or not tenant.get(api.PODS, name_of(cluster.head)), "its head"
    )


def make_due(tenant, name="ray"):
    for claim in tenant.claims(name):
        path = api.CLAIMS.path(names.SYSTEM_NAMESPACE, claim.name)
        due = tenant.kube.request("PATCH", path, {"status": {"nextAttempt": None, "probed": None}})
        # A function reads claims from the watch cache, and no second event follows here.
        tenant.kube.cached_after(api.CLAIMS, due, labels=cluster_selector(tenant.namespace, name))
