"""Finding, watching, expiring and removing one storage namespace's keys."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from raywarden.platform.kube.objects import counted
from raywarden.platform.redis.errors import Denied, InUse, RedisFailure, Unreachable
from raywarden.platform.redis.node import Node, is_denied, is_elsewhere, is_read_only
from raywarden.platform.redis.replicas import await_replicas
from raywarden.platform.redis.server import Server
from raywarden.ray import keys as layouts

# About 3 ms of Redis's time for each SCAN, and half the total time that COUNT 1000 takes.
SCAN_COUNT = 5000
_LONGEST_SCAN = 600
_MOST_KEYS = 500_000
_SAMPLED_FIELDS = 128
_MOST_WATCH_CONNECTIONS = 16
_STILL_WRITING = "a live Ray head is still writing to the keys, so they were left alone"


@dataclass
class Found:
    """Ray's keys, by the node that holds them, and how many lookalikes were passed over."""

    storage: bytes
    keys: dict[Node, list[bytes]] = field(default_factory=dict)
    lookalikes: int = 0

    @property
    def names(self) -> list[bytes]:
        return sorted(key for keys in self.keys.values() for key in keys)

    def summary(self, verb: str) -> str:
        count = len(self.names)
        said = f"{verb} {counted(count, 'key')}" if count else "None of Ray's keys are left"
        left = f"; left alone {counted(self.lookalikes, 'key')} that Ray did not write"
        return said + (left if self.lookalikes else "")


def scan(node: Node, *options: bytes | str) -> Iterator[list[bytes]]:
    cursor, give_up_at = b"0", time.monotonic() + _LONGEST_SCAN
    while True:
        match node.call("SCAN", cursor, *options, "COUNT", SCAN_COUNT):
            case [bytes() as cursor, list() as batch]:
                yield batch
            case _:
                raise RedisFailure(f"{node.label} does not answer SCAN as Redis does")
        if cursor == b"0":
            return
        if time.monotonic() > give_up_at:
            raise RedisFailure(f"scanning {node.label} took more than {_LONGEST_SCAN} s")


def find(server: Server, storage_namespace: str) -> Found:
    found = Found(storage_namespace.encode(errors="surrogateescape"))
    for node in server.primaries:
        candidates: set[bytes] = set()
        for batch in scan(node, "MATCH", layouts.scan_pattern(found.storage)):
            for key in batch:
                if layouts.expected_type(key, found.storage):
                    candidates.add(key)
                elif layouts.has_ray_prefix(key, found.storage):
                    found.lookalikes += 1
            if len(candidates) > _MOST_KEYS:
                raise RedisFailure(f"{node.label} holds more than {_MOST_KEYS} such keys")
        ordered = sorted(candidates)
        types = node.call_all([("TYPE", key) for key in ordered])
        keys = found.keys[node] = [
            key
            for key, kind in zip(ordered, types, strict=True)
            if kind == layouts.expected_type(key, found.storage)
        ]
        found.lookalikes += len(ordered) - len(keys) - types.count(b"none")
        if holds_single_hash(node, found.storage):
            keys.append(found.storage)
    return found


def holds_single_hash(node: Node, storage: bytes) -> bool:
    kind = node.attempt([("TYPE", storage)])[0]
    # Ray cannot have written a key that its own user may not touch.
    if is_denied(kind) or is_elsewhere(kind) or node.checked(kind, "TYPE") != b"hash":
        return False
    # Field names alone: the values can run to hundreds of megabytes.
    fields = node.attempt([("HRANDFIELD", storage, _SAMPLED_FIELDS)])[0]
    if is_denied(fields):
        fields = next(filter(None, hash_pages(node, storage)), [])[::2]
    return layouts.is_single_hash(storage, node.checked(fields, "HRANDFIELD"))


def hash_pages(
    node: Node, key: bytes, *options: bytes | str, count: int = 20
) -> Iterator[list[bytes]]:
    cursor, give_up_at = b"0", time.monotonic() + _LONGEST_SCAN
    while time.monotonic() < give_up_at:
        cursor, page = node.call("HSCAN", key, cursor, *options, "COUNT", count)
        yield page
        if cursor == b"0":
            return
    raise RedisFailure(f"reading a hash on {node.label} took more than {_LONGEST_SCAN} s")


def ways_to_delete(node: Node, storage: bytes) -> list[str]:
    """The commands that this user may delete with. Raises on a replica, even one that hides INFO.

    Redis judges a command as it is queued, and the transaction is discarded. Where there are no
    transactions the commands do run, on a key that does not exist.
    """
    ways, key = ("UNLINK", "DEL"), layouts.unused_key(storage)
    role, _, *replies, _ = node.attempt(
        [("ROLE",), ("MULTI",), *((way, key) for way in ways), ("DISCARD",)]
    )
    if any(map(is_read_only, replies)) or (isinstance(role, list) and role[:1] == [b"slave"]):
        raise Unreachable(f"{node.label} is a read-only replica")
    return [way for way, reply in zip(ways, replies, strict=True) if not is_denied(reply)]


def remove(found: Found) -> None:
    """Then checks that no head has brought a table back, and that no failover can."""
    for node, keys in found.keys.items():
        # An empty replica proves nothing, and neither does a server that may be one.
        if not found.names and not ways_to_delete(node, found.storage):
            raise Denied(f"{node.label} does not let this user run UNLINK or DEL on Ray's keys")
        # One key a command, or Redis Cluster answers CROSSSLOT.
        for key, reply in zip(keys, node.attempt([("UNLINK", key) for key in keys]), strict=True):
            if is_denied(reply):
                _drain(node, key)
            else:
                node.checked(reply, "UNLINK")
    for node, keys in found.keys.items():
        if any(kind != b"none" for kind in node.call_all([("TYPE", key) for key in keys])) or (
            b"hash" in node.attempt([("TYPE", key) for key in layouts.table_keys(found.storage)])
        ):
            raise InUse("keys came back after the purge: a live Ray head is writing to them")
    # Also where nothing was found: an earlier attempt's deletion may still be on its way.
    unused = layouts.unused_key(found.storage)
    await_replicas(found.keys, [("HSET", unused, "", ""), ("HDEL", unused, "")])


def _drain(node: Node, key: bytes) -> None:
    """Where UNLINK is not allowed: DEL of a large hash would stall every other client."""
    if node.call("TYPE", key) == b"hash":
        for page in filter(None, hash_pages(node, key)):
            node.call("HDEL", key, *page[::2])
    node.call("DEL", key)


def set_expiry(found: Found, seconds: int) -> None:
    """Zero clears the TTL."""
    for node, keys in found.keys.items():
        node.call_all([("EXPIRE", key, seconds) if seconds else ("PERSIST", key) for key in keys])


def begin_watch(server: Server, found: Found, stack: ExitStack) -> Callable[[], bool]:
    """Returns a function that says whether the keys have been written to since.

    WATCH sees a write even when it changes nothing, and reads no value. It has a connection of its
    own for each group of keys, since a Cluster lets one transaction touch only one slot.
    """
    checks: list[Callable[[], bool]] = []
    for node, keys in found.keys.items():
        groups = [keys] if keys else []
        if server.is_cluster:
            busiest_first = sorted(keys, key=lambda key: not key.endswith((b"@KV", b"_status")))
            groups = [[key] for key in busiest_first[:_MOST_WATCH_CONNECTIONS]]
        for group in groups:
            watcher = node.another()
            stack.callback(watcher.close)
            checks.append(_watch_group(watcher, group))
    return lambda: any(check() for check in checks)


def _watch_group(node: Node, keys: list[bytes]) -> Callable[[], bool]:
    trial = node.attempt([("MULTI",), ("EXEC",), *(("WATCH", key) for key in keys)])
    if not any(isinstance(reply, Exception) for reply in trial):
        return lambda: node.call_all([("MULTI",), ("EXEC",)])[1] is None
    before = _content_digest(node, keys)
    return lambda: _content_digest(node, keys) != before


def _content_digest(node: Node, keys: list[bytes]) -> int:
    """For a user without transactions. The sum does not depend on the order of a scan."""
    total = 0
    for key in keys:
        if node.call("TYPE", key) == b"hash":
            for page in hash_pages(node, key):
                for name, value in zip(page[::2], page[1::2], strict=True):
                    total += int.from_bytes(hashlib.sha256(name + b"\0" + value).digest())
    return total


class WriterWatch:
    """Raises `InUse` for a head that nobody told us about, if it writes while `stack` is open."""

    def __init__(self, server: Server, found: Found, stack: ExitStack) -> None:
        self._server, self._found = server, found
        self._was_written = begin_watch(server, found, stack)

    def linger(self, seconds: float) -> None:
        """Gives an idle head the time to write."""
        time.sleep(seconds)
        if self._present() - set(self._found.names):
            raise InUse(_STILL_WRITING)

    def require_quiet(self) -> None:
        """Good for one call, which should be the last thing before the purge."""
        # With nothing left, what touched the keys was the purge of a cluster that shared them.
        if self._was_written() and self._present():
            raise InUse(_STILL_WRITING)

    def _present(self) -> set[bytes]:
        return set(find(self._server, self._found.storage.decode(errors="surrogateescape")).names)
