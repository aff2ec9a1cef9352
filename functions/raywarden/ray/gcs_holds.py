"""A hold: a placement group that takes a sliver of one node, so that the node is never idle.

A draining node ends the moment that its last task does, but counts its objects on a timer. Without
a hold it would take that task's result with it.
"""

import hashlib

from raywarden.ray.cluster_state import Node, hold_key
from raywarden.ray.gcs_channel import Channel, GcsError
from raywarden.ray.gcs_messages import message

_SERVICE = "PlacementGroupInfoGcsService"
# The least that Ray can count.
_SLIVER = 0.0001


def hold_id(key: str) -> bytes:
    """The same for every replica, so that to place or remove a hold twice is harmless."""
    return hashlib.sha256(f"raywarden hold {key}".encode()).digest()[:18]


def held_resource(ip: str) -> str:
    """Every node has it, in every version of Ray, and no autoscaler starts a node for it."""
    return f"node:{ip}"


def any_job(gcs: Channel) -> bytes:
    """Empty if no driver has ever connected. An ended job will do."""
    request = message("JobsRequest")(limit=1, skip_submission=True, skip_tasks=True)
    reply = gcs.call("JobInfoGcsService/GetAllJobInfo", request, "JobsReply")
    if reply.status.code:
        raise gcs.failure("did not list its jobs")
    return next((job.id for job in reply.jobs), b"")


def ask_for_hold(gcs: Channel, node: Node, job: bytes) -> None:
    """`job` must be one that the GCS has just listed: it aborts on a job that it does not know."""
    key = hold_key(node.id)
    bundle = {
        "id": {"group": hold_id(key)},
        "resources": [{"key": held_resource(node.ip).encode(), "value": _SLIVER}],
        # Tells apart the nodes that share an address. An older Ray passes over it.
        "labels": [{"key": b"ray.io/node-id", "value": node.id.encode()}],
    }
    spec = {
        "id": hold_id(key),
        "name": f"raywarden-drain-{key}".encode(),
        "bundles": [bundle],
        "job": job,
        "is_detached": True,
    }
    request = message("CreateGroupRequest")(spec=spec)
    if gcs.call(f"{_SERVICE}/CreatePlacementGroup", request, "Reply").status.code:
        raise gcs.failure("refused the placement group that keeps a node for its results")


def confirm_hold(gcs: Channel, node: Node, timeout: float) -> None:
    request = message("GroupRequest")(id=hold_id(hold_key(node.id)))
    unplaced = gcs.failure("has not placed the placement group that keeps a node for its results")
    try:
        ready = gcs.call(f"{_SERVICE}/WaitPlacementGroupUntilReady", request, "Reply", timeout)
    except GcsError:
        raise unplaced from None
    bundles = gcs.call(f"{_SERVICE}/GetPlacementGroup", request, "GroupReply").group.bundles
    if ready.status.code or not bundles:
        raise unplaced
    if bundles[0].node_id.hex() != node.id:
        # It is on another node of the same address. The next try may be luckier.
        remove_hold(gcs, hold_key(node.id))
        raise unplaced


def remove_hold(gcs: Channel, key: str) -> None:
    request = message("GroupRequest")(id=hold_id(key))
    if gcs.call(f"{_SERVICE}/RemovePlacementGroup", request, "Reply").status.code:
        raise gcs.failure("did not remove a placement group")
