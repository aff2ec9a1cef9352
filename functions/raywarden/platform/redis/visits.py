"""The threads of this process that are talking to a Redis."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from raywarden.platform import shares
from raywarden.platform.memo import Memo
from raywarden.platform.redis.errors import Busy
from raywarden.platform.shares import Work

# A thread waits only while places change hands this quickly, so never for a slow server.
_BRISK, _LONGEST_WAIT = 0.4, 2

# The namespace that this thread's visit is for.
TENANT = ContextVar("tenant", default="")


@dataclass(eq=False)
class Visit:
    work: Work
    began: float


class Visits:
    def __init__(self) -> None:
        self._running: list[Visit] = []
        self._changed = threading.Condition()
        self._turned_away: Memo[bool] = Memo(10_000, 600)

    def has_queue(self, server: str) -> bool:
        return bool(self._turned_away.get(server))

    @contextmanager
    def place(self, work: Work) -> Iterator[Visit]:
        """Raises `Busy` if there is no room."""
        with self._changed:
            self._await_room(work, self._running, _LONGEST_WAIT)
            self._running.append(visit := Visit(work, time.monotonic()))
        earlier = TENANT.set(work.namespace)
        try:
            yield visit
        finally:
            TENANT.reset(earlier)
            with self._changed:
                self._running.remove(visit)
                self._changed.notify_all()

    def linger(self, visit: Visit) -> None:
        """Before it sleeps, so that it keeps no deletion from the server."""
        late = visit.work._replace(is_late=True)
        with self._changed:
            if visit.work != late:
                self._await_room(late, [each for each in self._running if each is not visit], 0)
                visit.work = late
                self._changed.notify_all()

    def _await_room(self, work: Work, others: list[Visit], patience: float) -> None:
        give_up_at = time.monotonic() + patience
        while found := shares.crowd(shares.THREADS, [each.work for each in others], work):
            latest = max(others[at].began for at in found.places)
            if (left := min(latest + _BRISK, give_up_at) - time.monotonic()) <= 0:
                self._turned_away.put(work.server, True)
                raise Busy(f"it waits for its turn, since {found.cause}")
            self._changed.wait(left)
