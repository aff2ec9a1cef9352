"""Reading the heads out of Ray's NODE table, whose values are `GcsNodeInfo` messages."""

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from raywarden.platform.redis_errors import Denied
from raywarden.ray import keys as layouts
from raywarden.ray.ownership import HeadRecord
from raywarden.ray.redis_state import Found, hash_pages

ADDRESS, HOSTNAME, INSTANCE, START_TIME, IS_HEAD = 2, 8, 13, 23, 25
# Ray keeps a thousand dead nodes beside the live ones.
_MOST_ROWS = 50_000
_LATEST_TIME = 2**43


def read_heads(found: Found) -> tuple[HeadRecord, ...] | None:
    """Oldest first. None unless every row can be read."""
    heads, rows = [], 0
    try:
        for node, keys in found.keys.items():
            for key, fields in layouts.node_tables(found.storage):
                for page in (
                    hash_pages(node, key, "MATCH", fields, count=200) if key in keys else ()
                ):
                    if (rows := rows + len(page) // 2) > _MOST_ROWS:
                        return None
                    heads += [head for head in map(decode_head, page[1::2]) if head]
    except (Denied, ValueError):
        return None
    return tuple(sorted(heads, key=lambda head: head.started)) if rows else None


def last_head(found: Found) -> HeadRecord | None:
    return heads[-1] if (heads := read_heads(found)) else None


def decode_head(row: bytes) -> HeadRecord | None:
    """None for a worker. Raises `ValueError` for what is not a node's row."""
    try:
        fields = {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(row))}
    except DecodeError:
        raise ValueError from None
    texts = [fields.get(number, b"") for number in (INSTANCE, HOSTNAME, ADDRESS)]
    started = fields.get(START_TIME)
    is_timed = isinstance(started, int) and 0 < started < _LATEST_TIME
    if not (started and is_timed and all(isinstance(each, bytes) for each in texts)):
        raise ValueError
    instance, hostname, ip = (each.decode(errors="replace") for each in texts)
    return HeadRecord(instance, hostname, ip, started / 1000) if fields.get(IS_HEAD) else None
