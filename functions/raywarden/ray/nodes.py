"""Reading the heads out of Ray's NODE table, whose values are `GcsNodeInfo` messages."""

from collections.abc import Iterator

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from raywarden.platform.bounds import MIB
from raywarden.platform.redis.errors import Denied, TooLarge
from raywarden.platform.redis.replies import LARGEST_REPLY
from raywarden.ray import keys as layouts
from raywarden.ray.ownership import HeadRecord, NodeTable
from raywarden.ray.redis_state import Found, hash_pages

ADDRESS, HOSTNAME, INSTANCE, START_TIME, IS_HEAD = 2, 8, 13, 23, 25
# Ray keeps a thousand dead nodes beside the live ones.
_MOST_ROWS, _MOST_HEADS = 250_000, 5000
# A real row is under 1 KiB. Decoded, one can be thirty times its size.
_LARGEST_ROW = 256 * 2**10
# Longer than any name that Kubernetes gives.
_LONGEST_NAME = 300
_LATEST_TIME = 2**43


def read_nodes(found: Found) -> NodeTable:
    heads, has_odd_rows, problem = list[HeadRecord](), False, ""
    try:
        for number, row in enumerate(_rows(found)):
            if number >= _MOST_ROWS or len(heads) >= _MOST_HEADS:
                problem = f"has more than {_MOST_ROWS} rows or {_MOST_HEADS} heads"
                break
            if len(row) > _LARGEST_ROW:
                problem = f"is too large to read: a row has more than {_LARGEST_ROW // 2**10} KiB"
                break
            try:
                heads += filter(None, [decode_head(row)])
            except ValueError:
                has_odd_rows = True
    except TooLarge:
        problem = f"is too large to read: a page of it has more than {LARGEST_REPLY // MIB} MiB"
    except Denied:
        problem = "may not be read by this Redis user, who needs HSCAN"
    return NodeTable(tuple(sorted(heads, key=lambda head: head.started)), problem, has_odd_rows)


def _rows(found: Found) -> Iterator[bytes]:
    for node, keys in found.keys.items():
        for key, fields in layouts.node_tables(found.storage):
            for page in hash_pages(node, key, "MATCH", fields, count=200) if key in keys else ():
                yield from page[1::2]


def last_head(found: Found) -> HeadRecord | None:
    table = read_nodes(found)
    return table.heads[-1] if table.heads and not table.problem else None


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
    instance, hostname, ip = (each[:_LONGEST_NAME].decode(errors="replace") for each in texts)
    return HeadRecord(instance, hostname, ip, started / 1000) if fields.get(IS_HEAD) else None
