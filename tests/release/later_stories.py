"""What the releases after the first store besides: evidence, leases, views, holds and drains."""

import time

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import annotations_of, label_of, name_of, uid_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from raywarden.worker_groups.progress import read_progress
from tests.integration.test_fresh_start import refusal
from tests.support.leaving import guarded
from tests.support.tenant import Tenant, head_pod

FRESH = {Annotation.NEXT_START: "fresh"}
MARKS = (names.STORAGES_ANNOTATION, names.HOLD_ANNOTATION)


class LaterStories:
    def __init__(self, box, servers):
        self.tenant, self.drained = Tenant(box), guarded(Tenant(box))
        self.drained.apply(annotations={Annotation.DRAIN: "old"})
        self._begin_obstacles(servers)
        self._begin_holds()
        tenant, self.slow = self.tenant, servers.redis()
        for_a_month = {Annotation.CLEANUP: "retain", Annotation.RETAIN_FOR: "30D"}
        self.timed = tenant.start("timed", annotations=for_a_month)
        self.leased = tenant.start("leased", redis=self.slow)
        placed = tenant.manifest("placed", annotations={Annotation.ROUTE: "job"})
        head_pod(placed)["nodeSelector"] = {"pool": "ray"}
        self.placed = tenant.launch(placed)
        tenant.delete("timed")
        tenant.delete("leased", "Orphan")
        tenant.claim_in(self.timed, "Retained")
        tenant.claim_in(self.leased, "Owed")
        tenant.condition(self.placed, "True", "KeysFound")
        wait_for(lambda: read_progress(self.drained.latest()), "the drain")
        wait_for(lambda: self._obstacles() == self.obstacles, "the obstacles")
        wait_for(self._is_held, "the hold")

    def _begin_obstacles(self, servers):
        tenant, emptied, service = self.tenant, servers.redis(), self.tenant.service()
        self.taken = tenant.start("taken", storage="taken")
        for cluster in (
            tenant.start("missed", redis=emptied),
            tenant.start("unserved", redis=servers.behind(service), address="redis"),
        ):
            tenant.condition(cluster, "True", "KeysFound")
        operator.write_state(self.taken.redis, "taken", "elsewhere-head-x", "10.1.2.3")
        emptied.client.flushall()
        emptied.stop()
        emptied.start()
        tenant.kube.delete(api.SERVICES, service)
        self.obstacles = {"taken": "TakenOver", "missed": "KeysNotFound", "unserved": "ServiceGone"}
        for name in self.obstacles:
            tenant.delete(name)

    def _begin_holds(self):
        tenant = self.tenant
        owner = tenant.owner(name="marked", storage="marked", annotations=FRESH)
        self.marked = tenant.launch(operator.create_cluster_for(tenant.kube, owner))
        self.holding = tenant.start("holding", storage="fresh", annotations=FRESH, hold_head=True)
        tenant.delete("holding")
        tenant.claim_in(self.holding, "Cleaning")
        self.held = tenant.kube.create(api.RAY_CLUSTERS, tenant.manifest("held", storage="fresh"))

    def _obstacles(self):
        return {
            name: claim.status.obstacle
            for name in self.obstacles
            for claim in self.tenant.claims(name)
        }

    def _is_held(self):
        waits = names.WAITS_ANNOTATION in annotations_of(self.tenant.get(api.RAY_CLUSTERS, "held"))
        return waits and refusal(self.tenant, self.held)

    def _marks(self):
        holders = ((api.RAY_SERVICES, "marked"), (api.RAY_CLUSTERS, self.marked.name))
        return [
            (label_of(each, names.PINNED_LABEL), *map(annotations_of(each).get, MARKS))
            for each in (self.tenant.get(*holder) for holder in holders)
        ]

    def interrupt_an_attempt(self):
        """It has taken its lease, and waits for Redis to take the first UNLINK."""
        self.slow.client.client_pause(600_000, all=False)
        self.tenant.end_head(self.leased)
        wait_for(lambda: self.slow.client.info()["blocked_clients"], "the late purge")
        self.tenant.box.knative.functions["finalizer_cleanup"].pause()
        (claim,) = self.tenant.claims("leased")
        assert (claim.status.attempts > 0, claim.is_due(time.time()), claim.status.job) == (
            True,
            False,
            None,
        )

    def while_nothing_runs(self):
        self.slow.client.client_kill_filter(_type="normal", skipme=True)
        self.slow.client.client_unpause()
        assert self.leased.is_intact
        (claim,) = self.tenant.claims("placed")
        assert (
            bool(claim.spec.server.ids),
            [bool(head.ip) for head in claim.spec.known_heads],
        ) == (
            True,
            [True],
        )
        assert self._marks() == [("true", "marked", "300")] * 2
        (kept,) = self.tenant.claims("timed")
        self.view = self.tenant.get(api.VIEWS, kept.name)
        assert (kept.is_guarded, self.view["status"]["phase"]) == (True, "Retained")
        # From now on only the stored baseline can tell that this group is being drained.
        self.drained.apply(annotations={Annotation.DRAIN: ""})

    def await_the_attempt(self):
        self.tenant.wait_until_clean(self.leased)

    def finish(self):
        tenant = self.tenant
        assert (self._obstacles(), bool(self._is_held())) == (self.obstacles, True)
        # While the service lives, its next cluster is meant to have the state, and is not held.
        assert self._marks() == [("true", "marked", "300"), ("true", "marked", None)]
        assert all(each.is_intact for each in (self.taken, self.timed, self.holding))
        assert read_progress(self.drained.latest())
        self.drained.apply(annotations={Annotation.DRAIN_TIMEOUT: "1s"})

        assert uid_of(tenant.get(api.VIEWS, name_of(self.view))) == uid_of(self.view)
        request = {"metadata": {"labels": {names.REQUEST_LABEL: "purge-retained"}}}
        tenant.patch(api.VIEWS, name_of(self.view), request)
        tenant.end_head(self.holding)
        tenant.delete("placed")
        tenant.delete("marked", resource=api.RAY_SERVICES)
        for name in self.obstacles:
            tenant.kube.delete(api.CLAIMS, tenant.claims(name)[0].stored)
        for cluster in (self.timed, self.holding, self.placed, self.marked):
            tenant.wait_until_clean(cluster)
        wait_for(lambda: not refusal(tenant, self.held), "the hold to end")
        tenant.delete("held")
        wait_for(lambda: not (self._obstacles() or tenant.all(api.VIEWS)), "the views to go")
        assert self.taken.is_intact
        self.drained.await_deletion()
        self.drained.tenant.event("ray", "WorkerGroupDrained")
