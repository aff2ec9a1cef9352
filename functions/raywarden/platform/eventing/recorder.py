"""Each result, told four ways: a Kubernetes Event, a log line, a counter and a CloudEvent."""

import time
from contextlib import suppress

from raywarden.platform import logs, metrics, names
from raywarden.platform.eventing.bus import Bus, new_event
from raywarden.platform.kube.api import EVENTS, Kube, KubeError, Stale
from raywarden.platform.kube.objects import Obj, digest, integer, text
from raywarden.platform.memo import Memo
from raywarden.platform.names import Reason
from raywarden.platform.text import printable
from raywarden.platform.times import format_time, parse_time

COMPONENT = "raywarden"
REPEAT_AFTER = 600
_DETAILS = (
    "claim",
    "owner",
    "storageNamespace",
    "redis",
    "route",
    "keys",
    "bytes",
    "cause",
    "user",
    "durationSeconds",
)
_LONGEST_MESSAGE = 2048
# A command stands at a message's end, and is no longer than this with the deleter's name.
_KEPT_END = 1400


def _fitted(message: str) -> str:
    cut = f"{message[: _LONGEST_MESSAGE - _KEPT_END - 5]} ... {message[-_KEPT_END:]}"
    return message if len(message) <= _LONGEST_MESSAGE else cut


def event_name(about: Obj, reason: Reason, key: str) -> str:
    """The same for every replica and every retry, so that a result is written once."""
    return names.derived_name(about["name"], digest(about["uid"], reason, key, length=16))


class Recorder:
    def __init__(self, kube: Kube, bus: Bus) -> None:
        self._kube = kube
        self._bus = bus
        self._told: Memo[bool] = Memo(10_000, REPEAT_AFTER)
        self._latest: Memo[tuple[str, ...]] = Memo(10_000, REPEAT_AFTER)

    def recent_names(self, uid: str) -> tuple[str, ...]:
        """The last few Events that this process wrote about an object."""
        return self._latest.get(uid) or ()

    def record(
        self,
        about: Obj,
        reason: Reason,
        message: str,
        *,
        key: str,
        places: list[Obj] | None = None,
        is_warning: bool | None = None,
        annotations: dict[str, str] | None = None,
        details: Obj | None = None,
        owner: Obj | None = None,
    ) -> None:
        """Never raises, since no release may wait for an Event.

        The Event goes on the first of `places` that takes it; by default, on `about`. Recording
        the same `key` again only raises the Event's count, at most every `REPEAT_AFTER` seconds.
        `owner` gets a copy of the Event. `details` go into the log line and the CloudEvent.
        """
        name = event_name(about, reason, key)
        if self._told.get(name):
            return
        message = _fitted(printable(message))
        kind = "Warning" if (reason.is_warning if is_warning is None else is_warning) else "Normal"
        log = logs.warning if kind == "Warning" else logs.info
        fields = {
            "reason": reason,
            "object": f"{about['kind']} {about['namespace']}/{about['name']}",
        }
        if self._kube.dry_run:
            self._told.put(name, True)
            log(f"dry run: would report: {message}", **fields)
            return

        count = 1
        event: Obj = {"reason": reason, "type": kind, "message": message}
        metadata = {"name": name, "annotations": annotations}
        for place in places or [about]:
            try:
                count = self._write_patiently(place, event | {"metadata": metadata})
            except KubeError as error:
                logs.info(f"could not write an Event in {place['namespace']}: {error}", **fields)
            else:
                self._told.put(name, True)
                self._latest.put(about["uid"], (*self.recent_names(about["uid"])[-3:], name))
                break
        if not count:
            return
        if owner:
            copy = {"message": _fitted(f"{about['kind']} {about['name']}: {message}")}
            copy_name = names.derived_name(owner["name"], digest(name, length=16))
            with suppress(KubeError):
                self._write(owner, event | copy | {"metadata": metadata | {"name": copy_name}})
        log(message, **fields, **(details or {}))
        metrics.OUTCOMES.labels(reason).inc()
        self._bus.send_later(
            new_event(
                names.OUTCOME_PREFIX + reason,
                "/raywarden",
                event | {"object": about} | dict.fromkeys(_DETAILS) | (details or {}),
                id=f"{name}.{count}",
                subject=f"{about['namespace']}/{about['name']}",
                kind=about["kind"],
                namespace=about["namespace"],
                name=about["name"],
            )
        )

    def _write_patiently(self, place: Obj, event: Obj) -> int:
        try:
            return self._write(place, event)
        except KubeError as error:
            if error.is_refusal:
                raise
        # The first try may have taken effect, and is then still news that nobody has been told.
        return self._write(place, event) or 1

    def _write(self, place: Obj, event: Obj) -> int:
        """The Event's count, or 0 if it has just been written by someone else."""
        now = time.time()
        latest = event | {"lastTimestamp": format_time(now)}
        first = {
            "metadata": event["metadata"] | {"namespace": place["namespace"]},
            "involvedObject": place,
            "source": {"component": COMPONENT},
            "reportingComponent": COMPONENT,
            "firstTimestamp": format_time(now),
            "count": 1,
        }
        try:
            self._kube.create(EVENTS, latest | first)
        except Stale as error:
            earlier = self._kube.get(EVENTS, place["namespace"], event["metadata"]["name"])
            if earlier is None:
                raise error from None
            if now - (parse_time(text(earlier, "lastTimestamp")) or 0) < REPEAT_AFTER:
                return 0
            count = integer(earlier, "count") + 1
            self._kube.patch(EVENTS, earlier, latest | {"count": count})
            return count
        return 1
