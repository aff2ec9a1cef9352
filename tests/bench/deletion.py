"""Deleting through the bus: one cluster, and a thousand at once."""

import itertools
import time
from contextlib import nullcontext

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import dig, finalizers_of, name_of
from raywarden.sandbox.processes import wait_for
from tests.bench.common import (
    KINDS,
    WAYS,
    both_kinds,
    control_plane_alone,
    cpu_noted,
    create_cluster,
    default_install,
    deletions,
    end_heads,
    in_parallel,
    kopf_operator,
    medians,
    rays_own_cleanup,
    row,
)
from tests.support.tenant import Tenant


def deleting(box):
    """Gives a function that times one deletion."""
    tenant, numbers = Tenant(box), itertools.count()
    gone, _ = deletions(tenant)

    def once(is_pinned):
        name = f"ray-{next(numbers)}"
        cluster = tenant.start(name, storage=name if is_pinned else "", hold_head=True)
        tenant.delete(name)
        tenant.claim_in(cluster, "Cleaning")
        head = name_of(cluster.head)
        grace = ("metadata", "deletionGracePeriodSeconds")
        wait_for(lambda: dig(tenant.get(api.PODS, head), *grace) == 0, "the head to end")
        wait_for(lambda: box.broker.is_idle, "quiet")
        # From just before the request that removes the pod.
        started = time.perf_counter()
        tenant.patch(api.PODS, head, {"metadata": {"finalizers": None}})
        took = gone.get(timeout=60) - started
        assert not cluster.keys_left
        return took

    return once


def latency(folder):
    """From the request that removes the head pod until the cluster is gone and Redis is clean,
    through the bus, 20 times. The baseline is Ray's `cleanup_redis_storage` as a whole process,
    the least that KubeRay's Job can cost.
    """
    with default_install(folder) as box:
        once = deleting(box)
        took = medians(20, ray=lambda: rays_own_cleanup(box.redis, "baseline"), **both_kinds(once))
        for kind in KINDS:
            row(f"Head gone to cluster gone, {kind}; Ray's cleanup", took[kind], took["ray"], 0.2)


def delete_all(tenant, count, is_quiet, is_pinned=False):
    clusters = in_parallel(
        lambda n: create_cluster(tenant, f"ray-{n}", is_pinned=is_pinned), range(count)
    )

    def are_held():
        time.sleep(0.5)
        return is_quiet() and all(map(finalizers_of, tenant.all(api.RAY_CLUSTERS))) and is_quiet()

    wait_for(are_held, "every finalizer", 900)
    end_heads(tenant)
    wait_for(are_held, "quiet", 900)
    gone, watch = deletions(tenant)
    kind = "pinned" if is_pinned else "default"
    whose = "raywarden" if tenant.box.knative.functions else "kopf"
    with (
        cpu_noted(tenant.box, f"{count:,} at once, {kind}, {whose}")
        if count > 100
        else nullcontext()
    ):
        started = time.perf_counter()
        path = api.RAY_CLUSTERS.path(tenant.namespace)
        tenant.kube.request("DELETE", path, accept=api.METADATA_ONLY)
        took = max(gone.get(timeout=600) for _ in clusters) - started
    watch.stop()
    assert not any(cluster.keys_left for cluster in clusters)
    wait_for(is_quiet, "quiet", 600)
    return took


def burst(folder):
    """From one `deletecollection` until the last cluster is gone, once. These clusters have keys,
    and their heads have ended.
    """
    with control_plane_alone(folder / "kopf") as box:
        tenant = Tenant(box)
        with kopf_operator(tenant, folder):
            delete_all(tenant, 10, lambda: True)
            kopf = delete_all(tenant, 1000, lambda: True)
    for way, is_alone in WAYS.items():
        with default_install(folder / way, standalone=is_alone) as box:
            for kind, is_pinned in KINDS.items():
                _, many = (
                    delete_all(Tenant(box), count, lambda: box.broker.is_idle, is_pinned)
                    for count in (10, 1000)
                )
                row(
                    f"1,000 deleted at once, {kind}, {way}; kopf",
                    many,
                    kopf,
                    2.5 if is_pinned else 2,
                )
