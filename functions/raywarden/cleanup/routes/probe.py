"""Trying what a purge would need, and measuring. It writes nothing, and both routes run it.

The right to delete is tried in a transaction that is discarded, on a key that does not exist.
"""

from collections.abc import Callable, Container
from contextlib import suppress
from itertools import compress

import msgspec
from msgspec.structs import replace

from raywarden.cleanup.model import Finding, Probe
from raywarden.cleanup.model.evidence import Census, storage_tag
from raywarden.platform.redis.errors import Denied, RedisFailure
from raywarden.platform.redis.server import Server
from raywarden.ray import keys as layouts
from raywarden.ray import redis_census, redis_state
from raywarden.ray.sizes import size_of, size_of_tables


def probe(server: Server, storage: str, *, is_thorough: bool) -> Probe:
    """Only a thorough one scans the keyspace, for the oldest layout, when it finds no table."""
    name = storage.encode(errors="surrogateescape")
    has_keys = has_nodes = has_single = False
    for node in server.primaries:
        node.call("SCAN", 0, "COUNT", 1)
        tables = node.attempt([("TYPE", key) for key in layouts.table_keys(name)])
        is_single = redis_state.holds_single_hash(node, name)
        has_keys |= b"hash" in tables or is_single
        has_single |= is_single
        present = (tables[layouts.TABLES.index(b"NODE")] == b"hash", is_single)
        for key, fields in compress(layouts.node_tables(name), present):
            has_nodes |= any(redis_state.hash_pages(node, key, "MATCH", fields, count=200))
        if "UNLINK" not in redis_state.ways_to_delete(node, name):
            raise Denied(
                f"{node.label} does not let this user run UNLINK, so a purge would have to take "
                "each table apart with HSCAN, HDEL and DEL"
            )
    scanned = redis_state.find(server, storage).keys if is_thorough and not has_keys else {}
    finding = Finding.KEYS_FOUND if has_keys or any(scanned.values()) else Finding.SIGNED_IN
    found = Probe(finding, server=server.identity(), has_nodes=has_nodes)
    # Last, since a proxy may hang up on a command that it does not know.
    with suppress(RedisFailure):
        found = replace(found, memory=server.memory())
        size = (
            size_of(scanned) if scanned else size_of_tables(server, name, is_single_hash=has_single)
        )
        found = replace(found, size=size)
    return found


def take_census(
    server: Server, claimed: Container[str], room: int, on_progress: Callable[[int], None]
) -> Census:
    """`claimed` are tags. `room` is for the entries, in bytes of JSON."""
    sizes = redis_census.weigh(server, on_progress)
    known, unknown, rest = dict[str, int | None](), dict[str, int | None](), list[int | None]()
    for storage in sorted(sizes, key=lambda each: sizes[each] or 0, reverse=True):
        tag = storage_tag(storage.decode(errors="surrogateescape"))
        name = tag if tag in claimed else storage.decode(errors="backslashreplace")
        if (cost := len(msgspec.json.encode({name: sizes[storage]}))) <= room:
            (known if tag in claimed else unknown)[name] = sizes[storage]
            room -= cost
        elif tag not in claimed:
            rest.append(sizes[storage])
    rest_size = None if None in rest else sum(filter(None, rest))
    return Census(known, unknown, len(rest), rest_size, server.memory())
