"""One random life: created, perhaps sharing, edited or upgraded, and deleted in some way.

It ends by any cascade, with its namespace, or with its finalizer removed by hand, some of them
while it is still being claimed, and the next life takes its name. Its head writes from two seconds
after its pod's creation until the pod goes, and one in twenty outstays the deadline of 8 s.
"""

import time
from contextlib import suppress

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import cluster_selector
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import (
    finalizers_of,
    is_deleting,
    is_held,
    name_of,
    namespace_of,
    uid_of,
)
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import SandboxError, wait_for
from raywarden.sandbox.standins import operator
from tests.support.tenant import HOLD, from_secret

TIMEOUT = 8
# A real head takes longer than this from its cluster's creation to its first write.
HEAD_START = 2
# How long a life waits for what no promise puts a time on.
PATIENCE = 120
_DELETED = {"metadata": {"deletionTimestamp": "gone"}}
ENDINGS = {"Background": 70, "Foreground": 8, "Orphan": 8, "by hand": 10, "namespace": 4}


def prepare_namespace(world, name):
    with suppress(api.Stale):
        operator.create_namespace(world.kube, name)
    with suppress(api.Stale):
        secret = {
            "metadata": {"name": "redis", "namespace": name},
            "stringData": {"password": world.password},
        }
        world.kube.create(api.SECRETS, secret)


class Life:
    timeout = TIMEOUT

    def __init__(self, world, rng, number, namespace, name):
        """Lives that follow each other are given one `name`, and so make namesakes."""
        self.world, self.kube, self.rng, self.name = world, world.kube, rng, name
        self.number, self.home = number, namespace
        self.ending = rng.choices(list(ENDINGS), list(ENDINGS.values()))[0]
        self.namespace = (
            f"soak-{world.run}-own-{number}" if self.ending == "namespace" else namespace
        )
        # A few names for each stretch of lives, so that sharers overlap and then all leave.
        self.shared = f"shared-{world.run}-{number // 30}-{rng.randrange(3)}"
        self.is_retained = False

    def live(self):
        rng, world = self.rng, self.world
        if self.ending == "namespace":
            prepare_namespace(world, self.namespace)
        manifest = self._manifest(self.shared if rng.random() < 0.35 else "")
        if self.ending != "namespace" and rng.random() < 0.03:
            manifest["metadata"]["annotations"][Annotation.ROUTE] = "job"
        world.counts[self.ending] += 1
        self._choose(manifest)

    def _manifest(self, storage):
        address = self.world.server.address
        manifest = operator.cluster_manifest(self.namespace, self.name, address, storage)
        manifest["spec"]["gcsFaultToleranceOptions"]["redisPassword"] = from_secret("redis")
        # Lives that share a name overlap on purpose, so only a fresh start's own life holds a head.
        annotations = {Annotation.TIMEOUT: str(self.timeout), Annotation.NEXT_START: "resume"}
        manifest["metadata"]["annotations"] = annotations
        return manifest

    def _choose(self, manifest):
        rng = self.rng
        if self.ending == "Background" and rng.random() < 0.2:
            self._as_a_service(manifest)
        elif self.ending == "Background" and rng.random() < 0.2:
            self._in_haste(manifest)
        else:
            self._as_a_cluster(manifest)

    def _as_a_cluster(self, manifest, *, may_edit=True):
        cluster = self._create(api.RAY_CLUSTERS, manifest)
        head = self._start(cluster)
        if may_edit and self.rng.random() < 0.1:
            self.world.counts["edited"] += 1
            self._stop(cluster, head)
            edit = {"spec": {"gcsFaultToleranceOptions": {"externalStorageNamespace": self.shared}}}
            cluster = self._patch(api.RAY_CLUSTERS, cluster, edit)
            head = self._start(cluster)
        if self.ending in ("Background", "Foreground", "Orphan") and self.rng.random() < 0.03:
            self._retain(api.RAY_CLUSTERS, cluster)
        if self.ending == "namespace":
            self._delete(api.NAMESPACES.path("", self.namespace))
        else:
            cascade = "Background" if self.ending == "by hand" else self.ending
            self._delete(api.RAY_CLUSTERS.path(self.namespace, self.name), cascade)
        if self.ending == "by hand":
            self._patch(api.RAY_CLUSTERS, cluster, {"metadata": {"finalizers": None}})
        self._see_off(cluster, head)

    def _in_haste(self, manifest):
        """Deleted while it is being claimed. If that wins, raywarden has not seen the cluster."""
        cluster = self._create(api.RAY_CLUSTERS, manifest)
        head, storage = self._create_head(cluster), operator.storage_of(cluster)
        # On a shared name, no real head would have written yet.
        if storage != self.shared:
            self.world.start_head(storage, uid_of(cluster), name_of(head))
        if self.number % 2:
            time.sleep(self.rng.random() ** 2 / 2)
        else:
            # On a busy machine, chance alone would seldom reach the moment after the claim.
            wait_for(lambda: self._claim(cluster), "the claim", PATIENCE)
        self._delete(api.RAY_CLUSTERS.path(self.namespace, self.name))
        is_seen = self._claim(cluster)
        self.world.counts[f"deleted in haste, {'claimed' if is_seen else 'unseen'}"] += 1
        if not is_seen and storage != self.shared:
            self.world.unseen.add(storage)
        self._see_off(cluster, head)

    def _as_a_service(self, manifest):
        self.world.counts["upgraded"] += 1
        service = self._create(
            api.RAY_SERVICES,
            manifest | {"kind": "RayService", "spec": {"rayClusterConfig": manifest["spec"]}},
        )
        old, new = (self._create(api.RAY_CLUSTERS, operator.cluster_for(service)) for _ in range(2))
        old_head, new_head = self._start(old), self._start(new)
        self._delete(api.RAY_CLUSTERS.path(self.namespace, name_of(old)))
        self._see_off(old, old_head)
        self._await(
            lambda: is_held(self._get(api.RAY_SERVICES, service)), 4, "the service to be held"
        )
        if self.rng.random() < 0.1:
            self._retain(api.RAY_SERVICES, service)
        self._delete(api.RAY_SERVICES.path(self.namespace, self.name))
        self._await(
            lambda: not self._get(api.RAY_SERVICES, service), 1, "the service to be released"
        )
        # In the garbage collector's stead, which is slow to notice after a restart.
        self._delete(api.RAY_CLUSTERS.path(self.namespace, name_of(new)))
        self._see_off(new, new_head)

    def _create_head(self, cluster):
        return self._create(api.PODS, self._head_for(cluster))

    def _head_for(self, cluster):
        """The head's pod stays, by a finalizer, exactly as long as the simulated head runs."""
        manifest = operator.head_for(cluster, finalizers=[HOLD])
        manifest["metadata"]["name"] = f"{name_of(cluster)}-head-{self.rng.getrandbits(40):x}"
        return manifest

    def _claim(self, cluster):
        labels = cluster_selector(self.namespace, name_of(cluster))
        claims = map(Claim.read, self.kube.cached(api.CLAIMS, labels=labels))
        wanted = (uid_of(cluster), operator.storage_of(cluster))
        return next(
            (c for c in claims if (c.spec.cluster.uid, c.spec.storage_namespace) == wanted), None
        )

    def _start(self, cluster):
        return self._run(cluster, self._create_head(cluster))

    def _run(self, cluster, head):
        time.sleep(HEAD_START)
        self.world.start_head(operator.storage_of(cluster), uid_of(cluster), name_of(head))
        self._await_claim(cluster)
        time.sleep(self.rng.random())
        return head

    def _await_claim(self, cluster):
        def is_claimed():
            finalizers = finalizers_of(self._get(api.RAY_CLUSTERS, cluster))
            return names.FINALIZER in finalizers and self._claim(cluster)

        self._await(is_claimed, 4, f"{name_of(cluster)} to be claimed")

    def _stop(self, cluster, head):
        self.world.stop_head(
            operator.storage_of(cluster), uid_of(cluster), is_retained=self.is_retained
        )
        self._patch(api.PODS, head, {"metadata": {"finalizers": None}})
        self.kube.delete(api.PODS, head)
        self._wait(lambda: not self._get(api.PODS, head), "the head's pod to go")

    def _see_off(self, cluster, head):
        deadline = self.world.uptime() + self.timeout

        def is_released():
            return not is_held(self._get(api.RAY_CLUSTERS, cluster))

        # Kubernetes itself deletes nothing else in a namespace while a pod lingers.
        may_stick = self.ending != "namespace" and self.timeout == TIMEOUT
        is_stuck = may_stick and self.rng.random() < self.world.stuck_share
        self.world.counts["stuck head"] += is_stuck
        if not is_stuck:
            time.sleep(self.rng.random() * 1.5)
            self._stop(cluster, head)
        if self.ending == "namespace":
            self._wait(
                lambda: is_deleting(self._get(api.RAY_CLUSTERS, cluster) or _DELETED),
                "the namespace",
            )
            deadline = self.world.uptime() + TIMEOUT
        self._await(is_released, 1, f"{self.namespace}/{name_of(cluster)} to be released")
        self.world.note_release(name_of(cluster), self.world.uptime() - deadline)
        if is_stuck:
            self._stop(cluster, head)
        self._wait(lambda: not self._get(api.RAY_CLUSTERS, cluster), "the garbage collector")

    def _retain(self, resource, obj):
        self.world.counts["retained"] += 1
        self._patch(resource, obj, {"metadata": {"annotations": {Annotation.CLEANUP: "retain"}}})
        self.is_retained = True

    def _await(self, condition, promise, what):
        try:
            return self._wait(condition, what, PATIENCE)
        except SandboxError as error:
            self.world.report(promise, str(error))
            raise

    def _wait(self, condition, what, timeout=300):
        changed = self.world.changed[self.name.removesuffix("-confidential")]

        def check():
            changed.clear()
            if not (found := condition()):
                changed.wait(1)
            return found

        return wait_for(check, what, timeout)

    def _get(self, resource, obj):
        found = self.kube.get(resource, self.namespace, name_of(obj))
        return found if uid_of(found) == uid_of(obj) else None

    def _create(self, resource, manifest):
        """An answer may be lost in a restart, and the repeat then finds the object there."""
        try:
            return self.kube.create(resource, manifest)
        except api.Stale:
            return self.kube.get(resource, namespace_of(manifest), name_of(manifest))

    def _patch(self, resource, obj, changes):
        with suppress(api.Gone):
            return self.kube.request("PATCH", resource.path(self.namespace, name_of(obj)), changes)

    def _delete(self, path, cascade="Background"):
        with suppress(api.Stale):
            self.kube.request("DELETE", path, {"propagationPolicy": cascade})
