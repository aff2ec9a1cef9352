"""How much of a Redis some keys take, by Redis's own estimate."""

from collections.abc import Mapping, Sequence

from raywarden.platform.redis.node import Node, is_elsewhere
from raywarden.platform.redis.server import Server
from raywarden.ray import keys as layouts

# A table with more fields is estimated from these, which takes Redis about a millisecond.
_SAMPLES = 10_000
# Likewise for the oldest layout, which has a key for each record.
_MOST_KEYS = 500


def sizes_of(node: Node, keys: Sequence[bytes]) -> list[int | None]:
    """None where the server refuses to say, as managed ones may."""
    replies = node.attempt([("MEMORY", "USAGE", key, "SAMPLES", _SAMPLES) for key in keys])
    absent = (0 if each is None or is_elsewhere(each) else each for each in replies)
    return [each if isinstance(each, int) and 0 <= each < 2**50 else None for each in absent]


def size_of(keys: Mapping[Node, Sequence[bytes]]) -> int | None:
    total = 0
    for node, own in keys.items():
        sample = own[:: len(own) // _MOST_KEYS + 1]
        sizes = sizes_of(node, sample)
        if None in sizes:
            return None
        total += sum(filter(None, sizes)) * len(own) // (len(sample) or 1)
    return total


def size_of_tables(server: Server, storage: bytes, *, is_single_hash: bool) -> int | None:
    """Without a scan, so only of the tables that today's Ray has."""
    keys = [*layouts.table_keys(storage), *([storage] if is_single_hash else [])]
    return size_of(dict.fromkeys(server.primaries, keys))
