"""Healthy deletions, while others wait for a Redis that is slow or never answers."""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of
from raywarden.platform.kube.watch import Watch
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from tests.bench.common import default_install, deletions, in_parallel, ms, note, row, timed
from tests.support.servers import Servers
from tests.support.tenant import Tenant

_OWED, _NAMESPACES = 500, 10


def healthy_deletions(box, seconds):
    tenant, times, until = Tenant(box), [], time.monotonic() + seconds
    gone, watch = deletions(tenant)
    for number in itertools.takewhile(lambda _: time.monotonic() < until, itertools.count()):
        cluster = tenant.start(f"ray-{number}")
        time.sleep(0.5)
        started = time.perf_counter()
        tenant.delete(cluster.name)
        times.append(gone.get(timeout=600) - started)
        assert not cluster.keys_left
    watch.stop()
    return times


def owe(box, address):
    def start(tenant):
        for number in range(_OWED // _NAMESPACES):
            manifest = tenant.manifest(f"ray-{number}", address, "", {Annotation.TIMEOUT: "30"})
            tenant.kube.create(api.RAY_CLUSTERS, manifest)
        wait_for(
            lambda: time.sleep(1) or all(map(finalizers_of, tenant.all(api.RAY_CLUSTERS))),
            "the claims",
            600,
        )

    tenants = [Tenant(box) for _ in range(_NAMESPACES)]
    in_parallel(start, tenants)
    for tenant in tenants:
        box.kube.request("DELETE", api.RAY_CLUSTERS.path(tenant.namespace))
    wait_for(lambda: time.sleep(1) or not box.kube.census(api.RAY_CLUSTERS)[1], "releases", 600)
    phases = [claim["status"]["phase"] for claim in box.kube.scan(api.CLAIMS)]
    assert phases == ["Owed"] * _OWED


def backlog(folder):
    """One deletion after another through the bus, for 20 s alone and for 60 s beside the owed
    claims. These are in ten namespaces, and their Redis accepts connections and never answers.
    """
    with default_install(folder / "box") as box, Servers(folder) as servers:
        alone, jobs = healthy_deletions(box, 20), []
        started, labels = time.monotonic(), names.JOB_LABEL
        Watch(box.kube, api.JOBS, lambda change, _: jobs.append(change), labels=labels)
        owe(box, servers.listener().address)
        beside = healthy_deletions(box, 60)
        measure = "A deletion beside 500 owed claims on a hung Redis; without them"
        row(measure, statistics.median(beside), statistics.median(alone), 2)
        note("The slowest of each", f"{ms(max(beside))}; {ms(max(alone))}")
        took = time.monotonic() - started
        note("Jobs made for those 500", f"{jobs.count('ADDED')} in {took:.0f} s")


def slow_server(folder):
    with default_install(folder / "box") as box, Servers(folder) as servers:
        alone, tenant, link = (
            healthy_deletions(box, 15),
            Tenant(box),
            servers.slowed(servers.redis(), 2),
        )
        link.client.mset({f"other-{number}": "" for number in range(100_000)})
        in_parallel(lambda number: tenant.start(f"slow-{number}", redis=link), range(48))
        wait_for(lambda: box.broker.is_idle, "quiet")
        link.is_slow, url = True, f"{box.knative.functions['finalizer_cleanup'].urls[0]}/healthz"
        box.kube.request("DELETE", api.RAY_CLUSTERS.path(tenant.namespace))
        with ThreadPoolExecutor(1) as pool:
            beside, answers = pool.submit(healthy_deletions, box, 30), []
            while not beside.done():
                answers.append(timed(lambda: urllib3.request("GET", url, timeout=60)))
                time.sleep(0.2)
        assert len(tenant.all(api.RAY_CLUSTERS)) > 24, "the slow ones were to be still waiting"
        measure = "A deletion beside 48 on a Redis that takes 2 s for each reply; without them"
        row(measure, statistics.median(beside.result()), statistics.median(alone), 2)
        note("The slowest of each", f"{ms(max(beside.result()))}; {ms(max(alone))}")
        note("The slowest answer of /healthz meanwhile", ms(max(answers)))
