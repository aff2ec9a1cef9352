"""A bounded queue with one entry for each key, threads that work it off, and retries."""

import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from raywarden.platform import logs

T = TypeVar("T")


@dataclass(slots=True)
class _Entry(Generic[T]):
    item: T
    size: int
    version: float
    failures: int = 0
    due_at: float = 0


class WorkQueue(Generic[T]):
    """`work` says whether it is done with an item. If not, it gets it again after each of `pauses`.

    With `in_order`, a key's next item waits until the work on its last has ended.
    """

    def __init__(
        self,
        work: Callable[[T], bool],
        *,
        threads: int,
        most: int,
        most_bytes: int = 0,
        pauses: Sequence[float] = (),
        give_up: Callable[[T], None] = lambda _: None,
        in_order: bool = False,
    ) -> None:
        self._work, self._give_up, self._pauses = work, give_up, pauses
        self._most, self._most_bytes, self._in_order = most, most_bytes, in_order
        self._most_threads, self._threads = threads, 0
        self._ready: dict[Hashable, _Entry[T]] = {}
        self._resting: dict[Hashable, _Entry[T]] = {}
        self._running: list[Hashable] = []
        self._bytes, self._is_closed = 0, False
        lock = threading.RLock()
        self._has_work, self._has_ended = threading.Condition(lock), threading.Condition(lock)

    def __len__(self) -> int:
        """What waits, and what is being worked on."""
        with self._has_work:
            return len(self._ready) + len(self._resting) + len(self._running)

    def put(self, key: Hashable, item: T, *, size: int = 0, version: float = 0) -> bool:
        """It takes the place of the key's waiting item, unless that is newer. False if full."""
        with self._has_work:
            earlier = self._ready.get(key) or self._resting.get(key)
            if earlier and earlier.version > version:
                return True
            growth = size - (earlier.size if earlier else 0)
            has_room = earlier or len(self) < self._most
            if self._is_closed or not has_room or self._bytes + growth > self._most_bytes:
                return False
            self._bytes += growth
            self._resting.pop(key, None)
            self._ready[key] = _Entry(item, size, version)
            # Only as many as are needed, since each costs memory.
            if self._threads < min(self._most_threads, len(self._running) + len(self._ready)):
                self._threads += 1
                threading.Thread(target=self._serve, daemon=True).start()
            self._has_work.notify()
            return True

    def hurry(self) -> None:
        """What has failed gets its last try now, and nothing gets another."""
        with self._has_work:
            self._pauses = ()
            self._ready |= self._resting
            self._resting.clear()
            self._has_work.notify_all()

    def wait_until_empty(self, timeout: float) -> bool:
        with self._has_ended:
            return self._has_ended.wait_for(lambda: not len(self), timeout)

    def close(self, timeout: float) -> None:
        """Forgets what waits, and lets what has begun end."""
        with self._has_work:
            self._is_closed, self._pauses = True, ()
            self._ready.clear()
            self._resting.clear()
            self._has_work.notify_all()
        self.wait_until_empty(timeout)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        if not (taken := self._take()):
            return False
        key, entry = taken
        is_over = self._try(self._work, entry.item)
        if not is_over and entry.failures >= len(self._pauses):
            self._try(self._give_up, entry.item)
        with self._has_work:
            self._running.remove(key)
            is_replaced = key in self._ready or key in self._resting
            if is_over or is_replaced or entry.failures >= len(self._pauses):
                self._bytes -= entry.size
            else:
                entry.due_at = time.monotonic() + self._pauses[entry.failures]
                entry.failures += 1
                self._resting[key] = entry
            self._has_ended.notify_all()
        return True

    @staticmethod
    def _try(call: Callable[[T], bool | None], item: T) -> bool:
        try:
            return bool(call(item))
        except Exception as error:
            logs.crash(error)
            return False

    def _take(self) -> tuple[Hashable, _Entry[T]] | None:
        with self._has_work:
            while not self._is_closed:
                now = time.monotonic()
                for key in [key for key, each in self._resting.items() if each.due_at <= now]:
                    self._ready[key] = self._resting.pop(key)
                for key in self._ready:
                    if not (self._in_order and key in self._running):
                        self._running.append(key)
                        entry = self._ready.pop(key)
                        # This may have been the one thread that knew when the next is due.
                        if self._ready or self._resting:
                            self._has_work.notify()
                        return key, entry
                soonest = min((each.due_at for each in self._resting.values()), default=None)
                self._has_work.wait(soonest and soonest - now)
            return None
