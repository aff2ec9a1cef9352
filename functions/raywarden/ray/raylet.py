"""What a node's workers own. Ray does not keep a node for that, and only its raylet knows."""

from contextlib import closing

from google.protobuf.message import DecodeError

from raywarden.platform.kube.objects import Obj
from raywarden.ray.cluster_state import Owners
from raywarden.ray.gcs_channel import Channel, Credentials, GcsError
from raywarden.ray.gcs_messages import message

_MOST_BYTES = 2 * 2**20
_MOST_WORKERS = 2000


def owners_on(pod: Obj, port: int, credentials: Credentials) -> Owners:
    if not 0 < port < 65536:
        return Owners.NO_ANSWER
    try:
        with closing(Channel("raylet", pod, port, credentials, most_bytes=_MOST_BYTES)) as raylet:
            reply = raylet.call("NodeManagerService/GetNodeStats", message("Empty")(), "NodeStats")
    except (GcsError, ValueError):
        return Owners.NO_ANSWER
    found = set(map(_owns, reply.workers[:_MOST_WORKERS]))
    return next((each for each in (Owners.SOME, Owners.NO_ANSWER) if each in found), Owners.NONE)


def _owns(stats: bytes) -> Owners:
    """Ray has renumbered these fields. The place of the worker's ID tells the two layouts apart."""
    for layout in ("WorkerStats", "OldWorkerStats"):
        try:
            worker = message(layout).FromString(stats)
        except DecodeError:
            continue
        if worker.id:
            return Owners.SOME if worker.objects or worker.actors else Owners.NONE
    return Owners.NO_ANSWER
