"""A cluster's GCS: what it says of its nodes, and the requests that drain one."""

import random
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from raywarden.platform.kube.environment import Lookup
from raywarden.platform.kube.objects import Obj
from raywarden.ray import gcs_holds, gcs_messages
from raywarden.ray.cluster_state import LONGEST_TEXT, Node, Owners, Work, hold_key
from raywarden.ray.gcs_channel import TIMEOUT, Channel, GcsError, credentials_of
from raywarden.ray.gcs_messages import message
from raywarden.ray.head import gcs_port
from raywarden.ray.raylet import owners_on

_AUTOSCALER = "autoscaler.AutoscalerStateService"
# For each kind of request in one look. The next look sends what is left.
_BUDGET = 10
_MOST_BYTES = 16 * 2**20
_MOST_LISTED = 2000
_RAYLETS_AT_ONCE = 8
# Serve moves its detached actors off a draining node, and a job's supervisor ends with the job.
_SERVE, _RAYS_OWN = b"serve", b"_ray_internal_"
_IN_USE = "Resource: {} currently in use."
_PLAIN_WORDS = {_IN_USE.format("object_store_memory"): "objects that can still be read"}


class Gcs:
    def __init__(self, cluster: Obj, head: Obj, lookup: Lookup, account_token: str = "") -> None:
        try:
            port = gcs_port(cluster)
            self._credentials = credentials_of(cluster, head, lookup, account_token)
            self._gcs = Channel("GCS", head, port, self._credentials, most_bytes=_MOST_BYTES)
        except ValueError as error:
            raise GcsError(f"the GCS cannot be dialled, since {error}") from None

    def close(self) -> None:
        self._gcs.close()

    def nodes(self, *, with_tasks: bool = False) -> list[Node]:
        """To name the tasks, the GCS goes through all that it remembers."""
        method = f"{_AUTOSCALER}/GetClusterStatus"
        states = self._gcs.call(method, message("Empty")(), "ClusterStatus").resources.nodes
        # A GCS lists its head at least. Silence must not pass for a cluster on which nothing runs.
        if all(each.status == gcs_messages.NODE_DEAD for each in states):
            raise self._gcs.failure("lists no live node yet")
        actors, tasks = self._actors(), self._tasks() if with_tasks else {}
        return [_node(each, actors, tasks) for each in states]

    def has_had_a_job(self) -> bool:
        return bool(gcs_holds.any_job(self._gcs))

    def owners(self, pods: dict[str, Obj]) -> dict[str, Owners]:
        """Takes each node's pod, and asks the raylet there."""
        reply = self._gcs.call("NodeInfoGcsService/GetAllNodeInfo", message("Empty")(), "Raylets")
        ports = {each.node_id[:64].hex(): each.port for each in reply.nodes}
        give_up_at = time.monotonic() + _BUDGET

        def ask(node: str) -> Owners:
            if time.monotonic() > give_up_at:
                return Owners.NOT_ASKED
            return owners_on(pods[node], ports.get(node, 0), self._credentials)

        # Slow ones must not use up the time of the same others at every look.
        nodes = random.sample(list(pods), len(pods))
        with ThreadPoolExecutor(_RAYLETS_AT_ONCE) as pool:
            return dict(zip(nodes, pool.map(ask, nodes), strict=True))

    def hold(self, nodes: list[Node]) -> dict[str, str]:
        """Gives the reason for each node that is not held."""
        by_id = {node.id: node for node in nodes}
        try:
            if not (job := gcs_holds.any_job(self._gcs)):
                raise self._gcs.failure("has lost its jobs")
        except GcsError as error:
            return dict.fromkeys(by_id, str(error))
        failures = self._each(
            list(by_id), lambda node: gcs_holds.ask_for_hold(self._gcs, by_id[node], job)
        )
        placed_by = time.monotonic() + TIMEOUT

        def confirm(node: str) -> None:
            gcs_holds.confirm_hold(self._gcs, by_id[node], max(placed_by - time.monotonic(), 0.2))

        return failures | self._each([node for node in by_id if node not in failures], confirm)

    def release(self, keys: list[str]) -> dict[str, str]:
        """Gives the reason for each hold that may still be there."""
        return self._each(keys, lambda key: gcs_holds.remove_hold(self._gcs, key))

    def drain(self, deadlines: dict[str, float], *, only_if_idle: bool) -> dict[str, str]:
        """Takes each node's deadline, or 0. Gives the reason for each that is not draining."""

        def tell(node: str) -> None:
            request = message("DrainRequest")(
                node_id=bytes.fromhex(node),
                reason=gcs_messages.IDLE_TERMINATION if only_if_idle else gcs_messages.PREEMPTION,
                reason_message=b"raywarden is retiring this worker group",
                deadline_ms=int(deadlines[node] * 1000),
            )
            if not self._gcs.call(f"{_AUTOSCALER}/DrainNode", request, "DrainReply").is_accepted:
                raise self._gcs.failure("refused to drain the node")

        return self._each(list(deadlines), tell)

    def _each(self, items: list[str], request: Callable[[str], None]) -> dict[str, str]:
        failures, give_up_at = {}, time.monotonic() + _BUDGET
        for item in items:
            try:
                if time.monotonic() > give_up_at:
                    raise self._gcs.failure("did not answer in time")
                request(item)
            except GcsError as error:
                failures[item] = str(error)
        return failures

    def _actors(self) -> dict[bytes, list[Work]]:
        """By node. They only make a report clearer, so a failure leaves them out."""
        found: defaultdict[bytes, list[Work]] = defaultdict(list)
        alive = {"state": gcs_messages.ACTOR_ALIVE}
        request = message("ActorsRequest")(limit=_MOST_LISTED, filters=alive)
        with suppress(GcsError):
            reply = self._gcs.call("ActorInfoGcsService/GetAllActorInfo", request, "ActorsReply")
            for actor in reply.actors[:_MOST_LISTED]:
                if actor.state == gcs_messages.ACTOR_ALIVE:
                    found[actor.address.node_id].append(_actor(actor))
        return found

    def _tasks(self) -> dict[bytes, list[Work]]:
        """The same for running tasks. An older Ray ignores the filter, so its list is no use."""
        found: defaultdict[bytes, list[Work]] = defaultdict(list)
        running = {"states": [{"state": b"RUNNING"}]}
        request = message("TasksRequest")(limit=_MOST_LISTED, filters=running)
        with suppress(GcsError):
            reply = self._gcs.call("TaskInfoGcsService/GetTaskEvents", request, "TasksReply")
            for task in reply.tasks[:_MOST_LISTED] if reply.filtered else ():
                found[task.updates.node_id].append(_task(task))
        return found


def _actor(actor: Any) -> Work:
    is_detached = actor.is_detached and not (
        actor.namespace == _SERVE or actor.name.startswith(_RAYS_OWN)
    )
    return Work(
        "actor",
        _text(actor.name or actor.class_name),
        actor.job[:16].hex(),
        actor.started_ms // 1000,
        is_detached,
        _text(actor.namespace) if is_detached and actor.name else "",
    )


def _task(task: Any) -> Work:
    starts = (each.ns for each in task.updates.times if each.state == gcs_messages.TASK_RUNNING)
    return Work("task", _text(task.info.name), task.job[:16].hex(), next(starts, 0) // 10**9)


def _node(state: Any, actors: dict[bytes, list[Work]], tasks: dict[bytes, list[Work]]) -> Node:
    node_id, ip = state.node_id[:64].hex(), _text(state.ip)
    prefix = b"bundle_group_"
    groups = {each.key.rpartition(b"_")[2] for each in state.totals if each.key.startswith(prefix)}
    own = gcs_holds.hold_id(hold_key(node_id)).hex().encode()
    # The raylet lists whatever keeps it from being idle, just after it has counted its objects.
    said = set(map(_text, state.activity[:_MOST_LISTED]))
    held = {_IN_USE.format(gcs_holds.held_resource(ip))} if own in groups else set()
    activity = sorted(_PLAIN_WORDS.get(line, line) for line in said - held)[:10]
    activity += ["placement groups"] if groups - {own} else []
    its_actors, its_tasks = actors.get(state.node_id, []), tasks.get(state.node_id, [])
    return Node(
        id=node_id,
        pod=_text(state.instance_id),
        ip=ip,
        is_dead=state.status == gcs_messages.NODE_DEAD,
        is_draining=state.status == gcs_messages.NODE_DRAINING,
        is_held=bool(held),
        # A list that lacks the hold is older than the hold, and says nothing.
        is_quiet=bool(held & said) and not activity,
        activity=activity,
        actors=sorted(each.name for each in its_actors),
        tasks=sorted({each.name for each in its_tasks}),
        work=its_actors + its_tasks,
    )


def _text(written: bytes) -> str:
    return written[:LONGEST_TEXT].decode(errors="replace")
