"""The orders of reads and writes that safety rests on. Others act between any two requests."""

import itertools
from contextlib import closing

import pytest

from raywarden.cleanup.handler import CleanupDeadline, FinalizerCleanup
from raywarden.cleanup.model import steps
from raywarden.cleanup.observe.credentials import open_session
from raywarden.cleanup.observe.step import observe, read
from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from tests.support.in_process import context_for, revisit


def deliver(tenant, name, around=None):
    context = context_for(tenant.box, "finalizer-cleanup")
    context.kube.around = around or context.kube.around
    FinalizerCleanup(context)(revisit(tenant, name))


def deliver_interrupted(tenant, name, position, meanwhile):
    """Says whether there were enough requests for `meanwhile` to come before one."""
    numbers = itertools.count()

    def around(_method, _path, send):
        if next(numbers) == position:
            meanwhile()
        return send()

    deliver(tenant, name, around)
    return next(numbers) > position


def claimed(tenant, name, **settings):
    cluster = tenant.start(name, wait=False, **settings)
    deliver(tenant, name)
    tenant.end_head(cluster)
    return cluster


def test_claims_are_read_before_their_cluster(manual):
    """Or the claim of a cluster that is created in between would seem to have lost its cluster."""
    for position in itertools.count():
        name, made = f"ray-{position}", []
        if not deliver_interrupted(
            manual, name, position, lambda n=name, m=made: m.append(claimed(manual, n))
        ):
            break
        assert (made[0].is_intact, [each.status.phase for each in manual.claims(name)]) == (
            True,
            ["Active"],
        )
    assert position >= 2


@pytest.mark.slow
def test_clusters_are_listed_before_the_claims_of_sharers(manual):
    """Or a sharer that is claimed, retained and gone in between would be in neither list."""
    for position in itertools.count():
        leaving = claimed(manual, f"leaving-{position}")
        sharer = f"sharer-{position}"
        retaining = {Annotation.CLEANUP: "retain"}
        manifest = manual.manifest(sharer, storage=leaving.storage, annotations=retaining)
        manual.kube.create(api.RAY_CLUSTERS, manifest)
        manual.delete(leaving.name)

        def claim_and_retain(name=sharer):
            deliver(manual, name)
            manual.delete(name)
            deliver(manual, name)

        was_interrupted = deliver_interrupted(manual, leaving.name, position, claim_and_retain)
        assert leaving.is_intact
        if not was_interrupted:
            break
    assert position >= 6


@pytest.fixture
def by_job(manual, servers):
    """A deleted cluster whose Job will keep trying."""
    redis = servers.unlisted()
    cluster = claimed(manual, "ray", redis=redis)
    redis.stop()
    manual.delete("ray")
    return cluster


def test_a_claim_names_its_job_before_the_job_exists(manual, by_job):
    """Or a crash in between would leave a purge that nobody can cancel."""
    named = []

    def around(method, path, send):
        if method == "POST" and path.endswith("/jobs"):
            named.append(manual.claims()[0].stored["status"]["job"]["name"])
        return send()

    deliver(manual, by_job.name, around)
    assert named == [job["metadata"]["name"] for job in manual.all(api.JOBS)] != []


def test_a_job_is_marked_cancelled_before_it_is_deleted(manual, by_job):
    """Or cleanup_deadline would report its deletion as the cleanup's failure."""
    deliver(manual, by_job.name)
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest("successor", storage=by_job.storage))
    deadline, marks = CleanupDeadline(context_for(manual.box, "cleanup-deadline")), []

    def around(method, path, send):
        answer = send()
        if method == "DELETE" and "/jobs/" in path:
            marks.append(manual.claims()[0].stored["status"]["job"].get("cancelled"))
            wait_for(lambda: not manual.all(api.PODS), "the Job's pod to go")
            deadline(revisit(manual))
        return answer

    deliver(manual, by_job.name, around)
    assert (marks, manual.events("ray", "RedisCleanupFailed")) == ([True], [])


def test_observing_only_reads(manual):
    cluster = manual.start(wait=False, storage=manual.namespace)
    context = context_for(manual.box, "finalizer-cleanup")
    snapshot = observe(context, manual.namespace, "ray")
    (claim,) = snapshot.claims
    reads = [
        each for each in vars(steps).values() if getattr(each, "__name__", "").startswith("Need")
    ]
    with closing(open_session(context)) as session:
        for kind in reads:
            step = kind(claim) if issubclass(kind, steps.ClaimStep) else kind()
            snapshot = read(context, session, snapshot, step)
    assert (len(reads), snapshot.facts(claim).keys) == (14, len(cluster.keys))
    assert {method for method, _ in context.kube.requests} == {"GET"}
