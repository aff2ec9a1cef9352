"""Things change while a slow API server is asked who else needs the state."""

import itertools
import time

import pytest
from click.testing import CliRunner

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.cli.keys import orphans
from raywarden.platform.kube import api
from raywarden.platform.names import Annotation
from raywarden.sandbox.standins import operator
from tests.support.in_process import context_for, revisit
from tests.support.tenant import RESUME


def clean_up_slowly(tenant, question, meanwhile):
    """Each question asks about the clusters and then about the claims, which is held up here."""
    context = context_for(tenant.box, "finalizer-cleanup")
    cleanup, questions = FinalizerCleanup(context), itertools.count(1)
    cluster = tenant.start(storage=tenant.namespace, wait=False, annotations=RESUME)
    cleanup(revisit(tenant))
    tenant.end_head(cluster)
    tenant.delete("ray")

    has_asked = []

    def around(_method, path, send):
        if path == api.RAY_CLUSTERS.path():
            has_asked.append(True)
        elif has_asked and "/redisclaims" in path and (number := next(questions)) <= question:
            has_asked.clear()
            if number == question:
                meanwhile()
            time.sleep(1.1)
        return send()

    context.kube.around = around
    cleanup(revisit(tenant))
    return cluster


@pytest.mark.parametrize(
    ("question", "has_registered", "cause"),
    [
        (1, False, "is in use by RayCluster"),
        (1, True, "has taken the state over"),
        (2, False, "still writing to the keys"),
    ],
)
def test_a_newcomer_keeps_its_keys(manual, question, has_registered, cause):
    def arrive():
        newcomer = manual.start(
            "newcomer", storage=manual.namespace, wait=False, has_state=has_registered
        )
        newcomer.redis.hset(f"RAY{manual.namespace}@KV", "first", "write")

    cluster = clean_up_slowly(manual, question, arrive)
    assert cluster.is_intact
    assert cause in manual.claims("ray")[0].status.last_error


@pytest.mark.parametrize("question", [1, 2])
def test_retain_is_honoured(manual, question):
    cluster = clean_up_slowly(
        manual, question, lambda: manual.annotate("ray", Annotation.CLEANUP, "retain")
    )
    assert (cluster.is_intact, manual.claims("ray")[0].status.phase) == (True, "Retained")


def test_slowness_alone_does_not_stop_the_purge(manual):
    cluster = clean_up_slowly(manual, 2, lambda: None)
    assert (manual.exists(cluster), cluster.keys_left) == (False, set())


def test_orphans_spares_a_head_that_starts_during_its_last_question(manual, servers, monkeypatch):
    redis, questions, ask = servers.redis(), itertools.count(1), orphans._in_use
    keys = operator.write_state(redis.client, "taken-over")
    operator.write_state(redis.client, "leaked")
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest("never-starts", storage="a@b"))

    def ask_slowly(*arguments, **options):
        used = ask(*arguments, **options)
        if next(questions) == 3:
            operator.write_state(redis.client, "taken-over")
        return used

    monkeypatch.setattr(orphans, "_in_use", ask_slowly)
    options = ["--address", redis.address, "--kubeconfig", str(manual.box.plane.kubeconfig)]
    done = CliRunner().invoke(orphans.orphans, [*options, "--delete", "-y", "--watch-seconds=1"])
    assert done.exit_code == 0, done.output
    assert set(redis.client.scan_iter()) == keys
