"""The decision, as a table: what is known, and the step that follows."""

from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from raywarden.cleanup.decide import checks
from raywarden.cleanup.decide.finalizers import owner_step
from raywarden.cleanup.decide.retention import no_longer_retained
from raywarden.cleanup.decide.step import abandon_step, deadline_step, next_step, record_step
from raywarden.cleanup.model import steps
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import body_of
from raywarden.cleanup.model.claim_parts import Job, Obstacle, Phase, Ref, ServiceRef
from raywarden.cleanup.model.evidence import Exit, Finding, Probe, Result
from raywarden.cleanup.model.jobs import JobReport, NoJob, ProbeJob, Progress
from raywarden.cleanup.model.kuberay_job import KubeRayJob, Stage
from raywarden.cleanup.model.sharers import Need, Server, Sharer
from raywarden.cleanup.model.snapshot import Manifest, RedisService
from raywarden.platform import names
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.names import Annotation
from raywarden.platform.redis.errors import Busy, InUse, NotAllowed, Refused, Unreachable
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Preflight, Settings
from raywarden.platform.times import DAY, WEEK, format_time
from raywarden.ray.ownership import NodeTable
from tests.support.snapshots import ASKED, NOW, head, row, sharer, snapshot, stored, table
from tests.unit.whole_step import whole

RETAIN, STRICT = {Annotation.CLEANUP: "retain"}, {Annotation.CLEANUP: "strict"}
BY_JOB, TTL = {Annotation.ROUTE: "job"}, {Annotation.KEY_TTL: "24h"}
LATER = {"next_attempt": format_time(NOW + 9)}
SETTLED, FAILED = {"settled": True}, {"failed": True, "last_error": "it broke"} | LATER
RETAINED = {"phase": Phase.RETAINED}
JOB = {"job": Job("job", "uid", last_seen="running"), "jobs_started": 1}
RUNNING = {"job": JobReport(Progress.RUNNING, "running")}
SERVICE = {"service": ServiceRef("team", "redis")}
BOTH = (names.FINALIZER, names.KUBERAY_FINALIZER)
TTL_ASKED = {"peers": (), "eviction_policies": frozenset({"noeviction"}), "users": ()}
OWN = snapshot().claims[0]
PROBING = {"preflight": Preflight.ALL}
FIRST, SECOND = ServerIdentity(("first",)), ServerIdentity(("second",))
OURS, STRANGER = row("ray-head-a", NOW - 9), row("other-head-b", NOW - 3)
FOUND = ASKED | {"keys": 5, "nodes": table(OURS)}
UNREAD = FOUND | {"nodes": NodeTable((OURS,), "has too many rows")}
STARTED = {"job": JobReport(Progress.RUNNING, "running", pod=head(), ends_at=NOW + 99)}
WATCHED = {"is_watched": True}
UNSEEN = {"phase": Phase.ACTIVE, "deleted_at": ""}
UNREADABLE = {"claim": False, "manifest": Manifest(problem=Unreadable(), storage="uid")}
HELD = {"held_until": format_time(NOW + 60)}
NO_SERVICE = {"failure": NotAllowed(), "service": RedisService.MISSING}
NONE_LEFT = {"purged": "None are left", "keys": 0, "peers": ()}


def pinned(*heads, claim=None, **facts):
    found = FOUND | {"nodes": table(*heads)} | facts
    return snapshot(1, storage="pinned", claim=claim, facts=found)


def restored(made, ago):
    (claim,) = made.claims
    claim.stored["metadata"] |= {"uid": "new", "creationTimestamp": format_time(NOW - ago)}
    return made.with_claim(stored(claim.having(claim_uid="old")))


def moved(*starts, selector="digest"):
    """No keys, on a server that came up ten seconds ago."""
    first = ServerIdentity(("first",), format_time(NOW - 900), format_time(NOW - 60))
    second = ServerIdentity(("second",), format_time(NOW - 10), format_time(NOW))
    facts = NONE_LEFT | {"server": second} | ({"redis_starts": starts} if starts else {})
    return snapshot(1, claim=SERVICE | {"server": first, "seen_behind": selector}, facts=facts)


def retained_for_a_week(since, warned=0):
    times = {
        "deleted_at": format_time(NOW - since),
        "expiry_warned_at": format_time(NOW - warned) if warned else "",
        "expiry_announced": format_time(NOW - warned + DAY) if warned else "",
    }
    annotations = RETAIN | {Annotation.RETAIN_FOR: "7d"}
    return snapshot(is_gone=True, annotations=annotations, claim=RETAINED | LATER | times)


def deleted_by_hand(made):
    (claim,) = made.claims
    claim.stored["metadata"]["deletionTimestamp"] = "now"
    return made


def needed(need, **fields):
    return ASKED | {"sharers": (sharer(need, **fields),)}


def theirs(stage):
    job = {"spec": {}, "metadata": {"ownerReferences": [{"kind": "RayCluster"}]}}
    return {"kuberay": KubeRayJob(stage, job, OWN.state), "finalizers": BOTH}


def after(made, *taken):
    for step in taken:
        made = made.after(step)
    return made


def looked(**fields):
    return after(snapshot(is_gone=True, **fields), steps.Probed(OWN))


def changed(made, **fields):
    return made.with_claim(made.claims[0].having(**fields))


def unstored(made):
    return replace(made, claims=(replace(made.claims[0], stored={}),))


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


YES, UNKNOWN = True, False
OBJECTIONS = [
    (snapshot(facts=FOUND), (checks.live_cluster, YES)),
    (snapshot(1, annotations=RETAIN, facts=FOUND), (checks.retained_state, YES)),
    (snapshot(is_gone=True, claim=RETAINED, facts=FOUND), (checks.retained_state, YES)),
    (snapshot(is_gone=True, claim=UNSEEN | {"attached": False}), (checks.no_last_word, YES)),
    (snapshot(1, pods=(head(),), facts=FOUND), (checks.own_head, YES)),
    (snapshot(is_gone=True, pods=(head(owner=""),), facts=FOUND), (checks.own_head, YES)),
    *((snapshot(1, facts=needed(need)), (checks.sharer, YES)) for need in Need),
    (snapshot(1), (checks.sharer, UNKNOWN)),
    (snapshot(1, facts=ASKED | {"is_confirmed": False}), (checks.sharer, UNKNOWN)),
    (snapshot(1, claim={"unswitched": True}, facts=ASKED), (checks.unswitched, UNKNOWN)),
    (snapshot(1, claim=HELD, facts=FOUND), (checks.possible_restore, YES)),
    (snapshot(1, claim=HELD | {"purge_asked": True}, facts=FOUND), None),
    (pinned(OURS, STRANGER), (checks.stranger, YES)),
    (snapshot(1, facts=ASKED), (checks.stranger, UNKNOWN)),
    (snapshot(1, facts=UNREAD), (checks.stranger, UNKNOWN)),
    (pinned(), (checks.writer, UNKNOWN)),
    (pinned(OURS), None),
    (snapshot(1, facts=ASKED | {"failure": InUse()}), (checks.writer, YES)),
    (snapshot(300, facts=FOUND), (checks.writer, UNKNOWN)),
    (snapshot(1, facts=FOUND | {"asked_at": NOW + 5}), (checks.writer, UNKNOWN)),
    (snapshot(1, facts=FOUND), None),
    (snapshot(is_gone=True, facts=ASKED | {"keys": 0}), None),
]


@pytest.mark.parametrize(("known", "expected"), OBJECTIONS)
def test_the_first_objection(known, expected):
    assert checks.first_objection(known, known.claims[0], NOW) == expected


def test_the_table_has_every_check():
    assert {expected[0] for _, expected in OBJECTIONS if expected} == {*checks.CHECKS}


@pytest.mark.parametrize("answer", [True, None])
@pytest.mark.parametrize(("annotations", "facts"), [({}, FOUND), (BY_JOB, ASKED)])
def test_a_check_that_the_decision_does_not_know_keeps_the_keys(
    monkeypatch, answer, annotations, facts
):
    monkeypatch.setattr(checks, "CHECKS", [*checks.CHECKS, lambda *_: answer])
    step = next_step(snapshot(1, annotations=annotations, facts=facts), NOW)
    assert (type(step), step.claim.status.obstacle) == (steps.StayOwed, Obstacle.UNKNOWN)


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


def test_fields_of_a_later_version_are_written_back():
    body = body_of(snapshot(1, claim=JOB).claims[0], "home")
    body["spec"]["newer"], body["status"]["later"] = 1, [{"type": "A"}]
    body["status"]["job"]["newer"] = 2
    claim = Claim.read(body)
    assert (body_of(claim, "home"), claim.is_unsaved) == (body, False)
    written = body_of(
        claim.having(job=replace(claim.status.job, last_seen=""), deadline=""), "home"
    )
    assert (written["spec"], written["status"]["later"]) == (body["spec"], [{"type": "A"}])
    assert (written["status"]["job"], "deadline" in written["status"]) == (
        {"name": "job", "uid": "uid", "newer": 2},
        False,
    )


def test_a_claim_whose_access_was_damaged_by_hand_is_still_read():
    body = body_of(OWN, "home")
    body["spec"]["access"] = {"variables": 1}
    assert Claim.read(body).state == OWN.state


def test_a_claim_that_only_a_former_default_retained_is_restored_as_retained():
    body = body_of(snapshot(is_gone=True, claim=RETAINED).claims[0], "home")
    restored = Claim.read({key: value for key, value in body.items() if key != "status"})
    assert restored.status.phase is Phase.RETAINED
    assert "retained" not in body_of(no_longer_retained(restored, NOW), "home")["spec"]


def test_a_repeated_cause_stays_hidden_from_the_tenant():
    claim = OWN.having(last_error="in use by a/b", public_error="in use elsewhere")
    assert claim.with_error(claim.status.last_error).error_for_tenant == "in use elsewhere"
    assert claim.with_error("timed out").error_for_tenant == "timed out"
