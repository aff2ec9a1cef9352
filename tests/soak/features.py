"""Lives that ask for a fresh start or a drain, and lives whose pods the real operator makes.

No GCS answers here, so only a drain's timeout may let its pod go. The process of KubeRay's Job is
simulated, and purges whoever needs the state. For promise 6, one in ten of the operator's lives has
a password that only that Job gets past.
"""

import time
from contextlib import suppress

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import (
    annotations_of,
    finalizers_of,
    is_deleting,
    is_owned_by,
    name_of,
    uid_of,
)
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import free_port
from raywarden.sandbox.standins import operator
from tests.soak.life import TIMEOUT, Life
from tests.support.tenant import HOLD

_DRAIN_TIMEOUT = 4
# The one namespace that the operator watches. Elsewhere it would replace the heads that lives stop.
OPERATED = "soak-operated"


class FreshStart(Life):
    """started fresh"""

    def live(self):
        world, own = self.world, f"fresh-{self.world.run}-{self.number}"
        self.ending, self.namespace = "Background", self.home
        world.counts[self.__doc__] += 1
        manifest = self._manifest(own)
        del manifest["metadata"]["annotations"][Annotation.NEXT_START]
        old = self._create(api.RAY_CLUSTERS, manifest)
        head = self._start(old)
        self._await(
            lambda: names.HOLD_ANNOTATION in annotations_of(self._get(api.RAY_CLUSTERS, old)),
            4,
            "the marks of a fresh start",
        )
        # Kubernetes keeps a deletion's time in whole seconds.
        hold_ends = time.monotonic() + TIMEOUT - 1
        self._delete(api.RAY_CLUSTERS.path(self.namespace, self.name))
        time.sleep(1)
        manifest["metadata"]["name"] = f"{self.name}-next"
        new, made = self._create(api.RAY_CLUSTERS, manifest), []

        def is_admitted():
            with suppress(api.KubeError):
                made.append(world.box.kube.create(api.PODS, self._head_for(new)))
            return made

        if is_admitted() and time.monotonic() < hold_ends:
            age = time.monotonic() - world.restarted_at
            what = f"a head was let in on {own}, {age:.0f} s after the API server's restart"
            world.broken.append(what)
        world.counts["heads held"] += not made
        self._see_off(old, head)
        self._await(lambda: made or is_admitted(), 1, f"the head of {name_of(new)} to be let in")
        self._run(new, made[0])
        self._delete(api.RAY_CLUSTERS.path(self.namespace, name_of(new)))
        self._see_off(new, made[0])


class Drain(Life):
    """drained"""

    def live(self):
        """No GCS answers, so the pod counts as busy, and only the drain's timeout lets it go."""
        self.ending, self.namespace = "Background", self.home
        self.world.counts[Drain.__doc__] += 1
        manifest, groups = self._manifest(""), [operator.worker_group(g) for g in ("kept", "old")]
        manifest["spec"]["workerGroupSpecs"] = groups
        manifest["spec"]["headGroupSpec"]["rayStartParams"]["port"] = str(free_port())
        cluster = self._create(api.RAY_CLUSTERS, manifest)
        kept, old = (self._create_worker(cluster, group["groupName"]) for group in groups)
        head, asked_at = self._start(cluster), time.monotonic()
        consent = {Annotation.DRAIN: "old", Annotation.DRAIN_TIMEOUT: f"{_DRAIN_TIMEOUT}s"}
        edit = {"metadata": {"annotations": consent}, "spec": {"workerGroupSpecs": groups[:1]}}
        self._patch(api.RAY_CLUSTERS, cluster, edit)
        self._await(lambda: self._is_going(old), 4, f"the drain of {name_of(old)}")
        if time.monotonic() - asked_at < _DRAIN_TIMEOUT or self._is_going(kept):
            self.world.broken.append(f"a busy pod of {self.name} was deleted without consent")
        self._delete(api.RAY_CLUSTERS.path(self.namespace, self.name))
        self._see_off(cluster, head)

    def _create_worker(self, cluster, group):
        return operator.create_worker(self.kube, cluster, group)

    def _is_going(self, pod):
        found = self._get(api.PODS, pod)
        return not found or is_deleting(found)


class Operated(Life):
    """run by the operator"""

    def __init__(self, world, rng, number, _namespace, name):
        super().__init__(world, rng, number, OPERATED, name)
        if self.ending == "namespace":
            self.ending, self.namespace = "Background", OPERATED

    def live(self):
        self.world.counts[Operated.__doc__] += 1
        super().live()

    def _choose(self, manifest):
        # The operator would replace a head that the other lives stop by hand.
        self._as_a_cluster(manifest, may_edit=False)

    def _create_head(self, cluster):
        """Only this one is held. After an outage the operator may make another, too late."""
        head = self._create_worker(cluster, "headgroup")
        return self._patch(api.PODS, head, {"metadata": {"finalizers": [HOLD]}})

    def _create_worker(self, cluster, group):
        labels = f"{names.RAY_CLUSTER_LABEL}={name_of(cluster)},{names.RAY_GROUP_LABEL}={group}"

        nudge_at = time.monotonic() + 5

        def find():
            nonlocal nudge_at
            # An operator that still saw a namesake's orphaned head looks again in five minutes.
            if time.monotonic() > nudge_at:
                nudge_at += 5
                nudge = {"metadata": {"annotations": {"example.com/nudge": str(nudge_at)}}}
                self._patch(api.RAY_CLUSTERS, cluster, nudge)
            pods = self.kube.cached(api.PODS, self.namespace, labels=labels)
            return next((pod for pod in pods if is_owned_by(pod, uid_of(cluster))), None)

        return self._await(find, 6, f"the operator's pod for {name_of(cluster)}")


class OperatedDrain(Operated, Drain):
    """Its pods are the operator's."""

    def live(self):
        self.world.counts[Operated.__doc__] += 1
        Drain.live(self)


class LeftToKubeRay(Operated):
    """left to KubeRay's Job"""

    timeout = 100

    def live(self):
        """raywarden's password is refused, and KubeRay's simulated Job needs none."""
        world, own = self.world, f"kuberays-{self.world.run}-{self.number}"
        self.ending = "Background"
        world.counts[self.__doc__] += 1
        manifest = self._manifest(own)
        manifest["spec"]["gcsFaultToleranceOptions"]["redisPassword"] = {"value": "wrong"}
        cluster = self._create(api.RAY_CLUSTERS, manifest)
        head = self._start(cluster)
        self._await(
            lambda: names.KUBERAY_FINALIZER in finalizers_of(self._get(api.RAY_CLUSTERS, cluster)),
            6,
            "KubeRay",
        )
        self._delete(api.RAY_CLUSTERS.path(self.namespace, self.name))
        self._see_off(cluster, head)
        world.kuberays.add(own)


# By the last digit of a life's number.
FEATURES = {6: FreshStart, 8: Drain}
