"""What the benchmarks share."""

import os
import queue
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from raywarden.platform.kube import api
from raywarden.platform.kube.watch import Watch
from raywarden.sandbox.node.containers import host_variables
from raywarden.sandbox.processes import Process, wait_for
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from raywarden.sandbox.standins.knative import Tuning
from tests.support.ray_head import CURRENT
from tests.support.tenant import Cluster

HERE = Path(__file__).parent
KINDS = {"default": False, "pinned": True}
WAYS = {"through the bus": False, "standalone": True}


AS_INSTALLED = Tuning(sweep_period=15, is_audited=False)
OPTIONAL = frozenset({"audit-ingress", "pubsub-publisher"})
FUNCTIONS = frozenset({"Service", "Trigger", "ApiServerSource", "PingSource"})


def default_install(folder, without=OPTIONAL, **options):
    """As `deploy.sh` installs it: no optional component, and a sweep every 15 s."""
    return open_sandbox(folder, tuning=AS_INSTALLED, without=without, **options)


def control_plane_alone(folder):
    return default_install(folder, FUNCTIONS | {"Deployment"})


def deletions(tenant):
    """The moments at which clusters go."""
    moments = queue.Queue()
    watch = Watch(
        tenant.kube,
        api.RAY_CLUSTERS,
        lambda change, _: change == "DELETED" and moments.put(time.perf_counter()),
        tenant.namespace,
    )
    return moments, watch


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(count, **measures):
    """They take turns, so that a machine's changing speed affects all alike. One round warms up."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(count + 1)]
    return {name: statistics.median(each[name] for each in rounds[1:]) for name in measures}


def both_kinds(measure):
    return {kind: partial(measure, is_pinned) for kind, is_pinned in KINDS.items()}


def ms(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def verdict(figure, limit):
    return f"{limit:g}: {'met' if figure <= limit else 'MISSED'}"


def row(measure, ours, baseline, most):
    """`most` is the highest ratio that meets the target."""
    ratio = ours / baseline
    cells = (measure, ms(ours), ms(baseline), f"{ratio:.2f}", verdict(ratio, most))
    print(f"| {' | '.join(cells)} |", flush=True)


def speedup(measure, ours, baseline, least):
    times = baseline / ours
    target = f"1/{least}: {'met' if times >= least else 'MISSED'}"
    print(f"| {measure} | {ms(ours)} | {ms(baseline)} | 1/{times:.1f} | {target} |", flush=True)


def note(measure, figure, target=""):
    print(f"| {measure} | {figure} | | | {target} |", flush=True)


def create_cluster(tenant, name, *, is_pinned=False, finalizers=(), has_head=True, shape=None):
    """State that no head of its own wrote is watched for seconds before a purge."""
    manifest = tenant.manifest(name, storage=f"{tenant.namespace}-{name}" if is_pinned else "")
    manifest = shape(manifest) if shape else manifest
    manifest["metadata"]["finalizers"] = list(finalizers)
    if has_head:
        return tenant.launch(manifest, wait=False)
    body, client = tenant.kube.create(api.RAY_CLUSTERS, manifest), tenant.box.redis.client
    storage = operator.storage_of(body)
    return Cluster(body, None, storage, operator.write_state(client, storage), client)


def end_heads(tenant):
    # One request for a thousand pods would outlast its timeout.
    in_parallel(lambda pod: tenant.kube.delete(api.PODS, pod), tenant.all(api.PODS))
    wait_for(lambda: not tenant.all(api.PODS, metadata_only=True), "the heads to go", 600)


def in_parallel(work, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, items))


def rays_own_cleanup(redis, storage):
    """As a whole process, which is the least that KubeRay's Job can cost."""
    script = (
        "from ray._private.gcs_utils import cleanup_redis_storage as clean\n"
        f"assert clean({redis.host!r}, {redis.port}, '', False, {storage!r})"
    )
    command = [CURRENT / "bin/python", "-c", script]
    keys = operator.write_state(redis.client, storage)
    took = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    assert not redis.client.exists(*keys)
    return took


@contextmanager
def kopf_operator(tenant, folder):
    """Yields a file that appears once its handler has run."""
    box, handled = tenant.box, folder / "handled"
    handled.unlink(missing_ok=True)
    env = host_variables(folder) | {
        "KUBECONFIG": str(box.plane.kubeconfig),
        "REDIS_URL": f"redis://{box.redis.address}",
        "HANDLED": str(handled),
    }
    options = [HERE / "kopf_operator.py", "--standalone", "-n", tenant.namespace]
    process = Process([sys.executable, "-m", "kopf", "run", *options], folder / "kopf.log", env)
    process.start()
    try:
        yield handled
    finally:
        process.kill()


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def worker_of(pid):
    """A function's, which holds all that its parent loaded. `raywarden run` has none."""
    return next(iter(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()), pid)


@contextmanager
def cpu_noted(box, measure):
    def read():
        running = [pid for each in box.knative.functions.values() for pid in each.processes]
        return {
            "the API server": cpu_seconds(box.plane.api_server.pid),
            "etcd": cpu_seconds(box.plane.etcd.pid),
            "the controllers": cpu_seconds(box.plane.controller_manager.pid),
            "raywarden": sum(cpu_seconds(worker_of(pid)) for pid in {each.pid for each in running}),
            "the stand-ins": cpu_seconds(os.getpid()),
        }

    before = read()
    yield
    spent = (f"{name} {seconds - before[name]:.1f} s" for name, seconds in read().items())
    note(f"CPU time, {measure}", ", ".join(spent))


def api_metric(box, name, **labels):
    lines = box.kube.send("GET", "/metrics").data.decode().splitlines()
    wanted = [f"{name}{{", *(f'{key}="{value}"' for key, value in labels.items())]
    return sum(float(line.split()[-1]) for line in lines if all(each in line for each in wanted))


def mebibytes(pid, field="VmRSS"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def memory_of(pid, field="VmRSS"):
    return mebibytes(worker_of(pid), field)
