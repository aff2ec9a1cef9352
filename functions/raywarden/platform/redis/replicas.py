"""Whether a primary's replicas have what it has. A failover to one that lags undoes a deletion.

Where only WAIT is allowed, a purge writes and deletes one field of its own, to have something to
wait for.
"""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from raywarden.platform.redis.errors import Unreachable
from raywarden.platform.redis.node import Command, Node

# A replica reports its offset once a second, and at once when WAIT asks.
_PATIENCE = 2.0
# Below the shortest timeout that a connection may have.
_WAIT_MS, _PAUSE = 50, 0.02
_REPLICA_LINE = re.compile(rb"^slave\d+:.*\boffset=(\d{1,20})", re.MULTILINE)


def await_replicas(nodes: Iterable[Node], harmless_write: Sequence[Command]) -> None:
    """Raises `Unreachable` unless each connected replica soon has all that was written so far."""
    checks = [(node, _check_for(node, harmless_write)) for node in nodes]
    give_up_at = time.monotonic() + _PATIENCE
    for node, have_caught_up in checks:
        while not have_caught_up():
            if time.monotonic() > give_up_at:
                raise Unreachable(
                    f"a replica of {node.label} has not confirmed the deletion within "
                    f"{_PATIENCE:g} s, so a failover could bring the keys back"
                )
            time.sleep(_PAUSE)


def _check_for(node: Node, harmless_write: Sequence[Command]) -> Callable[[], bool]:
    for read_offsets in (_offsets_by_info, _offsets_by_role):
        if offsets := read_offsets(node):
            return _check_by_offsets(node, read_offsets, *offsets)
    # WAIT counts the replicas that have this connection's writes: for a new connection, all.
    with closing(node.another()) as unused:
        replicas = _wait(unused, 0)
    if not replicas:
        return lambda: True
    # The deletion may have been an earlier connection's.
    node.attempt(harmless_write)
    return lambda: _wait(node, replicas) >= replicas


_Offsets = tuple[int, list[int]] | None


def _check_by_offsets(
    node: Node, read_offsets: Callable[[Node], _Offsets], written: int, at_first: list[int]
) -> Callable[[], bool]:
    def have_caught_up() -> bool:
        if all(offset >= written for offset in at_first):
            return True
        _wait(node, len(at_first))
        _, latest = read_offsets(node) or (0, [])
        # Counted, so that a replica which has just dropped out is not taken to agree.
        return sum(offset >= written for offset in latest) >= len(at_first)

    return have_caught_up


def _wait(node: Node, replicas: int) -> int:
    reply = node.attempt([("WAIT", replicas, _WAIT_MS)])[0]
    return reply if isinstance(reply, int) else 0


def _offsets_by_info(node: Node) -> _Offsets:
    """The primary's, and each replica's. None where they are hidden."""
    reply = node.attempt([("INFO", "replication")])[0]
    info = reply if isinstance(reply, bytes) else b""
    if b"role:slave" in info:
        raise _demoted(node)
    written = re.search(rb"^master_repl_offset:(\d{1,20})", info, re.MULTILINE)
    replicas = [int(offset) for offset in _REPLICA_LINE.findall(info)]
    is_whole = b"connected_slaves:%d" % len(replicas) in info.splitlines()
    if is_whole and (written or not replicas):
        return int(written[1]) if written else 0, replicas
    return None


def _offsets_by_role(node: Node) -> _Offsets:
    match node.attempt([("ROLE",)])[0]:
        case [b"slave", *_]:
            raise _demoted(node)
        case [b"master", int() as written, list() as replicas]:
            return written, list(map(_offset_in_role, replicas))
    return None


def _offset_in_role(replica: object) -> int:
    match replica:
        case [_, _, bytes() as offset] if offset.isdigit() and len(offset) <= 20:
            return int(offset)
    return -1


def _demoted(node: Node) -> Unreachable:
    return Unreachable(f"{node.label} became a replica before the deletion was confirmed")
