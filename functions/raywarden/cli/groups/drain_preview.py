"""What runs on some pods, asked of the dashboard through the API server with the user's rights."""

import json
from collections import Counter

import urllib3

from raywarden.platform.context import Context
from raywarden.platform.kube.api import PODS, KubeError
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import Obj, entries, listing, name_of, namespace_of, text
from raywarden.ray.cluster_state import Node
from raywarden.ray.head import auth_token, running_head
from raywarden.serve.config import dashboard_port
from raywarden.serve.dashboard import LARGEST_REPLY
from raywarden.worker_groups.pod_step import Roster

# The most that Ray's state API gives.
_LIMIT = 10_000


class CannotAsk(Exception):
    pass


def work_on(context: Context, cluster: Obj, pods: list[Obj]) -> dict[str, str]:
    """By the name of each pod that has a live Ray node. `pods` are all of the cluster's."""
    head = running_head(cluster, pods)
    if head is None:
        raise CannotAsk("the cluster has no running head pod")
    try:
        token = auth_token(cluster, head, context.lookup(namespace_of(cluster)))
    except Unreadable as error:
        raise CannotAsk(str(error)) from None
    if not (token.isascii() and token.isprintable()):
        raise CannotAsk("its token is not plain text")
    target = f"{PODS.path(namespace_of(head), name_of(head))}:{dashboard_port(cluster, head)}"

    def ask(what: str, state: str) -> list[Obj]:
        return _list(context, f"{target}/proxy/api/v0/{what}", state, token)

    nodes = [Node(text(row, "node_id"), ip=text(row, "node_ip")) for row in ask("nodes", "ALIVE")]
    work: dict[str, Counter[str]] = {node.id: Counter() for node in nodes}
    for row in ask("actors", "ALIVE"):
        name = text(row, "name") or text(row, "class_name")
        work.get(text(row, "node_id"), Counter())[f"actor {name}"] += 1
    for row in ask("tasks", "RUNNING"):
        work.get(text(row, "node_id"), Counter())[f"task {text(row, 'name')}"] += 1

    def describe(own: list[Node]) -> str:
        counts = sum((work[node.id] for node in own), Counter[str]())
        named = (name if n == 1 else f"{name} x{n}" for name, n in sorted(counts.items()))
        return listing(named, 5) or "no task or actor"

    return {pod: describe(own) for pod, own in Roster(nodes, pods).alive.items() if pod}


def _list(context: Context, path: str, state: str, token: str) -> list[Obj]:
    query = {"filter_keys": "state", "filter_predicates": "=", "filter_values": state}
    # The API server takes the Authorization header for itself.
    headers = {"x-ray-authorization": f"Bearer {token}"} if token else {}
    try:
        response = context.kube.send(
            "GET", path, query=query | {"limit": str(_LIMIT)}, headers=headers, stream_for=20
        )
        with response:
            body = response.read(LARGEST_REPLY)
        if response.status == 403:
            raise CannotAsk("that needs the right to get pods/proxy, and the cluster's token")
        if response.status != 200:
            raise CannotAsk(f"the dashboard cannot be reached ({response.status})")
        answer = json.loads(body)
    except (KubeError, urllib3.exceptions.HTTPError):
        raise CannotAsk("the dashboard did not answer") from None
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict) or answer.get("result") is not True:
        raise CannotAsk("the dashboard sent no list")
    return entries(answer, "data", "result", "result")
