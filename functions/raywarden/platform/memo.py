"""A bounded memory of work already done. Forgetting an entry costs time, never correctness."""

import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

from cachetools import TTLCache

V = TypeVar("V")


class Memo(Generic[V]):
    """An LRU cache with expiry that threads can share."""

    def __init__(self, size: int, seconds: float) -> None:
        self._entries: TTLCache[Hashable, V] = TTLCache(size, seconds)
        self._lock = threading.Lock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._entries)

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Hashable, value: V) -> bool:
        """Says whether another entry had to make room."""
        with self._lock:
            self._entries.expire()
            is_full = key not in self._entries and len(self._entries) >= self._entries.maxsize
            self._entries[key] = value
            return is_full

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)
