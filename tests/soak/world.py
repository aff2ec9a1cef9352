"""What the lives of a soak share: simulated Ray heads, and the record of broken promises."""

import re
import secrets
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import redis

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import is_deleting, name_of, namespace_of, text
from raywarden.ray.fault_tolerance import STORAGE_VARIABLE
from raywarden.sandbox.standins import operator


class PatientKube(api.Kube):
    """Waits out a restart of the API server."""

    def request(self, *arguments, **options):
        give_up_at = time.monotonic() + 120
        while True:
            try:
                return super().request(*arguments, **options)
            except api.KubeError as error:
                # Until its caches are filled, it also refuses what it will soon allow.
                is_starting = error.status in (0, 403, 429) or error.status >= 500
                is_starting |= "failed to configure" in str(error)
                if not is_starting or time.monotonic() > give_up_at:
                    raise
                time.sleep(0.3)


class Uptime:
    """A clock that stands still during outages, which may overlap."""

    def __init__(self):
        self._counted, self._since, self._outages = 0, time.monotonic(), 0
        self._lock = threading.Lock()

    def __call__(self):
        return self._advance(0)

    @contextmanager
    def outage(self):
        self._advance(1)
        try:
            yield
        finally:
            self._advance(-1)

    def _advance(self, new_outages):
        with self._lock:
            now = time.monotonic()
            self._counted += 0 if self._outages else now - self._since
            self._since, self._outages = now, self._outages + new_outages
            return self._counted


class World:
    def __init__(self, box, server, spare, *, with_faults):
        """`spare` is on another address and the same port, and is never restarted."""
        self.box, self.server, self.spare = box, server, spare
        # Promise 1 allows one sweep of a real install. Without faults, less must do.
        self.allowance = 15 if with_faults else 5
        self.slow = None
        # Storage namespaces that KubeRay alone would have purged, and raywarden cannot.
        self.kuberays = set()
        # A run without faults is short, and must still reach a deadline.
        self.stuck_share = 0.05 if with_faults else 0.25
        self.unseen = set()
        # Storage namespaces whose claim is to stay owed.
        self.kept = set()
        self.uptime = Uptime()
        self.restarted_at = float("-inf")
        self.kube = PatientKube(box.kube.api)
        self.password = server.client.connection_pool.connection_kwargs["password"]
        self.run = secrets.token_hex(2)
        self.broken = []
        self.counts = Counter()
        self.latest_release = float("-inf")
        # Marks that must be in Redis, as (storage namespace, cluster UID). Running heads write.
        self._needed, self._running = set(), set()
        self._lock = threading.Lock()
        # By a life's name: set when one of its clusters changes, so that it need seldom poll.
        self.changed = defaultdict(threading.Event)

    def notice(self, _change, cluster):
        if life := re.match(r"slot-\d+", name_of(cluster)):
            self.changed[life[0]].set()

    def run_kuberays_job(self, _change, pod):
        """What its process would do: purge the name, whoever needs it."""
        if text(pod, "status", "phase") != "Running" or is_deleting(pod):
            return
        variables = {
            each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]
        }
        while not self._has_purged(variables[STORAGE_VARIABLE]):
            time.sleep(0.2)
        with suppress(api.KubeError):
            self.counts["purged by KubeRay's Job"] += 1
            path = api.PODS.path(namespace_of(pod), name_of(pod))
            self.kube.request("PATCH", f"{path}/status", {"status": {"phase": "Succeeded"}})

    def _has_purged(self, storage):
        with suppress(redis.RedisError):
            for key in self.server.client.scan_iter(f"RAY{storage}@*", 9999):
                self.server.client.delete(key)
            return True
        return False

    def report(self, promise, what):
        self.broken.append(f"promise {promise}: {what}")

    def note_release(self, name, lateness):
        self.latest_release = max(self.latest_release, lateness)
        if lateness > self.allowance:
            self.report(1, f"{name} was released {lateness:.0f} s after its deadline")

    def start_head(self, storage, uid, name):
        while True:
            with suppress(redis.RedisError), self._lock:
                operator.write_state(self.server.client, storage, name)
                self.server.client.hset(f"RAY{storage}@KV", uid, "mark")
                self._needed.add((storage, uid))
                self._running.add((storage, uid))
                return
            time.sleep(0.2)

    def stop_head(self, storage, uid, *, is_retained):
        """Before its pod goes: the mark must still be there, and nothing is written later."""
        while not self.beat():
            time.sleep(0.2)
        with self._lock:
            self._running.discard((storage, uid))
            if not is_retained:
                self._needed.discard((storage, uid))

    def beat(self):
        """Every running head writes, and every needed mark is checked. False if Redis is away."""
        with suppress(redis.RedisError), self._lock:
            needed, pipeline = list(self._needed), self.server.client.pipeline(transaction=False)
            for storage, uid in needed:
                pipeline.hexists(f"RAY{storage}@KV", uid)
            for storage, _ in self._running:
                pipeline.hincrby(f"RAY{storage}@KV", "heartbeat")
            for mark, is_there in zip(needed, pipeline.execute(), strict=False):
                if not is_there:
                    self.report(3, f"the state of {mark[1]} in {mark[0]} was deleted while needed")
                    self._needed.discard(mark)
            return True
        return False
