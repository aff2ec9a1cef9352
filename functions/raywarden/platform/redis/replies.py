"""Reading Redis's replies within bounds, and the few places for threads that hold large ones.

The client's own parsers allocate whatever a reply's first line announces. This one reads RESP2,
and judges each size before it reads what follows.
"""

import io
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from redis import exceptions
from redis._parsers import BaseParser

from raywarden.platform.bounds import MIB, TooLong, TooMany
from raywarden.platform.budget import return_freed_memory
from raywarden.platform.redis.errors import Busy
from raywarden.platform.redis.visits import TENANT

LARGEST_REPLY, MOST_ELEMENTS = 32 * MIB, 250_000
# Above a page of SCAN, so that ordinary work needs no place.
_LARGE_REPLY, _MANY_ELEMENTS = MIB, 20_000
_LONGEST_LINE, _DEEPEST = 2**16, 10
PLACES = 2

# By thread, and by the namespace that it works for.
_holders = Counter[tuple[int, str]]()
_holders_lock = threading.Lock()


class Place:
    """A connection's right to hold much. A thread's count as one, and a tenant has only one."""

    def __init__(self) -> None:
        self._holder: tuple[int, str] | None = None

    def take(self) -> None:
        if self._holder is None:
            holder = threading.get_ident(), TENANT.get()
            with _holders_lock:
                has_one = holder[1] and any(tenant == holder[1] for _, tenant in _holders)
                if holder not in _holders and (has_one or len(_holders) >= PLACES):
                    raise Busy("other very large states are being read")
                _holders[holder] += 1
            self._holder = holder
            return_freed_memory()

    def leave(self) -> None:
        if self._holder is not None:
            return_freed_memory()
            with _holders_lock:
                _holders[self._holder] -= 1
                if not _holders[self._holder]:
                    del _holders[self._holder]
            self._holder = None


class _Stream(io.RawIOBase):
    def __init__(self, receive: Callable[[Any], int]) -> None:
        self._receive = receive

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._receive(buffer):
            return size
        raise exceptions.ConnectionError("closed")


class Replies(BaseParser):
    """The limits are for all that is read between two calls of `begin`."""

    def __init__(self, socket_read_size: int) -> None:
        self.place = Place()
        self._buffer_size = socket_read_size
        self._size = self._elements = 0

    def begin(self) -> None:
        self._size = self._elements = 0

    def on_connect(self, connection: Any) -> None:
        self._stream = io.BufferedReader(_Stream(connection._sock.recv_into), self._buffer_size)

    def on_disconnect(self) -> None:
        """The stream owns no socket, and the next connection replaces it."""

    def read_response(self, **_: object) -> object:
        return self._read(0)

    def _read(self, depth: int) -> object:
        line = self._stream.readline(_LONGEST_LINE)
        kind, rest = line[:1], line[1:-2]
        if not line.endswith(b"\r\n") or depth > _DEEPEST:
            raise exceptions.InvalidResponse
        if kind == b":":
            return int(rest[:21])
        if kind in b"$*":
            count = int(rest[:21])
            if count < 0:
                return None
            if kind == b"*":
                self._count(0, count)
                return [self._read(depth + 1) for _ in range(count)]
            self._count(count, 0)
            value = self._stream.read(count)
            self._stream.read(2)
            return value
        self._count(len(rest), 0)
        if kind == b"+":
            return rest
        if kind != b"-":
            raise exceptions.InvalidResponse
        error = self.parse_error(rest[:1000].decode(errors="replace"))  # type: ignore[no-untyped-call]
        if isinstance(error, exceptions.ConnectionError):
            raise error
        return error

    def _count(self, size: int, elements: int) -> None:
        self._size += size
        self._elements += elements
        if self._size > _LARGE_REPLY or self._elements > _MANY_ELEMENTS:
            if self._size > LARGEST_REPLY:
                raise TooLong(LARGEST_REPLY)
            if self._elements > MOST_ELEMENTS:
                raise TooMany(MOST_ELEMENTS, "elements")
            self.place.take()
