"""The little that the sweep keeps of each object. No I/O.

An outline has a bound, however large its object. Where one has been cut, it can only differ from
what was recorded, and so cost a needless revisit.
"""

from itertools import islice
from sys import intern

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from raywarden.cleanup.model import Claim
from raywarden.cleanup.model.claim_body import is_filed
from raywarden.cleanup.model.wishes import RECORDED, looks_ours
from raywarden.platform import names
from raywarden.platform.kube.entry import Entry
from raywarden.platform.kube.objects import (
    Obj,
    dig,
    digest,
    entries,
    finalizers_of,
    integer,
    is_held,
    label_of,
    mapping,
    name_of,
    namespace_of,
    owner_of,
    text,
    true_condition,
    uid_of,
)
from raywarden.platform.settings import ServeMode, Settings
from raywarden.ray.fault_tolerance import Outlined, head_digest, may_name_redis
from raywarden.ray.groups import is_suspended
from raywarden.ray.lineage import OWNER_KINDS, owner_named
from raywarden.serve.config import active_cluster, serve_mode, service_digest, unsettled_because
from raywarden.serve.timer import TIMER
from raywarden.worker_groups.baseline import (
    BASELINE,
    Baseline,
    Drain,
    Hold,
    Removal,
    watched_digest,
)

_MOST_MARKS, _LONGEST_MARK, _LARGEST_BASELINE = 24, 2048, 4096
_KNOWN_MARKS = {*RECORDED, *names.OWN_LABELS, *names.OWN_ANNOTATIONS}
_KNOWN_MARKS |= {"ray.io/originated-from-crd", "ray.io/originated-from-cr-name"}
_KNOWN_FINALIZERS = (names.FINALIZER, names.KUBERAY_FINALIZER, "orphan", "foregroundDeletion")
_TIMES = ("creationTimestamp", "deletionTimestamp")


class Outline(Struct, frozen=True, gc=False):
    """`packed` is the trimmed object. As text it takes a tenth of the memory."""

    namespace: str
    name: str
    packed: bytes

    def unpacked(self) -> Obj:
        return msgspec.msgpack.decode(self.packed, type=Obj)


class Cluster(Outline, frozen=True, gc=False):
    uid: str
    owner: tuple[str, str] | None
    entry: Entry | None

    def unpacked(self) -> Outlined:
        cluster = Outlined(Outline.unpacked(self))
        cluster.head = cluster.pop("head")
        return cluster


class Head(Outline, frozen=True, gc=False):
    """`name` is its cluster's. `run` changes when the pod is replaced, restarts or turns Ready."""

    run: int
    entry: Entry | None


class Owner(Outline, frozen=True, gc=False):
    kind: str
    uid: str
    is_held: bool
    # Of a service whose apps are to be checked: its cluster, and all else that matters to that.
    serving: tuple[str, str] | None


class Groups(Struct, frozen=True, gc=False):
    cluster_uid: str
    packed: bytes
    is_draining: bool

    def unpacked(self) -> Baseline:
        return msgspec.msgpack.decode(self.packed, type=Baseline)


class Timer(Struct, frozen=True):
    service_uid: str
    since: float
    next_repair: float


class Held(Struct, frozen=True):
    claim: Claim
    is_filed: bool


def of_claim(body: Obj) -> Held:
    spec = {key: value for key, value in mapping(body, "spec").items() if key != "access"}
    metadata = mapping(body, "metadata")
    kept = {key: metadata[key] for key in ("name", "uid", "finalizers", *_TIMES) if key in metadata}
    claim = Claim.read({"metadata": kept, "spec": spec, "status": body.get("status")})
    return Held(replace(claim, stored={"metadata": kept}), is_filed(replace(claim, stored=body)))


def of_cluster(cluster: Obj, entry: Entry | None = None) -> Cluster:
    options = dig(cluster, "spec", "gcsFaultToleranceOptions")
    spec = {
        "gcsFaultToleranceOptions": None if options is None else _cut(options, "backend"),
        "suspend": is_suspended(cluster),
        **_cut(cluster.get("spec"), "managedBy"),
    }
    kept = _trimmed(cluster, *OWNER_KINDS) | {
        "spec": {key: value for key, value in spec.items() if value is not None},
        "head": head_digest(cluster),
        "watched": watched_digest(cluster),
        "namesRedis": may_name_redis(cluster, by_import=False),
    }
    ref = owner_named(kept)
    owner = (ref["kind"], ref["name"]) if ref else None
    return Cluster(*_place(cluster), _pack(kept), uid_of(cluster), owner, _shared(entry))


def of_head(pod: Obj, entry: Entry | None = None) -> Head:
    name = text(owner_of(pod, "RayCluster"), "name") or label_of(pod, names.RAY_CLUSTER_LABEL)
    kept = _trimmed(pod, "RayCluster", has_marks=False)
    kept["metadata"]["labels"] = {names.RAY_NODE_TYPE_LABEL: "head"}
    restarts = sum(integer(c, "restartCount") for c in entries(pod, "status", "containerStatuses"))
    run = hash((uid_of(pod), restarts, bool(true_condition(pod, "Ready"))))
    return Head(intern(namespace_of(pod)), name[:253], _pack(kept), run, _shared(entry))


def of_owner(settings: Settings, owner: Obj) -> Owner:
    is_checked = (
        owner["kind"] == "RayService"
        and settings.watches(namespace_of(owner))
        and not unsettled_because(owner)
        and serve_mode(owner, settings.default_serve_config)[0] is not ServeMode.OFF
    )
    serving = (active_cluster(owner)[:253], service_digest(owner)) if is_checked else None
    identity = (intern(owner["kind"]), uid_of(owner))
    return Owner(*_place(owner), _pack(_trimmed(owner)), *identity, is_held(owner), serving)


def of_baseline(revision: Obj) -> Groups | None:
    if not (whole := BASELINE.read(revision)):
        return None
    slim = Baseline(
        [],
        whole.watched[:64],
        time=whole.time,
        removals=[Removal([], "", 0, 0, 0, each.time) for each in whole.removals[-1:]],
        drains=[Drain("", 0, "")] if whole.drains else [],
        has_marked_pods=whole.has_marked_pods,
        holds={"": Hold(0)} if whole.holds else {},
    )
    fuller = _pack(replace(slim, consents=whole.consents, spent_timeouts=whole.spent_timeouts))
    packed = fuller if len(fuller) <= _LARGEST_BASELINE else _pack(replace(slim, watched=""))
    return Groups(text(owner_of(revision, "RayCluster"), "uid")[:64], packed, bool(whole.drains))


def of_timer(revision: Obj) -> Timer | None:
    suspect, uid = TIMER.read(revision), text(owner_of(revision, "RayService"), "uid")
    return Timer(uid[:64], suspect.since, suspect.next_repair) if suspect else None


def of_request(view: Obj) -> Outline:
    return Outline(*_place(view), b"")


def version(*outlines: object) -> str:
    return digest(*map(repr, outlines), length=12)


def _place(obj: Obj) -> tuple[str, str]:
    return intern(namespace_of(obj)), name_of(obj)


def _shared(entry: Entry | None) -> Entry | None:
    return entry and replace(entry, namespace=intern(entry.namespace))


def _pack(value: object) -> bytes:
    # A copy, since the encoder's own has room to spare.
    return bytes(memoryview(msgspec.msgpack.encode(value)))


def _cut(value: object, *keys: str) -> dict[str, str]:
    return {key: text(value, key)[:_LONGEST_MARK] for key in keys if dig(value, key) is not None}


def _trimmed(obj: Obj, *owner_kinds: str, has_marks: bool = True) -> Obj:
    metadata, owner = mapping(obj, "metadata"), owner_of(obj, *owner_kinds)
    kept: Obj = {
        "finalizers": [each for each in _KNOWN_FINALIZERS if each in finalizers_of(obj)],
        "ownerReferences": [_cut(owner, "kind", "name", "uid")] if owner else [],
        **_cut(metadata, "namespace", "name", "uid", *_TIMES),
    }
    for kind in ("labels", "annotations") if has_marks else ():
        marks = mapping(metadata, kind)
        strays = (key for key in marks if key not in _KNOWN_MARKS and looks_ours(key))
        known = sorted(marks.keys() & _KNOWN_MARKS)
        kept[kind] = _cut(marks, *known) | dict.fromkeys(islice(strays, _MOST_MARKS), "")
    return _cut(obj, "apiVersion", "kind") | {"metadata": {k: v for k, v in kept.items() if v}}
