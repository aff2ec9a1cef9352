"""Inside a function: one cleanup, and the Serve cache."""

import gc
import itertools
import os

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform import names
from raywarden.platform.checkpoints import Handover
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, reference
from raywarden.platform.settings import Settings
from raywarden.sandbox.processes import wait_for
from raywarden.serve.handler import ServeConfig
from tests.bench.common import (
    KINDS,
    both_kinds,
    control_plane_alone,
    create_cluster,
    in_parallel,
    mebibytes,
    medians,
    note,
    row,
    timed,
    verdict,
)
from tests.support.in_process import context_for, revisit, watch_event
from tests.support.tenant import Tenant


class InProcess:
    def __init__(self, box, shape=None):
        """`shape` may change each cluster's manifest."""
        self.tenant, self._shape, self._numbers = Tenant(box), shape, itertools.count()
        self.cleanup = self.replica()

    def replica(self):
        context = context_for(self.tenant.box, "finalizer-cleanup", watched=False)
        context.find_checkpoints = Handover(context.settings, context.kube).fetch
        return FinalizerCleanup(context)

    def add(self, *, is_pinned=False):
        name = f"ray-{next(self._numbers)}"
        how = {"is_pinned": is_pinned, "shape": self._shape}
        cluster = create_cluster(self.tenant, name, **how)
        self.cleanup(revisit(self.tenant, name))
        return cluster

    def one_cleanup(self, is_pinned):
        """The delivery that follows the head's end, which does all that the bare calls do."""
        return self.deliveries(self.cleanup, is_pinned)[1]

    def deliveries(self, handler, is_pinned):
        """How long those of the deletion and of the head's end take."""
        tenant, cluster = self.tenant, self.add(is_pinned=is_pinned)
        deleted = watch_event("update", tenant.delete(cluster.name))
        first = timed(lambda: handler(deleted))
        wait_for(lambda: not tenant.get(api.PODS, name_of(cluster.head)), "the head to go")
        ended = watch_event("delete", cluster.head)
        second = timed(lambda: handler(ended))
        assert not tenant.exists(cluster)
        assert not cluster.keys_left
        return first, second

    def bare_calls(self):
        tenant, kube = self.tenant, self.tenant.kube
        cluster = create_cluster(
            tenant, f"bare-{next(self._numbers)}", finalizers=[names.FINALIZER], has_head=False
        )
        tenant.delete(cluster.name)

        def calls():
            found = tenant.get(api.RAY_CLUSTERS, cluster.name)
            # From the cache: a consistent list can wait 100 ms for etcd, which would flatter us.
            labels = f"{names.RAY_CLUSTER_LABEL}={cluster.name}"
            kube.cached(api.PODS, tenant.namespace, labels=labels)
            cluster.redis.unlink(*cluster.redis.scan_iter(f"RAY{cluster.uid}@*", count=1000))
            metadata = {"name": cluster.name, "namespace": tenant.namespace}
            kube.create(api.EVENTS, {"metadata": metadata, "involvedObject": reference(found)})
            kube.patch(api.RAY_CLUSTERS, found, {"metadata": {"finalizers": []}})

        return timed(calls)


def cleanup(folder):
    """The handler's call after the head has gone, 60 times. The bare calls get the cluster, list
    its pods from the watch cache, scan, unlink, write an Event and patch.
    """
    with control_plane_alone(folder) as box:
        inside = InProcess(box)
        took = medians(60, bare=inside.bare_calls, **both_kinds(inside.one_cleanup))
        for kind in KINDS:
            row(
                f"One cleanup in the function, {kind}; the bare calls",
                took[kind],
                took["bare"],
                1.8,
            )


def serve_cache(folder):
    """100,000 RayServices created and deleted, half of the deletions untold. The memory is that of
    this process, which holds the handler.
    """
    with control_plane_alone(folder) as box:
        tenant = Tenant(box)
        handler = ServeConfig(
            context_for(box, "serve-config", watched=False, serve_cache_expiry=86_400)
        )

        def come_and_go(number):
            config = f"applications: [{{import_path: 'app:n{number}'}}]"
            service = tenant.create(
                api.RAY_SERVICES, f"app-{number}", spec={"serveConfigV2": config}
            )
            handler(watch_event("add", service))
            tenant.kube.delete(api.RAY_SERVICES, service)
            # Every other deletion goes untold, so that eviction has work to do.
            if number % 2:
                handler(watch_event("delete", service))

        sizes = []
        for start in range(0, 100_000, 1000):
            in_parallel(come_and_go, range(start, start + 1000))
            gc.collect()
            sizes.append(mebibytes(os.getpid()))
        bound = verdict(len(handler.cache), Settings().serve_cache_size)
        note("Serve cache entries after 100,000 services", len(handler.cache), bound)
        note("Resident after 100,000; after 10,000", f"{sizes[-1]:.1f} MiB; {sizes[9]:.1f} MiB")
