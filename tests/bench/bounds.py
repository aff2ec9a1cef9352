"""Large inputs: every thread busy with the costliest, and how the cost grows with the size."""

import json
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from raywarden.audit import decide
from raywarden.audit.handler import AuditIngress
from raywarden.platform.eventing.bodies import EVENT
from raywarden.platform.eventing.bus import Bus, parse_event
from raywarden.platform.kube import api
from raywarden.platform.names import Function
from raywarden.platform.redis.addresses import Address
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.server import open_server
from raywarden.platform.settings import Settings
from raywarden.platform.startup import calm_the_collector
from raywarden.ray import redis_state
from raywarden.serve import dashboard
from raywarden.serve.config import CONFIG, parse_config
from raywarden.worker_groups.manifests import pair_up, ray_objects
from tests.bench.common import control_plane_alone, medians, note, row, timed, verdict
from tests.support import large
from tests.support.scripted import Scripted
from tests.support.servers import Servers
from tests.support.services import app, settled_service
from tests.support.tenant import Tenant


def _note_peak(function, what, peak):
    limit = large.pod_limit(function)
    note(f"Peak of {function}, 32 {what} at once", f"{peak:.0f} MiB", verdict(peak, limit))


def crowds(folder):
    for function in Function:
        if function is Function.AUDIT_INGRESS:
            padding = large.costliest(decide.ENTRY.size - 1000, decide.ENTRY.values - 100)
            shapes = [[large.batch_of([large.audit_entry(padding)] * 4)] * large.THREADS]
        else:
            kind = "RayService" if function is Function.SERVE_CONFIG else "RayCluster"
            # Smaller ones get in several at a time, and the smallest are not counted at all.
            shapes = [large.costliest_events(kind, share) for share in (1, 3, 8, 80)]
        peak = max(large.crowd(function, folder, bodies)[0] for bodies in shapes)
        _note_peak(function, "of the costliest bodies", peak)


def serve_crowd(folder):
    """Each service has the costliest config, and a dashboard that sends the costliest reply."""
    padding = large.costliest(dashboard.LARGEST_REPLY - 100, dashboard.MOST_VALUES - 100)
    reply = b'{"applications":{},"padding":%b}' % padding
    config = json.dumps({"applications": [app("a", args={"a": None})]})
    config = config.replace("null", large.costliest(2**20, CONFIG.values - 100).decode())
    with control_plane_alone(folder) as box, Scripted(lambda *_: (200, {}, reply)) as head:
        tenant, events = Tenant(box), []
        for name in (f"app-{number}" for number in range(large.THREADS)):
            settled_service(tenant, head.port, *json.loads(config)["applications"], name=name)
            assert tenant.get(api.RAY_SERVICES, name)
            event = large.event_with(b"0", name, "RayService")
            events.append(event.replace(b'"default"', b'"%b"' % tenant.namespace.encode()))
        kubeconfig = box.plane.kubeconfig_for("raywarden-system", "raywarden-serve-config")
        with (
            large.measured_function("serve_config", folder, KUBECONFIG=str(kubeconfig)) as ours,
            ThreadPoolExecutor(large.THREADS) as pool,
        ):
            answers = Counter(e.status for e in pool.map(partial(large.send, ours.port), events))
            assert head.requests
            assert answers.keys() <= {204, 429}
            _note_peak("serve_config", "of the costliest configs and replies", ours.peak())


def _allocated(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def growth(folder):
    def event(share, times):
        padding = large.costliest(EVENT.size // share * times, EVENT.values // share * times)
        return partial(parse_event, large.HEADERS, large.event_with(padding))

    def batch(times):
        body = large.batch_of([large.audit_entry(large.costliest(10_000, 500))] * 400 * times)
        return lambda: AuditIngress(Settings(), Bus({})).take_batch(decide.split_batch(body))

    def config(times):
        apps = (f"- {{name: a{number}, import_path: 'a:b'}}\n" for number in range(3000 * times))
        return partial(parse_config, f"applications:\n{''.join(apps)}")

    def files(times):
        one = "---\n{{apiVersion: ray.io/v1, kind: RayCluster, spec: {{}}, metadata: {{{}}}}}\n"
        old, new = (
            "".join(one.format(f"name: a{n}{where}") for n in range(1000 * times)).encode()
            for where in (", namespace: a", "")
        )
        return lambda: pair_up(ray_objects(old), ray_objects(new))

    def keys(times):
        redis = servers.redis("--appendonly", "no", "--enable-debug-command", "yes")
        redis.client.execute_command("DEBUG", "POPULATE", 10_000 * times, "a@ACTOR")
        opened = open_server(Address(redis.host, redis.port), Credentials(), 10)
        return partial(redis_state.find, servers.enter_context(opened), "a")

    inputs = {
        "An event of 40 KB": partial(event, 200),
        "An event of 760 KB": partial(event, 11),
        "An audit batch": batch,
        "A Serve config": config,
        "The files of `diff`": files,
        "A state's keys": keys,
    }
    calm_the_collector()
    with Servers(folder) as servers:
        for name, make in inputs.items():
            usual, tenfold = make(1), make(10)
            took = medians(5, usual=partial(timed, usual), tenfold=partial(timed, tenfold))
            row(f"{name}, ten times the size; once", took["tenfold"], took["usual"], 12)
            ratio = _allocated(tenfold) / _allocated(usual)
            note("The same, in memory", f"{ratio:.1f} times", verdict(ratio, 12))
