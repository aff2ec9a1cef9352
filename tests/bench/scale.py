"""Inside a function: one cleanup, alone and in a large fleet; the sweep; the Serve cache."""

import gc
import itertools
import os
import tracemalloc
from functools import partial

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform import kube as api
from raywarden.platform import names
from raywarden.platform.objects import name_of, reference
from raywarden.platform.settings import Settings
from raywarden.sandbox.processes import wait_for
from raywarden.serve.handler import ServeConfig
from raywarden.sweep.handler import Sweep
from raywarden.worker_groups.handler import WorkerGroupGuard
from tests.bench.common import (
    KINDS,
    both_kinds,
    control_plane_alone,
    create_cluster,
    in_parallel,
    medians,
    note,
    resident_megabytes,
    row,
    timed,
    verdict,
)
from tests.support.in_process import context_for, revisit, watch_event
from tests.support.tenant import Tenant


class Fleet:
    """Every cluster has a head pod, and all are in one namespace, which costs the most."""

    def __init__(self, box):
        self.tenant, self.size, self._numbers = Tenant(box), 0, itertools.count()
        self.cleanup = FinalizerCleanup(context_for(box, "finalizer-cleanup", watched=False))
        self.guard = WorkerGroupGuard(context_for(box, "worker-group-guard", watched=False))

    def add(self, *, is_pinned=False, has_state=True):
        tenant = self.tenant
        cluster = create_cluster(
            tenant,
            f"ray-{next(self._numbers)}",
            is_pinned=is_pinned,
            has_state=has_state,
            has_head=True,
        )
        self.cleanup(revisit(tenant, cluster.name))
        self.guard(revisit(tenant, cluster.name))
        return cluster

    def grow_to(self, size):
        in_parallel(lambda _: self.add(), range(size - self.size))
        self.size = size

    def one_cleanup(self, is_pinned):
        """The delivery that follows the head's end, which does all that the bare calls do."""
        tenant, cluster = self.tenant, self.add(is_pinned=is_pinned)
        tenant.delete(cluster.name)
        self.cleanup(revisit(tenant, cluster.name))
        wait_for(lambda: not tenant.get(api.PODS, name_of(cluster.head)), "the head to go")
        event = watch_event("delete", cluster.head)
        took = timed(lambda: self.cleanup(event))
        assert not tenant.exists(cluster)
        assert not cluster.keys_left
        return took

    def bare_calls(self):
        tenant, kube = self.tenant, self.tenant.kube
        cluster = create_cluster(
            tenant, f"bare-{next(self._numbers)}", finalizers=[names.FINALIZER]
        )
        tenant.delete(cluster.name)

        def calls():
            found = tenant.get(api.RAY_CLUSTERS, cluster.name)
            tenant.all(api.PODS, labels=f"{names.RAY_CLUSTER_LABEL}={cluster.name}")
            cluster.redis.unlink(*cluster.redis.scan_iter(f"RAY{cluster.uid}@*", count=1000))
            metadata = {"name": cluster.name, "namespace": tenant.namespace}
            kube.create(api.EVENTS, {"metadata": metadata, "involvedObject": reference(found)})
            kube.patch(api.RAY_CLUSTERS, found, {"metadata": {"finalizers": []}})

        return timed(calls)

    def sweeper(self):
        return Sweep(context_for(self.tenant.box, "sweep", watched=False))

    def peak_of_a_sweep(self):
        sweeper = self.sweeper()
        tracemalloc.start()
        revisits = sweeper.sweep()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert revisits == 0, revisits
        return f"{peak / 1e6:.0f} MB"


def cleanup(folder):
    with control_plane_alone(folder) as box:
        fleet = Fleet(box)
        took = medians(60, bare=fleet.bare_calls, **both_kinds(fleet.one_cleanup))
        for kind in KINDS:
            row(f"One cleanup in the function, {kind}; the bare calls", took[kind], took["bare"], 3)


def fleet(folder):
    """Two control planes, so that the two sizes can take turns."""
    with control_plane_alone(folder / "few") as one, control_plane_alone(folder / "many") as other:
        few, many = Fleet(one), Fleet(other)
        few.grow_to(200)
        many.grow_to(2000)
        for kind, is_pinned in KINDS.items():
            took = medians(
                40,
                few=partial(few.one_cleanup, is_pinned),
                many=partial(many.one_cleanup, is_pinned),
            )
            row(f"One cleanup among 2,000, {kind}; among 200", took["many"], took["few"], 1.5)
        few.grow_to(500)
        many.grow_to(5000)
        took = medians(
            5, few=partial(timed, few.sweeper().sweep), many=partial(timed, many.sweeper().sweep)
        )
        row("A sweep of 5,000; of 500", took["many"], took["few"], 12)
        note("Peak memory of those sweeps", f"{many.peak_of_a_sweep()}; {few.peak_of_a_sweep()}")


def serve_cache(folder):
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
            sizes.append(resident_megabytes(os.getpid()))
        bound = verdict(len(handler.cache), Settings().serve_cache_size)
        note("Serve cache entries after 100,000 services", len(handler.cache), bound)
        note("Resident after 100,000; after 10,000", f"{sizes[-1]:.1f} MB; {sizes[9]:.1f} MB")
