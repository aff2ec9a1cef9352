"""One thread at a time for each object. This saves work; the API server is what keeps order."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import filterfalse

from raywarden.platform.eventing.hints import Cause, Hint

_MOST_REMEMBERED = 8


class Turns:
    def __init__(self, can_skip: Callable[[Hint], bool]) -> None:
        self._can_skip = can_skip
        self._arrived: dict[Hashable, list[Hint]] = {}
        self._lock = threading.Lock()

    def run(self, key: Hashable, hint: Hint, work: Callable[[], None]) -> bool:
        """False, at once, if another thread has `key`. That thread then does the work again."""
        if self._can_skip(hint):
            return True
        with self._lock:
            if key in self._arrived:
                if len(self._arrived[key]) < _MOST_REMEMBERED:
                    self._arrived[key].append(hint)
                return False
            self._arrived[key] = []
        try:
            work()
            while self._is_needed_again(key):
                work()
        except BaseException:
            # The delivery that failed is retried, and stands in for those that arrived meanwhile.
            with self._lock:
                del self._arrived[key]
            raise
        return True

    def has_news(self, key: Hashable) -> bool:
        """For the thread that has `key`. If so, it may stop, and will be made to start again."""
        with self._lock:
            arrived = self._arrived[key]
            if news := next(filterfalse(self._can_skip, arrived), None):
                arrived.append(replace(news, cause=Cause.REVISIT, payload={}))
            return news is not None

    def _is_needed_again(self, key: Hashable) -> bool:
        with self._lock:
            arrived = self._arrived[key]
            if len(arrived) < _MOST_REMEMBERED and all(map(self._can_skip, arrived)):
                del self._arrived[key]
                return False
            self._arrived[key] = []
            return True
