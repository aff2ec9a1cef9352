"""Snapshots made by hand, for tests of the decision that need no server."""

from msgspec.structs import replace

from raywarden.cleanup.decide import fresh_start
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_body import body_of
from raywarden.cleanup.model.claim_parts import Phase, Ref, Spec
from raywarden.cleanup.model.history import knowing, noting_heads_ended, with_heads
from raywarden.cleanup.model.sharers import Server, Sharer
from raywarden.cleanup.model.snapshot import Facts, Manifest, Snapshot
from raywarden.cleanup.model.views import view_digest
from raywarden.platform import names
from raywarden.platform.redis.addresses import parse_address
from raywarden.platform.settings import Preflight, Settings
from raywarden.platform.times import format_time
from raywarden.ray.fault_tolerance import State
from raywarden.ray.ownership import HeadRecord, KnownHead, NodeTable
from raywarden.sandbox.standins import operator

NOW = 1_000_000
# What an attempt knows once it has asked, and nobody else needs the state.
ASKED = {"users": (), "peers": (), "sharers": (), "is_confirmed": True, "asked_at": NOW}


def stored(claim):
    return Claim.read(body_of(claim, "home"))


def row(name, started, ip="10.0.0.1"):
    return HeadRecord(name, name, ip, started)


def table(*heads):
    return NodeTable(heads)


def head(*, is_deleting=True, owner="uid"):
    metadata = {"name": "head", "uid": "head", "labels": {names.RAY_NODE_TYPE_LABEL: "head"}}
    metadata["ownerReferences"] = [{"kind": "RayCluster", "uid": owner}] if owner else []
    return {"metadata": metadata | ({"deletionTimestamp": "now"} if is_deleting else {})}


def sharer(need, *, server=Server.SAME, **fields):
    claim = stored(
        Claim(Spec(Ref("other", "other", "team"), "redis:6379", "uid"), name="other").having(
            **fields
        )
    )
    cluster = operator.cluster_manifest("team", "other")
    return Sharer(claim, cluster, need, server)


def snapshot(
    deleted_ago=None,
    *,
    is_gone=False,
    annotations=None,
    finalizers=(names.FINALIZER,),
    is_labelled=True,
    address="redis:6379",
    claim=None,
    facts=None,
    storage="uid",
    preflight=Preflight.OFF,
    **fields,
):
    """Of a cluster whose stored claim is up to date. `claim=False` leaves the claim out."""
    cluster = operator.cluster_manifest("team", "ray", address)
    cluster["metadata"] |= {
        "uid": "uid",
        "annotations": annotations or {},
        "finalizers": list(finalizers),
        "labels": {names.CLAIMED_LABEL: "true"} if is_labelled else {},
    }
    usual = {"annotations": annotations or {}, "phase": Phase.OWED if is_gone else Phase.ACTIVE}
    usual |= {"deleted_at": format_time(NOW - 10)} if is_gone else {}
    if deleted_ago is not None:
        cluster["metadata"]["deletionTimestamp"] = format_time(NOW - deleted_ago)
        usual |= {
            "phase": Phase.CLEANING,
            "deadline": format_time(NOW - deleted_ago + 300),
            "deleted_at": format_time(NOW - deleted_ago),
        }
    fields = {"manifest": Manifest()} | fields
    made = Snapshot(
        Settings(preflight=preflight), "team", "ray", None if is_gone else cluster, **fields
    )
    if claim is False:
        return made
    draft = Claim.draft(cluster, State(parse_address(address), storage), NOW - 10)
    draft = knowing(noting_heads_ended(draft, NOW - 5), [KnownHead("ray-head-a", "10.0.0.1")])
    own = stored(with_heads(draft, made.heads_of(draft)).having(**(usual | (claim or {}))))
    own = stored(fresh_start.with_hold(own, made.settings, NOW))
    for kind, marks in fresh_start.marks(cluster, [own], made.settings).items():
        cluster["metadata"][kind] = cluster["metadata"][kind] | marks
    own = stored(own.having(published=own.status.published or view_digest(own, made.settings)))
    return replace(made, claims=(own,), learnt={own.name: Facts(**(facts or {}))})
