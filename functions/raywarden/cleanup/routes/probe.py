"""Trying what a purge would need, and writing nothing. Both routes run this."""

from itertools import compress

from raywarden.cleanup.model import Finding, Probe
from raywarden.platform.redis.errors import Denied
from raywarden.platform.redis.server import Server
from raywarden.ray import keys as layouts
from raywarden.ray import redis_state


def probe(server: Server, storage: str, *, is_thorough: bool) -> Probe:
    """Only a thorough one scans the keyspace, for the oldest layout, when it finds no table."""
    name, has_keys, has_nodes = storage.encode(errors="surrogateescape"), False, False
    for node in server.primaries:
        node.call("SCAN", 0, "COUNT", 1)
        tables = node.attempt([("TYPE", key) for key in layouts.table_keys(name)])
        is_single = redis_state.holds_single_hash(node, name)
        has_keys |= b"hash" in tables or is_single
        present = (tables[layouts.TABLES.index(b"NODE")] == b"hash", is_single)
        for key, fields in compress(layouts.node_tables(name), present):
            has_nodes |= any(redis_state.hash_pages(node, key, "MATCH", fields, count=200))
        if "UNLINK" not in redis_state.ways_to_delete(node, name):
            raise Denied(
                f"{node.label} does not let this user run UNLINK, so a purge would have to take "
                "each table apart with HSCAN, HDEL and DEL"
            )
    has_keys = has_keys or (is_thorough and bool(redis_state.find(server, storage).names))
    finding = Finding.KEYS_FOUND if has_keys else Finding.SIGNED_IN
    return Probe(finding, server=server.identity(), has_nodes=has_nodes)
