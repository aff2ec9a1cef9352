"""Which Redis keys Ray wrote, in each of its three layouts.

Ray 2.38 and later   `RAY<namespace>@<TABLE>`, a hash per table
Ray 2.3 to 2.37      one hash named `<namespace>`, whose fields start with `<namespace>@`
Ray 2.2 and earlier  a key per record, `<namespace>@...`

A scan pattern only narrows the search. A key counts as Ray's by its whole name and its type.

The one hash is Ray's if a sample of 128 fields all have its prefix.
"""

import re
from collections.abc import Sequence

TABLES = (
    b"KV",
    b"NODE",
    b"JOB",
    b"ACTOR",
    b"ACTOR_TASK_SPEC",
    b"WORKERS",
    b"PLACEMENT_GROUP",
    b"INTERNAL_CONFIG",
)
# The oldest layout has no marker and will never change, so its names are listed in full.
_OLD_TABLES = (*TABLES, b"PROFILE", b"NODE_RESOURCE", b"PLACEMENT_GROUP_SCHEDULE")
_OLD_STRING = re.compile(rb"(%b):.+|:JobCounter" % b"|".join(_OLD_TABLES), re.DOTALL)
_OLD_HASH = re.compile(
    rb"@namespace_[^:]*:.*|(Autoscaler|Dashboard)MetricsAddress|__autoscaling_\w+", re.DOTALL
)
# Any name of this shape, so that a table which a later Ray adds does not leak.
_TABLE = re.compile(rb"[A-Z][A-Z0-9_]*")
_SINGLE_HASH_FIELD = re.compile(rb"[A-Z0-9_]*(:|$)")


def scan_pattern(storage: bytes) -> bytes:
    """Covers the first and third layouts in one pass over the keyspace.

    It opens with their two possible first bytes, so that Redis rejects most keys at once.
    """
    name = storage + b"@"
    return b"[R\\%b]*%b*" % (name[:1], _escaped(name[1:]))


def _escaped(name: bytes) -> bytes:
    return re.sub(rb"([\\*?\[\]])", rb"\\\1", name)


def node_tables(storage: bytes) -> list[tuple[bytes, bytes]]:
    """Where the first two layouts keep their nodes: a hash, and a pattern for its fields."""
    return [(b"RAY%b@NODE" % storage, b"*"), (storage, _escaped(storage) + b"@NODE:*")]


def unused_key(storage: bytes) -> bytes:
    """One that Ray never writes, and that an ACL for its keys covers."""
    return b"RAY%b@raywarden-never-written" % storage


def table_keys(storage: bytes) -> list[bytes]:
    """The keys that a live head would bring back first."""
    return [b"RAY%b@%b" % (storage, table) for table in TABLES]


def expected_type(key: bytes, storage: bytes) -> bytes | None:
    """The type that `key` has if Ray wrote it under `storage`; None if Ray has no such key."""
    prefix, at, rest = key.partition(b"@")
    if at and prefix == b"RAY" + storage:
        if rest == b"JobCounter":
            return b"string"
        return b"hash" if _TABLE.fullmatch(rest) else None
    if at and prefix == storage:
        if _OLD_STRING.fullmatch(rest):
            return b"string"
        return b"hash" if _OLD_HASH.fullmatch(rest) else None
    return None


def is_table(key: bytes) -> bool:
    """Of one of Ray's keys: whether it holds many records, as none in the oldest layout does."""
    return b":" not in key.partition(b"@")[2]


def has_ray_prefix(key: bytes, storage: bytes) -> bool:
    return key.startswith(b"RAY" + storage + b"@")


def is_single_hash(storage: bytes, fields: Sequence[bytes]) -> bool:
    """The second layout's key has no marker in its name, so its fields must vouch for it."""
    prefix = storage + b"@"
    return bool(fields) and all(
        field.startswith(prefix) and _SINGLE_HASH_FIELD.match(field, len(prefix))
        for field in fields
    )


def possible_storage(key: bytes) -> bytes:
    """The storage namespace that `key` would belong to if Ray wrote it."""
    prefix, at, _ = key.partition(b"@")
    if at and prefix.startswith(b"RAY") and expected_type(key, prefix[3:]):
        return prefix[3:]
    return prefix
