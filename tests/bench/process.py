"""Whole processes: an update that needs nothing, a cold start, and a purge in a full Redis."""

import itertools
import statistics
import time
import uuid
from contextlib import suppress
from functools import partial

import urllib3

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.platform.eventing.bus import binary_message
from raywarden.platform.kube import api
from raywarden.sandbox.processes import LOOPBACK, free_port
from raywarden.sandbox.standins import operator
from tests.bench.common import (
    HERE,
    KINDS,
    OPTIONAL,
    api_metric,
    both_kinds,
    control_plane_alone,
    create_cluster,
    default_install,
    end_heads,
    kopf_operator,
    medians,
    memory_of,
    note,
    rays_own_cleanup,
    row,
    timed,
    verdict,
)
from tests.support.command import started_afresh
from tests.support.functions import function_process, running_function
from tests.support.in_process import SETTINGS, context_for, revisit, watch_event
from tests.support.servers import Servers
from tests.support.tenant import Tenant, let_it_act, post

EMPTY = str(HERE / "empty_function.py")
_KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"


def variables_for(box):
    kubeconfig = box.plane.kubeconfig_for("raywarden-system", "raywarden-finalizer-cleanup")
    return SETTINGS | {"KUBECONFIG": str(kubeconfig), "THREADS": "32"}


def reads_of_ours(box):
    """Every visit starts with a list of claims, which nothing else here makes."""
    return api_metric(box, "apiserver_request_total", resource="redisclaims", verb="LIST")


def idle_update(folder):
    """One HTTP delivery, 2,000 times. The API server's counters must show no visit."""
    with (
        control_plane_alone(folder) as box,
        running_function("finalizer_cleanup", folder, **variables_for(box)) as ours,
        running_function("empty", folder, EMPTY, THREADS="32") as empty,
    ):
        tenant = Tenant(box)
        for kind, is_pinned in KINDS.items():
            cluster = create_cluster(tenant, kind, is_pinned=is_pinned)
            assert post(ours, watch_event("add", cluster.body)).status == 204
            headers, body = binary_message(
                watch_event("update", tenant.get(api.RAY_CLUSTERS, kind))
            )
            before, times = reads_of_ours(box), {ours: [], empty: []}
            for url in [ours, empty] * 2000:
                started = time.perf_counter()
                assert urllib3.request("POST", url, headers=headers, body=body).status < 300
                times[url].append(time.perf_counter() - started)
            assert reads_of_ours(box) == before > 0
            took, baseline = (statistics.median(times[url]) for url in (ours, empty))
            row(f"An update that needs nothing, {kind}; an empty function", took, baseline, 1.5)


def until(condition):
    """Often enough not to blur the measure, and seldom enough not to take a core from it."""
    give_up_at = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up_at
        time.sleep(0.005)


def cold_start(folder):
    """From starting the process to the answer to its first event, 15 times. Ours is a cleanup,
    with a sweep running, whose index it starts from.
    """
    with default_install(folder, OPTIONAL | {"finalizer-cleanup", "ApiServerSource"}) as box:
        let_it_act(box, 1)
        tenant, numbers, sizes = Tenant(box), itertools.count(), []
        adopt = FinalizerCleanup(context_for(box, "finalizer-cleanup"))
        variables = variables_for(box)

        def first_answer(name, event, source=None):
            port = free_port()
            process = function_process(name, folder, port, variables, source)

            def is_answered():
                with suppress(urllib3.exceptions.HTTPError):
                    return post(f"http://{LOOPBACK}:{port}", event).status < 300

            try:
                took = timed(lambda: process.start() or until(is_answered))
                sizes.append(memory_of(process.pid))
                return took
            finally:
                process.kill()

        def ours(is_pinned):
            """The first event is a whole cleanup, Redis included."""
            cluster = create_cluster(tenant, f"ray-{next(numbers)}", is_pinned=is_pinned)
            adopt(revisit(tenant, cluster.name))
            end_heads(tenant)
            adopt(revisit(tenant, cluster.name))
            took = first_answer(
                "finalizer_cleanup", watch_event("update", tenant.delete(cluster.name))
            )
            assert not tenant.exists(cluster)
            assert not cluster.keys_left
            return took

        def kopf():
            other = Tenant(box)
            other.delete(
                create_cluster(other, "ray", finalizers=[_KOPF_FINALIZER], has_head=False).name
            )
            started = time.perf_counter()
            with kopf_operator(other, folder) as handled:
                until(handled.exists)
                return time.perf_counter() - started

        empty = partial(first_answer, "empty", revisit(tenant), EMPTY)
        took = medians(15, empty=empty, kopf=kopf, **both_kinds(ours))
        for kind in KINDS:
            measure = f"Cold start to a finished cleanup, {kind}"
            row(f"{measure}; an empty function", took[kind], took["empty"], 2.5)
            row(f"{measure}; kopf", took[kind], took["kopf"], 1)
        note("Resident after that cleanup", f"{max(sizes):.0f} MiB", verdict(max(sizes), 85))


def full_redis(folder):
    """`raywarden purge` as a whole process, 7 times, with a table of 200,000 fields among the keys.
    The slowest command is from `SLOWLOG`.
    """
    with Servers(folder) as servers:
        redis = servers.redis("--appendonly", "no", "--enable-debug-command", "yes")
        redis.client.execute_command("DEBUG", "POPULATE", 1_000_000, "another:application:key")
        redis.client.config_set("slowlog-log-slower-than", 1000)
        redis.client.config_set("slowlog-max-len", 100_000)
        slowest = []

        def with_a_large_table(storage):
            for start in range(0, 200_000, 10_000):
                fields = dict.fromkeys(range(start, start + 10_000), "x" * 200)
                redis.client.hset(f"RAY{storage}@WORKERS", mapping=fields)

        def ours(storage):
            with_a_large_table(storage)
            keys = operator.write_state(redis.client, storage)
            redis.client.slowlog_reset()
            target = ("--address", redis.address, "--storage-namespace", storage)
            took = timed(lambda: started_afresh("purge", *target, "--watch=never"))
            slowest.extend(each["duration"] / 1000 for each in redis.client.slowlog_get(100_000))
            assert not redis.client.exists(*keys, f"RAY{storage}@WORKERS")
            return took

        def rays(storage):
            with_a_large_table(storage)
            return rays_own_cleanup(redis, storage)

        for kind, storage in {"default": str(uuid.uuid4()), "pinned": "my-service"}.items():
            took = medians(7, ray=partial(rays, storage), ours=partial(ours, storage))
            row(f"Purge beside a million keys, {kind}; Ray's cleanup", took["ours"], took["ray"], 1)
        longest = max(slowest, default=1)
        note("Slowest Redis command of those purges", f"{longest:.1f} ms", verdict(longest, 20))
