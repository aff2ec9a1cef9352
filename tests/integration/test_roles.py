"""Each account that cleans up, alone under its own role, on every step that it can take."""

from contextlib import closing, suppress

import pytest
from msgspec.structs import replace

from raywarden.cleanup.apply.step import apply
from raywarden.cleanup.decide.step import abandon_step, deadline_step, next_step
from raywarden.cleanup.handler import CleanupDeadline
from raywarden.cleanup.model import steps
from raywarden.cleanup.model.claim_parts import Job
from raywarden.cleanup.observe.credentials import open_session
from raywarden.cleanup.observe.step import observe, read
from raywarden.cleanup.routes.direct import DIRECT_FAILURES
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import annotations_of, reference
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import claimed, context_for, deliverer, revisit, see_off
from tests.support.tenant import HOLD, from_secret
from tests.unit.test_decide import NOW, TABLE

DECISIONS = {
    "finalizer-cleanup": next_step,
    "cleanup-deadline": deadline_step,
    "uninstaller": abandon_step,
}


def every_step(decide):
    """One of each kind that the decision table leads to, with those that end something last."""
    found = (decide(known, NOW) for known, _ in TABLE.values())
    kinds = {type(step): step for step in found if not isinstance(step, steps.Wait)}
    return sorted(kinds.values(), key=lambda s: (type(s) is steps.End, type(s) is steps.Release))


def made_real(step, snapshot, peer):
    claim = snapshot.claims[0].having(job=Job("some-job", "uid"), jobs_started=1)
    real = {
        "claim": claim.having(job=None) if isinstance(step, steps.StartJob) else claim,
        "obj": snapshot.cluster,
        "about": reference(snapshot.cluster),
        "wake": (peer,),
    }
    return replace(step, **{key: real[key] for key in real.keys() & set(step.__struct_fields__)})


@pytest.mark.parametrize("account", DECISIONS)
@pytest.mark.slow
def test_no_step_is_forbidden(manual, servers, account):
    manual.secret("redis", password="secret")
    redis, deliver = servers.behind(manual.service(), password="secret"), deliverer(manual)
    manifest = operator.cluster_for(
        manual.owner(address="redis", redisPassword=from_secret("redis"))
    )
    manifest["metadata"] |= {"name": "ray", "finalizers": [names.KUBERAY_FINALIZER, HOLD]}
    manual.launch(manifest, redis, wait=False, hold_head=True)
    claimed(manual, deliver, "peer")
    deliver()
    manual.delete("ray")

    context, forbidden = context_for(manual.box, account), []

    def note_refusals(method, path, send):
        try:
            return send()
        except api.KubeError as error:
            if error.status == 403:
                forbidden.append(f"{step!r:.20} {method} {path}")
            raise

    context.kube.around = note_refusals
    taken = every_step(DECISIONS[account])
    for step in taken:
        snapshot = observe(context, manual.namespace, "ray")
        snapshot = snapshot.with_claim(snapshot.claims[0].having(settled=True, jobs_started=1))
        real = made_real(step, snapshot, manual.claims("peer")[0])
        if account == "uninstaller" and isinstance(real, steps.Update):
            real = replace(real, wake=())
        with closing(open_session(context)) as session, suppress(api.Stale, *DIRECT_FAILURES):
            _ = read(context, session, snapshot, real) or apply(context, session, snapshot, real)
    assert (len(taken) >= 3, forbidden) == (True, [])


def test_the_deadline_settles_a_jobs_result_and_wakes_an_owed_namesake(manual):
    deliver, storage = deliverer(manual), manual.namespace
    first = claimed(manual, deliver, "first", storage=storage)
    annotations = {Annotation.ROUTE: "job", Annotation.NEXT_START: "resume"}
    last = claimed(manual, deliver, storage=storage, annotations=annotations, hold_head=True)
    manual.delete("ray")
    deliver()
    see_off(manual, deliver, first)
    assert manual.claims("first")[0].status.phase == "Owed"
    manual.end_head(last)

    def has_go_ahead():
        deliver()
        return any(names.GO_AHEAD in annotations_of(pod) for pod in manual.all(api.PODS))

    wait_for(has_go_ahead, "the Job's go-ahead")
    manual.annotate("ray", Annotation.TIMEOUT, "1")
    wait_for(lambda: manual.all(api.JOBS)[0]["status"].get("succeeded"), "the Job")
    CleanupDeadline(context_for(manual.box, "cleanup-deadline"))(revisit(manual))
    assert (manual.exists(last), last.keys_left) == (False, set())
