"""Finding, watching, expiring and removing one storage namespace's keys."""

import hashlib
import heapq
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import groupby

from raywarden.platform.bounds import MIB
from raywarden.platform.kube.objects import counted
from raywarden.platform.redis.errors import Denied, InUse, RedisFailure, TooLarge, Unreachable
from raywarden.platform.redis.node import Node, is_denied, is_elsewhere, is_read_only
from raywarden.platform.redis.replicas import await_replicas
from raywarden.platform.redis.server import Server
from raywarden.ray import keys as layouts

# About 3 ms of Redis's time for each SCAN, and half the total time that COUNT 1000 takes.
SCAN_COUNT = 5000
_LONGEST_SCAN = 600
# Together they fit the Job's 128 MiB.
MOST_KEYS, MOST_KEY_BYTES = 500_000, 40 * MIB
_MANY_KEYS, _MANY_KEY_BYTES = 10_000, MIB
_KEYS_AT_ONCE = 5000
# Redis compares each key of a WATCH with all that the connection already watches.
MOST_WATCHED = 5000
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

    @property
    def count(self) -> int:
        return sum(map(len, self.keys.values()))

    def summary(self, verb: str) -> str:
        count = self.count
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
    """Raises `Busy` for a great many keys while other threads hold as many."""
    found = Found(storage_namespace.encode(errors="surrogateescape"))
    count = size = 0
    for node in server.primaries:
        keys = found.keys[node] = []
        for batch in _rays_keys(node, found):
            keys += batch
            count, size = count + len(batch), size + sum(map(len, batch))
            if count > _MANY_KEYS or size > _MANY_KEY_BYTES:
                node.hold_much()
            if count > MOST_KEYS or size > MOST_KEY_BYTES:
                _drop_repeats(keys)
                count = found.count
                size = sum(len(key) for each in found.keys.values() for key in each)
            if count > MOST_KEYS or size > MOST_KEY_BYTES:
                raise TooLarge(
                    f"the state on {node.label} is too large: it has more than {MOST_KEYS:,} keys, "
                    f"or {MOST_KEY_BYTES // MIB} MiB of their names"
                )
        _drop_repeats(keys)
    return found


def _drop_repeats(keys: list[bytes]) -> None:
    """SCAN may give a key twice. A set would take half as much memory again."""
    keys.sort()
    keys[:] = [key for key, _ in groupby(keys)]


def _rays_keys(node: Node, found: Found) -> Iterator[list[bytes]]:
    """Some at a time. The lookalikes are counted in `found`."""
    for candidates in _candidates(node, found):
        types = node.call_all([("TYPE", key) for key in candidates])
        keys = [
            key
            for key, kind in zip(candidates, types, strict=True)
            if kind == layouts.expected_type(key, found.storage)
        ]
        found.lookalikes += len(candidates) - len(keys) - types.count(b"none")
        yield keys
    if holds_single_hash(node, found.storage):
        yield [found.storage]


def _candidates(node: Node, found: Found) -> Iterator[set[bytes]]:
    """Gathered across pages, so that an ordinary state's types take one round trip."""
    candidates, size = set[bytes](), 0
    for batch in scan(node, "MATCH", layouts.scan_pattern(found.storage)):
        for key in batch:
            if layouts.expected_type(key, found.storage):
                candidates.add(key)
                size += len(key)
            elif layouts.has_ray_prefix(key, found.storage):
                found.lookalikes += 1
        if len(candidates) >= _KEYS_AT_ONCE or size > _MANY_KEY_BYTES:
            yield candidates
            candidates, size = set(), 0
    yield candidates


def _batches(found: Found) -> Iterator[tuple[Node, list[bytes]]]:
    """A command and a reply for every key at once would take more memory than the keys."""
    for node, keys in found.keys.items():
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            yield node, keys[start : start + _KEYS_AT_ONCE]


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
    """A page is emptied when the next is asked for."""
    cursor, give_up_at = b"0", time.monotonic() + _LONGEST_SCAN
    while time.monotonic() < give_up_at:
        cursor, page = node.call("HSCAN", key, cursor, *options, "COUNT", count)
        yield page
        # Or two pages would be in memory while the next is read.
        page.clear()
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
    for node in found.keys:
        # An empty replica proves nothing, and neither does a server that may be one.
        if not found.count and not ways_to_delete(node, found.storage):
            raise Denied(f"{node.label} does not let this user run UNLINK or DEL on Ray's keys")
    for node, keys in _batches(found):
        # One key a command, or Redis Cluster answers CROSSSLOT.
        for key, reply in zip(keys, node.attempt([("UNLINK", key) for key in keys]), strict=True):
            if is_denied(reply):
                _drain(node, key)
            else:
                node.checked(reply, "UNLINK")
    tables = [("TYPE", key) for key in layouts.table_keys(found.storage)]
    if any(
        kind != b"none"
        for node, keys in _batches(found)
        for kind in node.call_all([("TYPE", key) for key in keys])
    ) or any(b"hash" in node.attempt(tables) for node in found.keys):
        raise InUse("keys came back after the purge: a live Ray head is writing to them")
    # Also where nothing was found: an earlier attempt's deletion may still be on its way.
    unused = layouts.unused_key(found.storage)
    await_replicas(found.keys, [("HSET", unused, "", ""), ("HDEL", unused, "")])


def _drain(node: Node, key: bytes) -> None:
    """Where UNLINK is not allowed: DEL of a large hash would stall every other client."""
    if node.call("TYPE", key) == b"hash":
        # A few huge values are quick to free; it is many fields that take time.
        with suppress(TooLarge):
            for page in filter(None, hash_pages(node, key)):
                node.call("HDEL", key, *page[::2])
    node.call("DEL", key)


def set_expiry(found: Found, seconds: int) -> None:
    """Zero clears the TTL."""
    for node, keys in _batches(found):
        node.call_all([("EXPIRE", key, seconds) if seconds else ("PERSIST", key) for key in keys])


def begin_watch(server: Server, found: Found, stack: ExitStack) -> Callable[[], bool]:
    """Returns a function that says whether the keys have been written to since.

    WATCH sees a write even when it changes nothing, and reads no value. It has a connection of its
    own for each group of keys, since a Cluster lets one transaction touch only one slot.
    """
    checks: list[Callable[[], bool]] = []
    for node, keys in found.keys.items():
        watched = heapq.nsmallest(MOST_WATCHED, keys, key=_quietness)
        groups = [watched] if watched else []
        if server.is_cluster:
            groups = [[key] for key in watched[:_MOST_WATCH_CONNECTIONS]]
        for group in groups:
            watcher = node.another()
            stack.callback(watcher.close)
            checks.append(_watch_group(watcher, group))
    return lambda: any(check() for check in checks)


def _quietness(key: bytes) -> tuple[bool, bool]:
    """An idle head writes to these first. Only the oldest layout has more keys than are watched."""
    return not key.endswith((b"@KV", b"_status")), not layouts.is_table(key)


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
            total += sum(map(_page_digest, hash_pages(node, key)))
    return total


def _page_digest(page: list[bytes]) -> int:
    total = 0
    for name, value in zip(page[::2], page[1::2], strict=True):
        digest = hashlib.sha256(name + b"\0")
        digest.update(value)
        total += int.from_bytes(digest.digest())
    return total


class WriterWatch:
    """Raises `InUse` for a head that nobody told us about, if it writes while `stack` is open."""

    def __init__(self, server: Server, found: Found, stack: ExitStack) -> None:
        self._server, self._found = server, found
        self._was_written = begin_watch(server, found, stack)

    def linger(self, seconds: float) -> None:
        """Gives an idle head the time to write."""
        time.sleep(seconds)
        known = self._found.names
        for key in self._present():
            place = bisect_left(known, key)
            if known[place : place + 1] != [key]:
                raise InUse(_STILL_WRITING)

    def require_quiet(self) -> None:
        """Good for one call, which should be the last thing before the purge."""
        # With nothing left, what touched the keys was the purge of a cluster that shared them.
        if self._was_written() and next(self._present(), None) is not None:
            raise InUse(_STILL_WRITING)

    def _present(self) -> Iterator[bytes]:
        for node in self._server.primaries:
            for batch in _rays_keys(node, Found(self._found.storage)):
                yield from batch
