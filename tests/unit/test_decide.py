"""The decision, as a table: what is known, and the step that follows."""

from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from raywarden.cleanup.decide.finalizers import owner_step
from raywarden.cleanup.decide.step import abandon_step, deadline_step, next_step, record_step
from raywarden.cleanup.model import steps
from raywarden.cleanup.model.claim_parts import Job, Obstacle, Phase, Ref
from raywarden.cleanup.model.evidence import Exit, Finding, Probe, Result
from raywarden.cleanup.model.jobs import JobReport, NoJob, ProbeJob, Progress
from raywarden.cleanup.model.sharers import Need, Server, Sharer
from raywarden.cleanup.model.snapshot import Manifest, RedisService
from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.redis.errors import Busy, InUse, NotAllowed, Refused, Unreachable
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Preflight, Settings
from raywarden.platform.times import DAY, WEEK, format_time
from raywarden.ray.kuberay_job import Stage
from tests.support.situations import (
    BOTH,
    BY_JOB,
    FAILED,
    FIRST,
    FOUND,
    HELD,
    JOB,
    LATER,
    NO_SERVICE,
    NONE_LEFT,
    OURS,
    OWN,
    PROBING,
    RETAIN,
    RETAINED,
    RUNNING,
    SECOND,
    SERVICE,
    SETTLED,
    STARTED,
    STRANGER,
    STRICT,
    TTL,
    TTL_ASKED,
    UNREAD,
    UNREADABLE,
    UNSEEN,
    WATCHED,
    after,
    changed,
    deleted_by_hand,
    looked,
    moved,
    needed,
    pinned,
    purged_with_a_password,
    restored,
    retained_for_a_week,
    theirs,
    unstored,
)
from tests.support.snapshots import ASKED, NOW, head, row, sharer, snapshot, stored, table
from tests.unit.whole_step import whole

WHOLE_STEPS = yaml.safe_load(Path(__file__).with_name("decisions.yaml").read_text())
UNREADABLE_SAID = next_step(snapshot(1, **UNREADABLE), NOW)
TABLE = {
    # A live cluster.
    "the sweep sees no claim": (snapshot(claim=False, manifest=None), steps.NeedManifest),
    "a new claim": (unstored(snapshot()), steps.Store),
    "credentials were read": (
        snapshot(manifest=Manifest(OWN.name, {"a": "b"}, True)),
        steps.CopyCredentials,
    ),
    "no finalizer": (snapshot(finalizers=()), steps.Adopt),
    "no label": (snapshot(is_labelled=False), steps.Adopt),
    "a misspelt mode": (snapshot(annotations={Annotation.CLEANUP: "x"}), steps.Report),
    "a namesake's head": (snapshot(pods=(head(owner="earlier"),)), steps.Report),
    "peers are unknown": (snapshot(), steps.NeedPeers),
    "due for its hourly read": (snapshot(facts={"peers": ()}), steps.Schedule),
    "at rest": (snapshot(claim=LATER, facts={"peers": ()}), steps.Wait),
    "at rest, in the sweep": (snapshot(claim=LATER, manifest=None), steps.Wait),
    "a TTL is asked for": (
        snapshot(annotations=TTL, facts={"peers": ()}),
        steps.NeedEvictionPolicy,
    ),
    "a TTL is recorded first": (snapshot(annotations=TTL, facts=TTL_ASKED), steps.Update),
    "a TTL is agreed": (
        snapshot(annotations=TTL, claim={"key_ttl": 86_400}, facts=TTL_ASKED | ASKED),
        steps.SetTTL,
    ),
    "a TTL is taken back": (snapshot(claim={"key_ttl": 3600}, facts={"peers": ()}), steps.ClearTTL),
    "a peer has not been told": (
        snapshot(facts={"peers": (sharer(Need.LIVE, server=Server.UNKNOWN).claim,)}, address="b:1"),
        steps.Wake,
    ),
    # Its preflight.
    "not yet tried": (snapshot(**PROBING, claim=LATER, facts={"peers": ()}), steps.NeedProbe),
    "tried": (
        snapshot(**PROBING, facts={"peers": (), "probe": Probe(Finding.REFUSED)}),
        steps.Probed,
    ),
    "only a Job can try": (
        snapshot(**PROBING, facts={"peers": (), "probe": Probe(Finding.NOT_CHECKED)}),
        steps.NeedProbeJob,
    ),
    "and none may": (
        snapshot(preflight=Preflight.DIRECT, annotations=BY_JOB, facts={"peers": ()}),
        steps.Probed,
    ),
    "none has": (
        snapshot(**PROBING, annotations=BY_JOB, facts={"peers": (), "probe_job": ProbeJob()}),
        steps.StartProbeJob,
    ),
    "one has, long ago": (
        snapshot(
            **PROBING,
            annotations=BY_JOB,
            facts={"peers": (), "probe_job": ProbeJob({}, JobReport(Progress.SUCCEEDED, ""))},
        ),
        steps.DeleteProbeJob,
    ),
    # Its deletion.
    "its head runs": (snapshot(1, pods=(head(is_deleting=False),)), steps.DeletePods),
    "just deleted": (snapshot(1, claim={"phase": Phase.ACTIVE}), steps.Update),
    "it has waited a while": (snapshot(6, claim=LATER), steps.Announce),
    "its tenant's view is out of date": (
        snapshot(6, claim=LATER | {"is_wait_reported": True, "published": "old"}),
        steps.Publish,
    ),
    "its Redis was uninstalled too": (
        snapshot(1, address="redis.team.svc", claim=SERVICE, facts=ASKED | NO_SERVICE),
        steps.StayOwed,
    ),
    "which strict does not accept": (
        snapshot(
            1, address="redis.team.svc", annotations=STRICT, claim=SERVICE, facts=ASKED | NO_SERVICE
        ),
        steps.Fail,
    ),
    "its head is ending": (
        snapshot(1, pods=(head(),), claim={"last_error": "waiting for head pod head to end"}),
        steps.Wait,
    ),
    "retain": (snapshot(1, annotations=RETAIN), steps.Retain),
    "retain, with a Job": (
        snapshot(1, annotations=RETAIN, claim=JOB, facts=RUNNING),
        steps.CancelJob,
    ),
    "its head is gone": (snapshot(1), steps.NeedUsers),
    "clusters are known": (snapshot(1, facts={"users": ()}), steps.NeedSharers),
    "on a second attempt": (
        snapshot(1, claim={"attempts": 1}, facts={"users": ()}),
        steps.NeedSharers,
    ),
    "on a late one": (snapshot(is_gone=True, facts={"users": ()}), steps.NeedSharers),
    "whose claim says less than is known": (
        changed(snapshot(is_gone=True, facts={"users": ()}), purge_asked=True),
        steps.Store,
    ),
    "the claim is confirmed": (
        snapshot(1, facts={"users": (), "is_confirmed": True}),
        steps.NeedSharers,
    ),
    "it is not due": (snapshot(1, claim=LATER), steps.Wait),
    "nobody needs it": (snapshot(1, facts=ASKED), steps.NeedKeys),
    "keys are found": (snapshot(1, facts=FOUND), steps.Purge),
    "the answer is old": (snapshot(1, facts=FOUND | {"asked_at": NOW - 2}), steps.WatchForWriters),
    "it is late": (snapshot(is_gone=True, facts=FOUND), steps.WatchForWriters),
    "and watched": (snapshot(is_gone=True, facts=FOUND | WATCHED), steps.EndWatch),
    "and quiet": (snapshot(is_gone=True, facts=FOUND | WATCHED | {"was_quiet": True}), steps.Purge),
    "purged": (snapshot(1, facts={"purged": "Removed 5 keys", "peers": ()}), steps.Succeed),
    "a live sharer": (snapshot(1, facts=needed(Need.LIVE)), steps.HandOver),
    "a retained sharer": (snapshot(1, facts=needed(Need.RETAINED, **RETAINED)), steps.HandOver),
    "whose claim has ended": (
        snapshot(1, facts=needed(Need.RETAINED, **RETAINED, **SETTLED)),
        steps.Schedule,
    ),
    "a sharer's head": (snapshot(1, facts=needed(Need.HEAD)), steps.Schedule),
    "perhaps another server": (
        snapshot(1, facts=needed(Need.LIVE, server=Server.UNKNOWN)),
        steps.Schedule,
    ),
    "a writer": (snapshot(1, facts=FOUND | {"failure": InUse()}), steps.StayOwed),
    "only our heads": (pinned(OURS), steps.Purge),
    "an earlier stranger": (pinned(row("other", NOW - 99), OURS), steps.WatchForWriters),
    "a later stranger": (pinned(OURS, STRANGER), steps.StayOwed),
    "a later stranger on a UID": (
        snapshot(1, facts=FOUND | {"nodes": table(OURS, STRANGER)}),
        steps.StayOwed,
    ),
    "only a stranger": (pinned(row("other", NOW - 99)), steps.StayOwed),
    "a table that cannot be read": (snapshot(1, facts=UNREAD), steps.StayOwed),
    "and is watched in vain": (snapshot(1, facts=UNREAD | {"is_watched": True}), steps.StayOwed),
    "its owner still pins it": (
        snapshot(1, facts=ASKED | {"sharers": (Sharer(OWN, None, Need.OWNER, Server.UNKNOWN),)}),
        steps.Schedule,
    ),
    "a sharer's server was another, long ago": (
        snapshot(1, facts=needed(Need.LIVE, server=Server.UNCONFIRMED)),
        steps.Update,
    ),
    "no fault tolerance": (snapshot(1, claim={"unswitched": True}, facts=FOUND), steps.StayOwed),
    "and no keys": (
        snapshot(1, claim={"unswitched": True}, facts=ASKED | {"keys": 0}),
        steps.Purge,
    ),
    "a copy is left elsewhere": (
        snapshot(1, claim={"left_on": (FIRST,)}, facts=NONE_LEFT | {"server": SECOND}),
        steps.StayOwed,
    ),
    "and is now seen gone": (
        snapshot(1, claim={"left_on": (FIRST,)}, facts=NONE_LEFT | {"server": FIRST}),
        steps.Succeed,
    ),
    "no keys on a new server behind a Service": (moved(), steps.NeedRedisPod),
    "whose only pod has restarted": (moved(NOW - 11), steps.WriteOff),
    "whose pod has run all along": (moved(NOW - 900), steps.StayOwed),
    "no keys where they were": (
        snapshot(1, claim={"server": FIRST}, facts=NONE_LEFT | {"server": FIRST}),
        steps.Succeed,
    ),
    "no keys on another server": (
        snapshot(1, claim={"server": FIRST}, facts=NONE_LEFT | {"server": SECOND}),
        steps.StayOwed,
    ),
    "nor a week later": (
        snapshot(
            is_gone=True,
            claim={
                "server": FIRST,
                "obstacle": Obstacle.NOT_FOUND,
                "since": format_time(NOW - WEEK),
            },
            facts=NONE_LEFT | {"server": SECOND},
        ),
        steps.StayOwed,
    ),
    "the keys on another server": (
        snapshot(1, claim={"server": FIRST}, facts=FOUND | {"server": SECOND}),
        steps.Relocate,
    ),
    "a wrong password": (snapshot(1, facts=ASKED | {"failure": Refused()}), steps.Fail),
    "too busy": (snapshot(1, facts=ASKED | {"failure": Busy()}), steps.Schedule),
    # The Job route.
    "a Job is asked for": (snapshot(1, annotations=BY_JOB, facts=ASKED), steps.StartJob),
    "no direct route": (snapshot(1, facts=ASKED | {"failure": NotAllowed()}), steps.StartJob),
    "a Service may be gone": (
        snapshot(1, address="redis.team.svc", facts=ASKED | {"failure": Unreachable()}),
        steps.NeedService,
    ),
    "no Job can ever run": (
        snapshot(1, annotations=BY_JOB, facts=ASKED | {"no_job": NoJob("", True)}),
        steps.Fail,
    ),
    "no Job can run yet": (
        snapshot(1, annotations=BY_JOB, facts=ASKED | {"no_job": NoJob("")}),
        steps.Schedule,
    ),
    "a late Job must wait its turn": (
        snapshot(
            is_gone=True,
            annotations=BY_JOB,
            facts=ASKED | {"no_job": NoJob("", is_queued=True)},
        ),
        steps.Schedule,
    ),
    "a Job exists": (snapshot(1, claim=JOB), steps.NeedJob),
    "it runs": (snapshot(1, annotations=BY_JOB, claim=JOB, facts=ASKED | RUNNING), steps.AwaitJob),
    "its pod has started": (snapshot(1, claim=JOB | LATER, facts=STARTED), steps.NeedUsers),
    "and nobody needs the state": (snapshot(1, claim=JOB, facts=ASKED | STARTED), steps.GoAhead),
    "but its deadline is near": (
        snapshot(
            1,
            annotations=BY_JOB,
            claim=JOB,
            facts=ASKED | {"job": replace(STARTED["job"], ends_at=NOW + 9)},
        ),
        steps.AwaitJob,
    ),
    "it may just have purged": (
        after(snapshot(1, claim=JOB, facts=ASKED | STARTED | {"keys": 0}), steps.GoAhead(OWN)),
        steps.AwaitJob,
    ),
    "it runs, and a sharer appears": (
        snapshot(1, claim=JOB | LATER, facts=RUNNING | needed(Need.LIVE)),
        steps.CancelJob,
    ),
    "it was being cancelled": (
        snapshot(1, claim={"job": Job("job", "uid", cancelled=True)}),
        steps.CancelJob,
    ),
    "it succeeded": (
        snapshot(1, claim=JOB, facts={"job": JobReport(Progress.SUCCEEDED, ""), "peers": ()}),
        steps.Succeed,
    ),
    "it failed": (
        snapshot(1, claim=JOB, facts={"job": JobReport(Progress.FAILED, "")}),
        steps.Fail,
    ),
    "it found a stranger": (
        snapshot(1, claim=JOB, facts={"job": JobReport(Progress.FAILED, "", Exit.TAKEN_OVER)}),
        steps.StayOwed,
    ),
    "it found another server": (
        snapshot(
            1,
            claim=JOB | {"server": FIRST},
            facts={"job": JobReport(Progress.SUCCEEDED, "", 0, Result("", 0, SECOND))},
        ),
        steps.StayOwed,
    ),
    "its proxy runs on": (
        snapshot(1, claim=JOB, facts={"job": JobReport(Progress.SUCCEEDED, "", lingers=True)}),
        steps.CancelJob,
    ),
    # The release.
    "settled": (snapshot(1, claim=SETTLED), steps.Release),
    "settled, with a password": (purged_with_a_password(), steps.NeedCopy),
    "whose copy is out of date": (purged_with_a_password(is_copy_current=False), steps.Store),
    "whose copy is current": (purged_with_a_password(is_copy_current=True), steps.Release),
    "settled, after a Job": (snapshot(1, claim=SETTLED | {"jobs_started": 1}), steps.NeedPurgePods),
    "a purge pod runs": (snapshot(1, claim=SETTLED, purge_pods=({},)), steps.Wait),
    "KubeRay's Job may come": (
        snapshot(1, claim=SETTLED, **theirs(Stage.EXPECTED)),
        steps.StopKubeRayJob,
    ),
    "it is forestalled before any pod is deleted": (
        snapshot(1, pods=(head(is_deleting=False),), **theirs(Stage.EXPECTED)),
        steps.StopKubeRayJob,
    ),
    "it is held, and nothing has failed": (
        snapshot(1, facts=FOUND, **theirs(Stage.HELD)),
        steps.Purge,
    ),
    "it is held, and our password is refused": (
        snapshot(1, facts=ASKED | {"failure": Refused()}, **theirs(Stage.HELD)),
        steps.LetKubeRayPurge,
    ),
    "it is held, and our Job gets no pod": (
        snapshot(
            1,
            claim={"job": Job("job", "uid", last_seen="running", started_at=format_time(NOW - 30))},
            facts=ASKED | RUNNING,
            **theirs(Stage.HELD),
        ),
        steps.LetKubeRayPurge,
    ),
    "we have failed, and nobody has been asked": (
        snapshot(1, claim={"failed": True}, **theirs(Stage.HELD)),
        steps.NeedUsers,
    ),
    "we have failed, and the state is shared": (
        snapshot(1, claim={"failed": True}, facts=needed(Need.LIVE), **theirs(Stage.HELD)),
        steps.HandOver,
    ),
    "no claim can be made": (
        after(snapshot(1, **UNREADABLE, **theirs(Stage.EXPECTED)), UNREADABLE_SAID),
        steps.NeedNamesakes,
    ),
    "and nothing else has its name": (
        after(
            snapshot(1, has_namesakes=False, **UNREADABLE, **theirs(Stage.EXPECTED)),
            UNREADABLE_SAID,
        ),
        steps.LetKubeRayPurge,
    ),
    "but something has": (
        after(
            snapshot(1, has_namesakes=True, **UNREADABLE, **theirs(Stage.EXPECTED)), UNREADABLE_SAID
        ),
        steps.Wait,
    ),
    "KubeRay's Job runs": (
        snapshot(1, claim=SETTLED, **theirs(Stage.ACTIVE)),
        steps.StopKubeRayJob,
    ),
    "it is stopping": (
        after(snapshot(1, claim=SETTLED, **theirs(Stage.ACTIVE)), steps.StopKubeRayJob(True)),
        steps.Wait,
    ),
    "failed": (snapshot(1, claim=FAILED), steps.GiveUp),
    "failed, and KubeRay's Job runs": (
        snapshot(1, claim=FAILED, **theirs(Stage.ACTIVE)),
        steps.Wait,
    ),
    "failed, and its Job succeeded": (
        snapshot(1, claim=FAILED, **theirs(Stage.SUCCEEDED)),
        steps.Succeed,
    ),
    "but a copy is left elsewhere": (
        snapshot(1, claim=FAILED | {"left_on": (FIRST,)}, **theirs(Stage.SUCCEEDED)),
        steps.StayOwed,
    ),
    "failed, as did its Job": (
        snapshot(1, claim=FAILED, purge_pods=(), **theirs(Stage.STOPPED)),
        steps.GiveUp,
    ),
    "the deadline": (snapshot(300, pods=(head(is_deleting=False),)), steps.GiveUp),
    "the deadline, warned": (
        after(snapshot(300, claim=FAILED | {"phase": Phase.OWED}), steps.GiveUp(OWN)),
        steps.Release,
    ),
    "strict, warned": (
        after(snapshot(300, annotations=STRICT, claim=FAILED), steps.GiveUp(OWN)),
        steps.Wait,
    ),
    "nothing to purge": (snapshot(1, claim=False, address="", finalizers=BOTH), steps.Report),
    "no claim at the deadline": (snapshot(300, claim=False), steps.Report),
    "claims are refused": (snapshot(1, refusal="quota"), steps.Wait),
    "claims are refused at the deadline": (snapshot(300, refusal="quota"), steps.Report),
    # What is left.
    "released": (snapshot(is_gone=True, claim=SETTLED), steps.End),
    "deleted by hand": (deleted_by_hand(snapshot(is_gone=True, claim=LATER)), steps.Forget),
    "perhaps being restored": (
        snapshot(is_gone=True, storage="pinned", claim=HELD, facts=FOUND),
        steps.StayOwed,
    ),
    "on a UID too": (snapshot(is_gone=True, claim=HELD, facts=FOUND), steps.StayOwed),
    "unless there is nothing to keep": (
        snapshot(is_gone=True, claim=HELD, facts=ASKED),
        steps.NeedKeys,
    ),
    "gone unseen": (snapshot(is_gone=True, claim=UNSEEN), steps.Update),
    "gone while uninstalled": (
        snapshot(is_gone=True, claim=UNSEEN | {"attached": False}),
        steps.Retain,
    ),
    "restored, and its cluster may come": (
        restored(snapshot(is_gone=True, claim={"deleted_at": ""}, facts=ASKED), ago=60),
        steps.StayOwed,
    ),
    "and it has not": (
        restored(snapshot(is_gone=True, claim={"deleted_at": ""}, facts=ASKED), ago=DAY),
        steps.Retain,
    ),
    "restored after its cluster's deletion": (
        restored(snapshot(is_gone=True, facts=ASKED), ago=DAY),
        steps.NeedKeys,
    ),
    "retained, and its namespace is gone": (
        snapshot(
            is_gone=True,
            claim=SERVICE | RETAINED,
            facts=ASKED | {"service": RedisService.GONE_WITH_NAMESPACE},
        ),
        steps.Probed,
    ),
    "owed, and not due": (snapshot(is_gone=True, claim=LATER), steps.Wait),
    "retained, and not due": (snapshot(is_gone=True, claim=RETAINED | LATER), steps.Wait),
    "retained for a week, since yesterday": (retained_for_a_week(since=DAY), steps.Wait),
    "since six days ago": (retained_for_a_week(since=6 * DAY), steps.Announce),
    "for a year, and never warned": (retained_for_a_week(since=365 * DAY), steps.Announce),
    "warned an hour ago": (retained_for_a_week(since=365 * DAY, warned=3600), steps.Wait),
    "warned a day ago": (retained_for_a_week(since=WEEK, warned=DAY), steps.Expire),
    "a successor retains": (
        snapshot(is_gone=True, claim=RETAINED, facts=needed(Need.LIVE, annotations=RETAIN)),
        steps.HandOver,
    ),
    "in another namespace": (
        looked(claim=RETAINED, facts=needed(Need.LIVE, annotations=RETAIN, namespace_uid="other")),
        steps.Schedule,
    ),
    "for a shorter time": (
        looked(claim=RETAINED, facts=needed(Need.LIVE, annotations={Annotation.RETAIN_FOR: "1h"})),
        steps.Schedule,
    ),
    "retained, and due for a look": (
        snapshot(**PROBING, is_gone=True, claim=RETAINED, facts=ASKED),
        steps.NeedProbe,
    ),
    "which no release waits for": (
        snapshot(1, **PROBING, annotations=RETAIN, claim=RETAINED, facts=ASKED),
        steps.Schedule,
    ),
    "a successor misspells": (
        looked(claim=RETAINED, facts=needed(Need.LIVE, annotations={Annotation.CLEANUP: "x"})),
        steps.Schedule,
    ),
    "its namespace took its Redis": (
        snapshot(is_gone=True, claim=SERVICE, facts={"service": RedisService.GONE_WITH_NAMESPACE}),
        steps.WriteOff,
    ),
    "its Service is missing": (
        snapshot(is_gone=True, claim=SERVICE, facts={"service": RedisService.MISSING}),
        steps.NeedUsers,
    ),
    "and is back": (
        snapshot(
            is_gone=True,
            claim=SERVICE | {"obstacle": Obstacle.SERVICE_GONE},
            facts={"service": RedisService.PRESENT},
        ),
        steps.Update,
    ),
}


@pytest.mark.parametrize("situation", TABLE)
def test_the_next_step(situation):
    known, expected = TABLE[situation]
    step = next_step(known, NOW)
    assert (type(step), whole(step, known)) == (expected, WHOLE_STEPS[situation])


def test_a_step_that_is_taken_again_writes_the_same_events():
    """As when its claim could not be stored, or another replica takes it too."""

    def events(now):
        taken = {situation: next_step(known, now) for situation, (known, _) in TABLE.items()}
        return {
            (situation, report.identity)
            for situation, step in taken.items()
            for report in getattr(step, "reports", ())
            # An expiry that is announced late is put off, and each Warning gives its own time.
            if not report.key.startswith("expiring")
        }

    assert set() < events(NOW) <= events(NOW + 1)


def test_the_table_has_every_step():
    assert WHOLE_STEPS.keys() == TABLE.keys()
    kinds = {
        each
        for each in vars(steps).values()
        if isinstance(each, type) and issubclass(each, steps.Step)
    }
    assert kinds - {expected for _, expected in TABLE.values()} == {
        steps.Step,
        steps.ClaimStep,
        steps.Finish,
    }


def test_cleanup_deadline_takes_the_same_step_or_none():
    needs_redis_or_a_job = (
        steps.Purge,
        steps.StartJob,
        steps.NeedKeys,
        steps.DeletePods,
        steps.End,
        steps.GoAhead,
        steps.LetKubeRayPurge,
    )
    for known, _ in TABLE.values():
        step = deadline_step(known, NOW)
        assert not isinstance(step, needs_redis_or_a_job)
        assert isinstance(step, steps.Wait) or step == next_step(known, NOW)


def test_kuberays_job_is_stopped_before_a_late_release_too():
    known = snapshot(400, annotations=RETAIN, claim=RETAINED, **theirs(Stage.ACTIVE))
    assert (stop := next_step(known, NOW)) == steps.StopKubeRayJob(is_final=True)
    assert type(next_step(known.after(stop), NOW)) is steps.Release


@pytest.mark.parametrize(("up_ago", "is_another"), [(900, True), (10, False)])
def test_an_heir_on_another_server_lists_the_copy_on_the_first(up_ago, is_another):
    first = ServerIdentity(("first",), format_time(NOW - 900), format_time(NOW - 60))
    second = ServerIdentity(("second",), format_time(NOW - up_ago), format_time(NOW))
    known = snapshot(1, claim={"server": first}, facts=needed(Need.LIVE, server=Server.SAME))
    (heir,) = known.facts(OWN).sharers
    seen = replace(heir, claim=heir.claim.having(server=second))
    (told,) = next_step(known.learn(OWN, sharers=(seen,)), NOW).wake
    assert (told.spec.server, told.spec.left_on) == (second, (first,) * is_another)


@pytest.mark.parametrize("deleted_ago", [None, 0], ids=["before its cluster", "with it"])
def test_a_claim_takes_over_the_hold_of_a_service_that_is_let_go(deleted_ago):
    known = snapshot(deleted_ago, storage="pinned", claim={"owner": Ref(kind="RayService")})
    known = changed(known, owner_deleted_at=format_time(NOW))
    holding = record_step(known, NOW).claim
    assert holding.status.holds_heads_until == format_time(NOW + 300)
    assert record_step(known.with_claim(holding), NOW) == steps.Store(holding)


def test_a_retention_that_is_changed_after_its_warning_is_announced_again():
    known = retained_for_a_week(since=WEEK, warned=DAY)
    longer = known.claims[0].having(annotations=RETAIN | {Annotation.RETAIN_FOR: "7d12h"})
    reset = next_step(known.with_claim(stored(longer)), NOW)
    warned = next_step(known.with_claim(stored(reset.claim)), NOW)
    assert (type(reset), type(warned)) == (steps.Update, steps.Announce)
    assert f"will be purged at {format_time(NOW + DAY)}" in warned.reports[0].message


def test_the_finalizer_goes_on_alone_once_the_marks_are_refused():
    known = snapshot(finalizers=(), is_labelled=False)
    together = next_step(known, NOW)
    assert set(together.metadata) == {"finalizers", "labels"}
    assert next_step(known.after(together), NOW).metadata == {"finalizers": [names.FINALIZER]}


@pytest.mark.parametrize(("annotations", "phase"), [({}, Phase.OWED), (RETAIN, Phase.RETAINED)])
def test_an_abandoned_claim_is_still_listed(annotations, phase):
    assert abandon_step(snapshot(1, annotations=annotations), NOW).claim.status.phase is phase
    live = snapshot(annotations=annotations)
    detached = abandon_step(live, NOW).claim
    assert (detached.status.phase, detached.spec.attached) == (Phase.ACTIVE, False)
    assert abandon_step(live.with_claim(stored(detached)), NOW) == steps.Wait()


@pytest.mark.parametrize(
    ("is_deleted", "is_needed", "clusters", "expected"),
    [
        (False, True, [], steps.Wait),
        (False, False, [], steps.Release),
        (True, True, [snapshot(refusal="quota")], steps.Release),
        (True, True, [unstored(snapshot(annotations=RETAIN, refusal="quota"))], steps.Report),
    ],
)
def test_when_an_owner_is_let_go(is_deleted, is_needed, clusters, expected):
    owner = snapshot(1 if is_deleted else None).cluster | {"kind": "RayJob"}
    awaited = [OWN] if is_needed else []
    assert type(owner_step(owner, Settings(), awaited=awaited, clusters=clusters)) is expected


@pytest.mark.parametrize(
    ("deleted_ago", "grace", "is_told"), [(20, 30, False), (36, 30, True), (61, 600, True)]
)
def test_a_head_that_uses_its_grace_period_is_no_news(deleted_ago, grace, is_told):
    pod = head()
    pod["metadata"]["deletionTimestamp"] = format_time(NOW - deleted_ago + grace)
    known = snapshot(
        deleted_ago, pods=(pod,), claim={"last_error": "waiting for head pod head to end"}
    )
    assert type(next_step(known, NOW)) is (steps.Announce if is_told else steps.Wait)
