"""Every Ray storage namespace on a Redis, found in one pass over its keys."""

from collections.abc import Callable

from raywarden.platform.redis.errors import RedisFailure
from raywarden.platform.redis.node import Node, is_denied
from raywarden.platform.redis.server import Server
from raywarden.ray import keys as layouts
from raywarden.ray.redis_state import Found, holds_single_hash, scan
from raywarden.ray.sizes import sizes_of

_MOST_STORAGES = 200_000


def count_keys(server: Server) -> int:
    sizes = (node.attempt([("DBSIZE",)])[0] for node in server.primaries)
    return sum(size for size in sizes if isinstance(size, int))


def census(server: Server, on_progress: Callable[[int], None]) -> list[Found]:
    groups: dict[bytes, dict[Node, set[bytes]]] = {}
    for node in server.primaries:
        for batch in scan(node):
            for key in _written_by_ray(node, batch):
                groups.setdefault(layouts.possible_storage(key), {}).setdefault(node, set()).add(
                    key
                )
            on_progress(len(batch))
    return [
        Found(storage, {node: sorted(keys) for node, keys in by_node.items()})
        for storage, by_node in sorted(groups.items())
    ]


def _written_by_ray(node: Node, batch: list[bytes]) -> list[bytes]:
    expected = {key: layouts.expected_type(key, layouts.possible_storage(key)) for key in batch}
    named = [key for key, kind in expected.items() if kind]
    types = node.attempt([("TYPE", key) for key in named])
    # One field of each rules out nearly every other key without a round trip of its own.
    plain = [key for key in batch if b"@" not in key]
    samples = node.attempt([("HRANDFIELD", key) for key in plain])
    return [key for key, kind in zip(named, types, strict=True) if kind == expected[key]] + [
        key
        for key, field in zip(plain, samples, strict=True)
        if (is_denied(field) or (isinstance(field, bytes) and field.startswith(key + b"@")))
        and holds_single_hash(node, key)
    ]


def weigh(server: Server, on_progress: Callable[[int], None]) -> dict[bytes, int | None]:
    """The size of each storage namespace. It keeps no key in memory."""
    sizes: dict[bytes, int | None] = {}
    for node in server.primaries:
        for batch in scan(node):
            keys = _written_by_ray(node, batch)
            for key, size in zip(keys, sizes_of(node, keys), strict=True):
                earlier = sizes.get(storage := layouts.possible_storage(key), 0)
                sizes[storage] = None if size is None or earlier is None else earlier + size
            if len(sizes) > _MOST_STORAGES:
                raise RedisFailure(f"{node.label} has over {_MOST_STORAGES} storage namespaces")
            on_progress(len(batch))
    return sizes
