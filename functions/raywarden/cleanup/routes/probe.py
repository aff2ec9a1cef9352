"""Trying what a purge would need, and writing nothing. Both routes run this."""

from raywarden.cleanup.evidence import Finding, Probe
from raywarden.platform.redis_errors import Denied
from raywarden.platform.redis_server import Server
from raywarden.ray import keys as layouts
from raywarden.ray import redis_state


def probe(server: Server, storage: str, *, is_thorough: bool) -> Probe:
    """Only a thorough one scans the keyspace, for the oldest layout, when it finds no table."""
    name, has_keys = storage.encode(errors="surrogateescape"), False
    for node in server.primaries:
        node.call("SCAN", 0, "COUNT", 1)
        tables = node.attempt([("TYPE", key) for key in layouts.table_keys(name)])
        has_keys |= b"hash" in tables or redis_state.holds_single_hash(node, name)
        if "UNLINK" not in redis_state.ways_to_delete(node, name):
            raise Denied(
                f"{node.label} does not let this user run UNLINK, so a purge would have to take "
                "each table apart with HSCAN, HDEL and DEL"
            )
    has_keys = has_keys or (is_thorough and bool(redis_state.find(server, storage).names))
    return Probe(Finding.KEYS_FOUND if has_keys else Finding.SIGNED_IN, server=server.identity())
