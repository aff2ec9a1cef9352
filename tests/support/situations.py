"""The parts from which the decision's tables are made."""

from msgspec.structs import replace

from raywarden.cleanup.model import steps
from raywarden.cleanup.model.access import Access, Piece
from raywarden.cleanup.model.claim_parts import Job, Phase, ServiceRef
from raywarden.cleanup.model.jobs import JobReport, Progress
from raywarden.cleanup.model.snapshot import Manifest, RedisService
from raywarden.platform import names
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.names import Annotation
from raywarden.platform.redis.errors import NotAllowed
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Preflight
from raywarden.platform.times import DAY, format_time
from raywarden.ray.kuberay_job import KubeRayJob
from raywarden.ray.ownership import NodeTable
from tests.support.snapshots import ASKED, NOW, head, row, sharer, snapshot, stored, table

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


def purged_with_a_password(**facts):
    access = Access(variables={"REDIS_PASSWORD": [Piece("password")]})
    return changed(snapshot(1, claim={"access": access}, facts=facts), **SETTLED)


def unstored(made):
    return replace(made, claims=(replace(made.claims[0], stored={}),))
