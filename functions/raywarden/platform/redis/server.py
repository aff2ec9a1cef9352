"""From an address to the primaries that hold the data: standalone, Sentinel or Cluster.

The client library would follow redirects by itself. Here each hop goes through `locate`, which
may refuse it.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from raywarden.platform.redis.addresses import Address, Dial, normal_host
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.errors import RedisFailure, Unreachable
from raywarden.platform.redis.identity import Memory, ServerIdentity
from raywarden.platform.redis.node import Node, is_denied, tls_context
from raywarden.platform.times import format_time

Locate = Callable[[Address], Dial]

_CLUSTER_SLOTS = 16_384
_MOST_SHARDS = 1000


@dataclass(frozen=True)
class Server:
    primaries: list[Node]
    is_cluster: bool

    def identity(self) -> ServerIdentity:
        """A Redis Cluster is known by the shard that has its first slot."""
        info, now = _info(self.primaries[0]), time.time()
        ids = (info.get(key, "")[:40] for key in ("run_id", "master_replid", "master_replid2"))
        uptime = info.get("uptime_in_seconds", "")
        # Rounded towards a later start, so that a restart never looks like a second server.
        started = now + 1 - (int(uptime) if uptime.isdecimal() and len(uptime) < 10 else 0)
        known = tuple(each for each in ids if each.strip("0") and each.isalnum())
        return ServerIdentity(known, *(format_time(each, precise=True) for each in (started, now)))

    def memory(self) -> Memory | None:
        every = [_info(node, "memory") for node in self.primaries]
        used, limits = (
            [each.get(key, "") for each in every] for key in ("used_memory", "maxmemory")
        )
        if not all(map(_is_count, used)):
            return None
        has_limit = all(_is_count(each) and int(each) for each in limits)
        return Memory(sum(map(int, used)), sum(map(int, limits)) if has_limit else None)

    def eviction_policies(self) -> set[str]:
        """From INFO, because managed services refuse CONFIG. An unknown policy is empty."""
        return {_info(node, "memory").get("maxmemory_policy", "") for node in self.primaries}


def _is_count(value: str) -> bool:
    return value.isascii() and value.isdecimal() and len(value) < 16


def dial_as_written(address: Address) -> Dial:
    return Dial(address.host, address.port)


@contextmanager
def open_server(
    address: Address, credentials: Credentials, timeout: float, locate: Locate = dial_as_written
) -> Iterator[Server]:
    tls = tls_context(credentials) if address.tls else None
    with ExitStack() as stack:

        def open_node(hop: Address) -> Node:
            node = Node(f"Redis at {hop}", locate(hop), credentials, tls, timeout)
            stack.callback(node.close)
            return node

        try:
            server = _discover(open_node(address), address, open_node)
        except (TypeError, ValueError, LookupError, AttributeError):
            raise RedisFailure(f"{address} does not answer as Redis does") from None
        yield server


def _discover(entry: Node, address: Address, open_node: Callable[[Address], Node]) -> Server:
    def hop(host: bytes | None, port: bytes | int) -> Address:
        # A node that does not know its own address means the one that we came in by.
        known = host and host != b"?"
        return Address(normal_host(host.decode()) if host and known else address.host, int(port))

    info = _info(entry)
    mode = info.get("redis_mode") or info.get("server_mode")
    if mode == "sentinel":
        masters = entry.call("SENTINEL", "MASTERS")
        if len(masters) != 1:
            raise RedisFailure(f"the Sentinel at {address} must list one master, as Ray requires")
        fields = dict(zip(masters[0][::2], masters[0][1::2], strict=True))
        if b"failover_in_progress" in fields[b"flags"]:
            raise Unreachable(f"the Sentinel at {address} is in the middle of a failover")
        entry = open_node(hop(fields[b"ip"], fields[b"port"]))
        info = _info(entry)
    elif mode == "cluster":
        ranges = sorted(entry.call("CLUSTER", "SLOTS"), key=lambda each: each[0])
        if sum(last - first + 1 for first, last, *_ in ranges) != _CLUSTER_SLOTS:
            raise Unreachable(f"the Redis Cluster at {address} does not cover every slot")
        hops = {primary[2]: hop(primary[0], primary[1]) for _, _, primary, *_ in ranges}
        if len(hops) > _MOST_SHARDS:
            raise RedisFailure(f"the Redis Cluster at {address} has too many shards")
        own_id = entry.attempt([("CLUSTER", "MYID")])[0]
        primaries = [entry if id_ == own_id else open_node(each) for id_, each in hops.items()]
        for node in primaries:
            _require_primary(node, _info(node, "replication"))
        return Server(primaries, is_cluster=True)
    _require_primary(entry, info)
    return Server([entry], is_cluster=False)


def _require_primary(node: Node, info: dict[str, str]) -> None:
    """A replica that has not caught up would pass for an empty server."""
    if info.get("role") in ("slave", "replica"):
        raise Unreachable(f"{node.label} is a read-only replica")


def _info(node: Node, *section: str) -> dict[str, str]:
    reply = node.attempt([("INFO", *section)])[0]
    if is_denied(reply):
        return {}
    lines = node.checked(reply, "INFO").decode(errors="replace").splitlines()
    return {name: value for name, _, value in (line.partition(":") for line in lines)}
