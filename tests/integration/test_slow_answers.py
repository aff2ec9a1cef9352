"""Things change while a slow API server is asked who else needs the state."""

import itertools
import time

import pytest

from raywarden.handlers.finalizer_cleanup import FinalizerCleanup
from raywarden.rules.names import Annotation
from tests.support.in_process import context_for, revisit


def clean_up_slowly(tenant, question, meanwhile):
    """Each question lists the clusters and then writes the lease, which is held up here."""
    context = context_for(tenant.box, "finalizer-cleanup")
    cleanup, leases = FinalizerCleanup(context), itertools.count(1)
    cluster = tenant.start(storage=tenant.namespace, wait=False)
    cleanup(revisit(tenant))
    tenant.end_head(cluster)
    tenant.delete("ray")

    def around(method, _path, send):
        if method == "PUT" and (number := next(leases)) <= question:
            if number == question:
                meanwhile()
            time.sleep(1.1)
        return send()

    context.kube.around = around
    cleanup(revisit(tenant))
    return cluster


@pytest.mark.parametrize(
    ("question", "cause"), [(1, "is in use by RayCluster"), (2, "still writing to the keys")]
)
def test_a_newcomer_keeps_its_keys(manual, question, cause):
    def arrive():
        manual.start("newcomer", storage=manual.namespace, wait=False)

    cluster = clean_up_slowly(manual, question, arrive)
    assert cluster.is_intact
    assert cause in manual.claims("ray")[0].last_error


@pytest.mark.parametrize("question", [1, 2])
def test_retain_is_honoured(manual, question):
    cluster = clean_up_slowly(
        manual, question, lambda: manual.annotate("ray", Annotation.CLEANUP, "retain")
    )
    assert (cluster.is_intact, manual.claims("ray")[0].phase) == (True, "Retained")


def test_slowness_alone_does_not_stop_the_purge(manual):
    cluster = clean_up_slowly(manual, 2, lambda: None)
    assert (manual.exists(cluster), cluster.keys_left) == (False, set())
