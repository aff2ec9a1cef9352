"""The faults: a bus that cannot be trusted, forged events, and things that crash."""

import random
import threading
import time
from contextlib import contextmanager, suppress

import urllib3

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import text, uid_of
from raywarden.sandbox.processes import SandboxError, wait_for
from raywarden.standalone.lease import LEASES
from tests.support.in_process import watch_event
from tests.support.tenant import post


@contextmanager
def repeating(pauses, action, failures):
    stop = threading.Event()

    def loop():
        try:
            for pause in pauses:
                if stop.wait(pause):
                    return
                action()
        except Exception as error:
            failures.append(f"the soak itself failed: {error!r}")

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Chaos:
    def __init__(self, world, seed):
        self._world, self._box = world, world.box
        self._rng = random.Random(seed)

    def tamper(self, _subscription, _message):
        """Delays reorder events as well."""
        copies = self._rng.choices([0, 1, 2, 3], [15, 70, 10, 5])[0]
        self._world.counts["events dropped"] += copies == 0
        return [self._rng.choice([0, 0, 0, self._rng.uniform(0, 5)]) for _ in range(copies)]

    def forge(self):
        """Says that a live cluster is deleted and long overdue, or that a live head is gone."""
        resource = self._rng.choice([api.RAY_CLUSTERS, api.PODS])
        with suppress(api.KubeError, urllib3.exceptions.HTTPError):
            if found := self._box.kube.cached(resource, labels=""):
                obj = self._rng.choice(found)
                uid = self._rng.choice([uid_of(obj), "another"])
                obj["metadata"] |= {"deletionTimestamp": "2020-01-01T00:00:00Z", "uid": uid}
                post(self._box.broker_url, watch_event(self._rng.choice(["update", "delete"]), obj))
                self._world.counts["events forged"] += 1

    def kill_a_function(self):
        name = self._rng.choice(
            ["finalizer_cleanup"] * 3 + ["cleanup_deadline", "sweep", "worker_group_guard"]
        )
        replica = self._rng.randrange(2)
        leader = self._leader(self._box.knative.standalone.urls[replica])
        self._box.knative.functions[name].crash(replica)
        self._world.counts["functions killed"] += 1
        if leader:
            threading.Thread(target=self._count_as_down, args=(leader,), daemon=True).start()

    def _leader(self, url):
        """That address, if it is the standalone replica's that holds the Lease."""
        with suppress(api.KubeError):
            lease = self._box.kube.get(LEASES, names.SYSTEM_NAMESPACE, names.STANDALONE)
            port = text(lease, "spec", "holderIdentity").rpartition(":")[2]
            return url if url.endswith(f":{port}") else None
        return None

    def _count_as_down(self, url):
        """Nothing else watches or sweeps. The wait is bounded, so that no hang can hide in it."""

        def answers():
            with suppress(urllib3.exceptions.HTTPError):
                return urllib3.request("GET", f"{url}/healthz", retries=False, timeout=1)

        self._world.counts["functions killed that held the Lease"] += 1
        with self._world.uptime.outage(), suppress(SandboxError):
            wait_for(answers, "the replica's restart", 3)

    def restart_redis(self):
        self._world.server.process.kill()
        threading.Event().wait(self._rng.uniform(0, 2))
        self._world.server.start()
        self._world.counts["Redis restarts"] += 1

    def restart_api_server(self):
        """A load balancer would keep the controllers from a server that is not ready yet.

        Such a server does not list its CRDs, so a namespace would go and leave its clusters behind.
        """
        plane = self._box.plane
        with self._world.uptime.outage():
            plane.api_server.kill()
            plane.controller_manager.kill()
            plane.start_api_server()
            plane.controller_manager.start()
            self._box.node.catch_up()
        self._world.restarted_at = time.monotonic()
        self._world.counts["API server restarts"] += 1
