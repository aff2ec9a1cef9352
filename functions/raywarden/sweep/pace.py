"""Which of the revisits that are due to send now. No I/O."""

import threading
from collections import Counter
from collections.abc import Iterable

from raywarden.platform.memo import Memo
from raywarden.platform.names import Function
from raywarden.platform.settings import Settings
from raywarden.platform.times import DAY, growing_interval
from raywarden.sweep.decide import Revisit, Urgency

_LONGEST_PACE = 120
# A replica's threads. Fewer revisits form no queue.
_A_QUEUE = 32
# The broker gives a delivery no longer, and a function may be unable to answer.
_LONGEST_QUEUED = 120


class Pace:
    """For what may be found again and again with nothing to be done."""

    def __init__(self, settings: Settings) -> None:
        # A dry run stores no timer, so the pod that holds one in memory must be kept awake.
        self._period = min(settings.serve_cache_expiry / 2, 30 if settings.dry_run else DAY)
        # When each was first and last sent.
        self._sent: Memo[tuple[float, float]] = Memo(50_000, DAY)

    def is_due(self, revisit: Revisit, now: float) -> bool:
        if revisit.urgency < Urgency.UNCLAIMED:
            return True
        first, last = self._sent.get(revisit) or (now, 0)
        is_due = now - last >= growing_interval(last - first, least=0, most=_LONGEST_PACE)
        if revisit.urgency is Urgency.SERVE:
            # Settled services are all checked at once, so that their function can sleep in between.
            is_news = last - first < min(_LONGEST_PACE, self._period)
            is_due = (is_due and is_news) or now // self._period != last // self._period
        if is_due:
            self._sent.put(revisit, (first, now))
        return is_due

    def forget(self, revisit: Revisit) -> None:
        self._sent.drop(revisit)


class Backlog:
    """The revisits that are still queued.

    No broker tells. So a long run of them is followed by a probe, and counts as queued until the
    function has answered that probe or a later one. A deadline is always sent again.
    """

    def __init__(self) -> None:
        self._queued: dict[tuple[object, ...], tuple[int, float]] = {}
        self._probes = 0
        self._lock = threading.Lock()

    def has(self, revisit: Revisit) -> bool:
        return revisit.urgency is not Urgency.DEADLINE and revisit.target in self._queued

    def follow(self, sent: Iterable[Revisit], now: float) -> list[tuple[Function, int]]:
        """The probes to send behind these, by their numbers."""
        with self._lock:
            self._probes += 1
            silent = {key[0] for key, (_, at) in self._queued.items() if now - at > _LONGEST_QUEUED}
            self._queued = {key: each for key, each in self._queued.items() if key[0] not in silent}
            targets = {each.target for each in sent}
            counts = Counter(target[0] for target in targets)
            behind = {target[0] for target in self._queued}
            behind |= {function for function, count in counts.items() if count > _A_QUEUE}
            self._queued |= {each: (self._probes, now) for each in targets if each[0] in behind}
            return [(Function(str(each)), self._probes) for each in behind]

    def passed(self, function: str, number: int) -> None:
        with self._lock:
            queued = self._queued.items()
            self._queued = {
                key: each for key, each in queued if key[0] != function or each[0] > number
            }
