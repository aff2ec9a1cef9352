"""Knative with its default settings, while its parts die and the cluster changes under it."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from raywarden.cleanup.model.claim import Claim
from raywarden.platform.eventing.bus import new_event
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import deleted_at, is_held, name_of
from raywarden.platform.names import REVISIT_TYPE, Annotation
from raywarden.platform.times import parse_time
from raywarden.sandbox.processes import wait_for
from tests.knative.installs import HOME, PATIENCE, ready_pod, schedule_sweeps
from tests.support.tenant import let_it_act, metric, post

SANDBOX = "defaults"
ADAPTER = "apiserversource-raywarden"
SWEEP_PERIOD = 15


@pytest.mark.parametrize(
    "victim",
    [
        "imc-dispatcher",
        pytest.param("mt-broker-ingress", marks=pytest.mark.thorough),
        pytest.param(ADAPTER, marks=pytest.mark.thorough),
    ],
)
def test_a_part_that_is_killed_during_100_deletions_leaves_nothing(live, tenant, victim):
    with ThreadPoolExecutor(4) as pool:
        clusters = list(pool.map(lambda n: tenant.start(f"ray-{n}", wait=False), range(100)))

    def still_to_claim():
        claims = map(Claim.read, live.kube.scan(api.CLAIMS, HOME))
        known = sum(bool(each.spec.head_pods) for each in claims)
        held = sum(map(is_held, tenant.all(api.RAY_CLUSTERS, metadata_only=True)))
        return 2 * len(clusters) - known - held

    count_down(still_to_claim, "the claims")
    pod = ready_pod(live, victim)
    for number, cluster in enumerate(clusters):
        tenant.delete(cluster.name)
        if number == 30:
            live.node.crash(pod)

    count_down(lambda: len(tenant.all(api.RAY_CLUSTERS, metadata_only=True)), "every release")
    count_down(lambda: len(list(live.kube.scan(api.CLAIMS, HOME))), "every claim to end")
    assert [each.name for each in clusters if each.keys_left] == []
    # A change of namespaces may have replaced the adapter's pod since.
    after = ready_pod(live, victim)
    assert restarts(after) > restarts(pod) or name_of(after) != name_of(pod)


def count_down(left, what):
    """A busy machine may take long for all of them, but not for the next."""
    while before := left():
        wait_for(lambda before=before: time.sleep(1) or left() < before, what, PATIENCE)


def restarts(pod):
    return pod["status"]["containerStatuses"][0]["restartCount"]


@contextmanager
def namespaces_appearing(box):
    stopped, made = threading.Event(), []

    def create():
        for number in itertools.count():
            made.append(box.kube.create(api.NAMESPACES, {"metadata": {"name": f"new-{number}"}}))
            if stopped.wait(2):
                return

    with ThreadPoolExecutor(1) as pool:
        creating = pool.submit(create)
        try:
            yield made
        finally:
            stopped.set()
        creating.result()


def access_reviews(box):
    exposition = box.kube.send("GET", "/metrics").data.decode()
    wanted = "\n".join(
        line for line in exposition.splitlines() if line.startswith("apiserver_request_total")
    )
    return sum(
        sample.value
        for family in text_string_to_metric_families(wanted)
        for sample in family.samples
        if sample.labels["resource"] == "subjectaccessreviews"
    )


@pytest.mark.thorough
def test_new_namespaces_cost_no_review_and_delay_no_deletion_past_its_deadline(live, tenant):
    """At the shipped pace of sweeps, since they are what covers the adapter's restarts."""
    deadline = 3 * SWEEP_PERIOD
    ordinary = [
        tenant.start(f"ray-{n}", annotations={Annotation.TIMEOUT: str(deadline)}) for n in range(8)
    ]
    stuck = tenant.start("stuck", hold_head=True, annotations={Annotation.TIMEOUT: "5"})
    quick = schedule_sweeps(live, f"*/{SWEEP_PERIOD} * * * * *")
    reviews, first_adapter = access_reviews(live), name_of(ready_pod(live, ADAPTER))
    assert reviews > 0
    with namespaces_appearing(live) as made:
        stuck_since = deleted_at(tenant.delete("stuck"))
        for cluster in ordinary:
            seen = len(made)
            wait_for(lambda seen=seen: len(made) > seen, "another namespace")
            since = deleted_at(tenant.delete(cluster.name))
            tenant.wait_until_gone(cluster, deadline)
            assert (time.time() - since < deadline, cluster.keys_left) == (True, set())
        tenant.wait_until_gone(stuck, PATIENCE)
    warned_at = tenant.event("stuck", "RedisCleanupDeadlineExceeded")["firstTimestamp"]
    # One sweep, and as long again for a busy machine.
    assert parse_time(warned_at) - stuck_since <= 5 + 2 * SWEEP_PERIOD
    assert name_of(ready_pod(live, ADAPTER)) != first_adapter
    assert access_reviews(live) == reviews
    schedule_sweeps(live, quick)


def test_dead_letters_reach_the_sweep_at_their_own_path(live):
    broker, sweep = (
        live.kube.get(knative.BROKERS, HOME, "raywarden"),
        live.knative.functions["sweep"],
    )
    assert (
        broker["status"]["deadLetterSinkUri"]
        == f"http://sweep.{HOME}.svc.cluster.local/dead-letters"
    )
    about = {"function": "worker_group_guard", "kind": "RayCluster", "name": "malformed"}
    assert post(live.broker_url, new_event(REVISIT_TYPE, "/test", {}, **about)).status == 202
    wait_for(lambda: '"name": "malformed"' in sweep.log.read_text(), "the dead letter", PATIENCE)


@contextmanager
def filters_ignored(box):
    triggers = list(box.kube.scan(knative.TRIGGERS, HOME))

    def set_filters(choose):
        for each in triggers:
            path = knative.TRIGGERS.path(HOME, name_of(each))
            box.kube.request("PATCH", path, {"spec": {"filters": choose(each["spec"]["filters"])}})

    set_filters(lambda _: None)
    try:
        yield
    finally:
        set_filters(lambda own: own)


def test_nothing_loops_when_every_function_gets_every_event(live, tenant):
    def received(function):
        url = live.knative.functions[function].urls[0]
        return metric(url, "raywarden_request_duration_seconds_count")

    def is_quiet():
        """From one sweep to the next but one: two pings, and a few probes with their answers."""
        before = received("serve_config")
        let_it_act(live)
        return 0 < received("serve_config") - before <= 12

    with filters_ignored(live):
        wait_for(is_quiet, "pings to reach a function that they are not for", PATIENCE)
        cluster = tenant.start()
        stuck = tenant.start("stuck", hold_head=True, annotations={Annotation.TIMEOUT: "1"})
        for each in (cluster, stuck):
            tenant.delete(each.name)
            tenant.wait_until_gone(each, PATIENCE)
        tenant.wait_until_clean(cluster)
        wait_for(is_quiet, "the events to die down", PATIENCE)
