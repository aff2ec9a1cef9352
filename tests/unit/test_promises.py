"""Promises 1 and 3, over generated snapshots. What a snapshot forbids is known from its making."""

import random

import pytest

from raywarden.cleanup.decide import checks
from raywarden.cleanup.decide.step import deadline_step, next_step
from raywarden.cleanup.model import steps
from raywarden.cleanup.model.claim_parts import Job, Phase
from raywarden.cleanup.model.jobs import JobReport, Progress
from raywarden.cleanup.model.sharers import Need, Server
from raywarden.cleanup.model.views import view_digest
from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.redis.errors import Busy, InUse, NotAllowed, Refused, Unreachable
from raywarden.platform.times import format_time
from raywarden.ray.kuberay_job import KubeRayJob, Stage
from raywarden.ray.ownership import NodeTable
from tests.support.snapshots import NOW, head, row, sharer, snapshot, stored, table


def generate(seed):
    """A snapshot, whether it forbids deleting keys, and whether it forbids that directly."""
    rng = random.Random(seed)

    def usually(usual, *others):
        return rng.choice(others) if rng.random() < 0.2 else usual

    life = rng.choice(["live", "deleted", "deleted", "overdue", "gone"])
    mode = usually("best-effort", "strict", "retain", "a typo")
    pods = usually((), (head(),), (head(is_deleting=False),), (head(is_deleting=False, owner=""),))
    phase = Phase.ACTIVE if life == "live" else rng.choice(list(Phase))
    claim = {
        "phase": phase,
        "failed": usually(False, True),
        "next_attempt": usually("", format_time(NOW + 9)),
        "job": usually(None, Job("job"), Job("job", "uid"), Job("job", "uid", cancelled=True)),
        "key_ttl": usually(0, 3600),
        "unswitched": usually(False, False, True),
        "attached": usually(True, False),
        "held_until": usually("", format_time(NOW + 60)),
    }
    if life == "gone":
        claim["deleted_at"] = usually(format_time(NOW - 10), "")
    has_lost_its_owner = life == "gone" and not claim["unswitched"] and usually(False, True)
    if has_lost_its_owner:
        claim |= {"kept_for_owner": True, "owner_gone": True, "attached": False}
    is_pinned = rng.random() < 0.5
    ours, earlier, later = row("ray-head-a", NOW - 9), row("x", NOW - 99), row("y", NOW - 3)
    not_ours = (table(ours, later), table(earlier), NodeTable((ours,), "is too long"))
    nodes = usually(table(ours), table(), table(earlier, ours), *not_ours)
    facts = {
        "nodes": nodes,
        "users": usually((), None),
        "sharers": usually(
            (),
            None,
            *(
                (sharer(need, server=server),)
                for need in Need
                for server in (Server.SAME, Server.UNKNOWN, Server.UNCONFIRMED)
            ),
        ),
        "is_confirmed": usually(True, False),
        "asked_at": usually(NOW, NOW - 2),
        "keys": usually(5, 0, None),
        "is_watched": (is_watched := usually(False, True)),
        "was_quiet": is_watched and rng.random() < 0.5,
        "failure": usually(None, InUse(), Refused(), Unreachable(), NotAllowed(), Busy()),
    }
    made = snapshot(
        {"deleted": 1, "overdue": 300}.get(life),
        is_gone=life == "gone",
        annotations={Annotation.CLEANUP: mode, Annotation.ROUTE: usually("auto", "job")},
        finalizers=usually((names.FINALIZER,), (names.KUBERAY_FINALIZER,)),
        claim=claim,
        facts=facts,
        pods=pods,
        storage="pinned" if is_pinned else "uid",
        kuberay=KubeRayJob(usually(rng.choice([Stage.NONE, Stage.HELD]), *Stage), {"spec": {}}),
        purge_pods=usually((), None, ({},)),
    )
    is_needed = (
        life == "live"
        or mode in ("retain", "a typo")
        or phase is Phase.RETAINED
        or has_lost_its_owner
        or bool(pods)
        or (facts["users"], facts["sharers"], facts["is_confirmed"]) != ((), (), True)
        or isinstance(facts["failure"], InUse)
    )
    is_unseen = (life, phase) == ("gone", Phase.ACTIVE)
    is_needed |= is_unseen and not (claim["attached"] or claim["deleted_at"] or claim["unswitched"])
    # Where there are no keys, none of these has anything to keep.
    is_needed |= facts["keys"] != 0 and bool(
        claim["held_until"] or is_unseen or claim["unswitched"]
    )
    is_needed |= bool(facts["keys"]) and nodes in not_ours
    is_doubtful = life in ("overdue", "gone") or phase is Phase.OWED or facts["asked_at"] != NOW
    is_doubtful = is_doubtful or nodes != table(ours)
    return made, is_needed, is_needed or (is_doubtful and facts["keys"] and not facts["was_quiet"])


LEAVE_NO_TRACE = (steps.Report, steps.Adopt, steps.DeletePods, steps.Release, steps.StopKubeRayJob)
DELETE_KEYS = (steps.Purge, steps.StartJob, steps.GoAhead, steps.LetKubeRayPurge)


def play(known, decide=next_step):
    """The steps that follow, as far as they need nothing from outside but a Job's progress."""
    for _ in range(50):
        yield (step := decide(known, NOW))
        if isinstance(step, steps.Update | steps.Store):
            known = known.with_claim(stored(step.claim))
            known = (
                known.learn(step.claim, is_finished=True)
                if isinstance(step, steps.Finish)
                else known
            )
        elif isinstance(step, steps.Publish):
            known = known.with_claim(
                step.claim.having(published=view_digest(step.claim, known.settings))
            )
        elif isinstance(step, steps.NeedJob):
            pod = None if step.claim.status.key_ttl else head()
            report = JobReport(Progress.RUNNING, "running", pod=pod, ends_at=NOW + 99)
            known = known.learn(step.claim, job=report)
        elif isinstance(step, steps.CancelJob):
            known = known.with_claim(stored(step.claim.having(job=None)))
        elif not isinstance(step, LEAVE_NO_TRACE):
            return
        known = known.after(step)
    raise AssertionError("the steps do not come to an end")


CASES = [generate(seed) for seed in range(5000)]


def deletions():
    """For each step that deletes keys, whether that was forbidden."""
    for known, forbids_any, forbids_direct in CASES:
        for step in play(known):
            if isinstance(step, DELETE_KEYS):
                yield type(step), forbids_direct if isinstance(step, steps.Purge) else forbids_any


def test_no_key_is_deleted_while_that_is_forbidden():
    assert set(deletions()) == {(kind, False) for kind in DELETE_KEYS}


@pytest.mark.parametrize("check", checks.CHECKS, ids=lambda check: check.__name__)
def test_without_any_one_check_keys_would_be(monkeypatch, check):
    monkeypatch.setattr(checks, "CHECKS", [each for each in checks.CHECKS if each is not check])
    assert any(is_forbidden for _, is_forbidden in deletions())


@pytest.mark.parametrize("decide", [next_step, deadline_step])
def test_a_passed_deadline_leads_to_the_release_unless_strict(decide):
    outcomes = set()
    for known, _, _ in CASES:
        if known.is_waiting and known.deadline <= NOW:
            (claim,) = known.claims
            is_strict = claim.spec.annotations[Annotation.CLEANUP] == "strict"
            taken = list(play(known, decide))
            is_released = any(isinstance(step, steps.Release) for step in taken)
            # A strict cluster whose claim is already owed or retained has nothing to wait for.
            assert is_released or (is_strict and claim.is_awaited)
            assert not (is_strict and is_released and claim.is_awaited and decide is deadline_step)
            outcomes.add((is_strict, is_released))
    assert outcomes == {(False, True), (True, True), (True, False)}
