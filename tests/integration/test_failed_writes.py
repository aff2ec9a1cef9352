"""Every write of a cluster's life fails in turn, before and after it takes effect."""

import itertools
from collections import Counter
from contextlib import suppress

import pytest

from raywarden.cleanup.handler import CleanupDeadline, FinalizerCleanup
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from tests.support.in_process import claimed, context_for, deliverer, revisit
from tests.support.tenant import from_secret

pytestmark = pytest.mark.slow

STORIES = {
    "direct": ({}, {"RedisCleanupSucceeded": 1}),
    "job": ({Annotation.ROUTE: "job"}, {"RedisCleanupSucceeded": 1}),
    "retain": ({Annotation.CLEANUP: "retain"}, {"RedisCleanupSkipped": 1}),
    "deadline": (
        {Annotation.TIMEOUT: "1"},
        {"RedisCleanupDeadlineExceeded": 1, "RedisCleanupSucceeded": 1},
    ),
}


class Saboteur:
    def __init__(self, failing, is_made):
        self.left, self._is_made = failing, is_made

    def __call__(self, method, path, send):
        if method != "GET":
            self.left -= 1
            if self.left == -1:
                if self._is_made:
                    with suppress(api.KubeError):
                        send()
                raise api.KubeError(500, f"sabotaged {method} {path}")
        return send()


@pytest.mark.parametrize("is_made", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("story", STORIES)
def test_it_converges(manual, story, is_made):
    manual.secret("redis", password="unneeded")
    for failing in itertools.count():
        saboteur = Saboteur(failing, is_made)
        live_once(manual, f"ray-{failing}", story, saboteur)
        if saboteur.left >= 0:
            break
    assert failing >= 7


@pytest.mark.parametrize("has_moved", [False, True], ids=["rotated", "for another Redis"])
def test_a_purge_with_a_changed_secret_is_not_forgotten_after_the_release(
    manual, servers, has_moved
):
    redis, deliver = servers.redis(password="old"), deliverer(manual)
    manual.secret("redis", password="old")
    cluster = claimed(manual, deliver, redis=redis, redisPassword=from_secret("redis"))
    manual.delete("ray")
    manual.end_head(cluster)
    manual.patch(api.SECRETS, "redis", {"stringData": {"password": "new"}})
    if not has_moved:
        redis.client.config_set("requirepass", "new")
        redis.client.connection_pool.connection_kwargs["password"] = "new"

    def killed_after_the_release(method, _path, send):
        if method != "GET" and not manual.exists(cluster):
            raise api.KubeError(0, "killed")
        return send()

    def is_released():
        with suppress(api.KubeError):
            deliver()
        return not manual.exists(cluster)

    deliver.kube.around = killed_after_the_release
    wait_for(is_released, "the release")
    assert (cluster.keys_left, len(manual.claims())) == (set(), 1)
    deliverer(manual)()
    assert manual.claims() == []
    assert [event["reason"] for event in manual.events("ray")] == ["RedisCleanupSucceeded"]


def live_once(tenant, name, story, saboteur):
    annotations, expected = STORIES[story]
    contexts = [context_for(tenant.box, each) for each in ("finalizer-cleanup", "cleanup-deadline")]
    for context in contexts:
        context.kube.around = saboteur

    def deliver_until(condition, what):
        def deliver():
            for handler, context in zip((FinalizerCleanup, CleanupDeadline), contexts, strict=True):
                with suppress(api.KubeError):
                    handler(context)(revisit(tenant, name))
            return condition()

        wait_for(deliver, f"{what} ({name})", 30)

    def is_protected():
        held = names.FINALIZER in finalizers_of(tenant.get(api.RAY_CLUSTERS, name))
        return held and tenant.claims(name)[0].status.next_attempt

    cluster = tenant.start(
        name,
        annotations=annotations,
        redisPassword=from_secret("redis"),
        hold_head=story == "deadline",
        wait=False,
    )
    deliver_until(is_protected, "the adoption")
    assert tenant.kube.get(api.SECRETS, names.SYSTEM_NAMESPACE, tenant.claims(name)[0].name)
    tenant.delete(name)
    deliver_until(lambda: not tenant.exists(cluster), "the release")
    if story == "retain":
        assert (cluster.is_intact, tenant.claims(name)[0].status.phase) == (True, "Retained")
    else:
        if story == "deadline":
            assert cluster.is_intact
            tenant.end_head(cluster)
        deliver_until(lambda: not tenant.claims(name), "the claim to end")
        assert cluster.keys_left == set()

    on_claims = tenant.kube.scan(api.EVENTS, names.SYSTEM_NAMESPACE)
    events = tenant.events(name) + [each for each in on_claims if cluster.uid in each["message"]]
    assert Counter(event["reason"] for event in events) == expected
    jobs = [job for job in tenant.all(api.JOBS) if name in job["metadata"]["annotations"].values()]
    assert len(jobs) == (story == "job")
