"""Anyone may send a ping, so sweeps rest in between. No ping is lost to that."""

import threading
import time
from collections.abc import Callable

# Shorter than the PingSource's period, so that its own pings never wait.
_LONGEST_REST = 10
# From one sweep's start to the next, as a multiple of how long one takes.
_SPACING = 5


class Rests:
    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._clock, self._sleep = clock, sleep
        self._next_in_line, self._turn = threading.Lock(), threading.Lock()
        self._rest_until = self._last_took = 0.0

    def ping(self, sweep: Callable[[], object]) -> None:
        """A sweep begins after this call does. One caller waits for it, on behalf of all others."""
        if not self._next_in_line.acquire(blocking=False):
            return
        with self._turn:
            self._sleep(max(0, self._rest_until - self._clock()))
            self._next_in_line.release()
            started = self._clock()
            sweep()
            took = self._clock() - started
            # One slow sweep, such as the first, says nothing of what the next will cost.
            usual, self._last_took = min(took, self._last_took), took
            self._rest_until = started + min(_SPACING * usual, _LONGEST_REST)
