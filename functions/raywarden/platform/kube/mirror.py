"""A small summary of each object of one kind, filled by a list and kept current by a watch.

It lists again only when its watch has expired or stalled. A watch has stalled when it is silent
past its end, or ends short of a resourceVersion that the API server gave before the one before it.
"""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from raywarden.platform import logs
from raywarden.platform.kube.api import WATCH_SLACK, Kube, KubeError, Resource
from raywarden.platform.kube.objects import Obj, uid_of, version_of

T = TypeVar("T")

_UNASKED_FOR = 300
_PAUSE = 0.5


class Source(NamedTuple):
    """The API server says how far a quiet watch has come only shortly before that watch ends."""

    resource: Resource
    labels: str = ""
    namespace: str = ""
    metadata_only: bool = False
    watch_lasts: int = 12


class Mirror(Generic[T]):
    """With `on_stall` it looks after its watch. Without, the first fault ends that."""

    def __init__(
        self,
        kube: Kube,
        source: Source,
        summarise: Callable[[Obj], T | None],
        on_stall: Callable[[], None] | None = None,
    ) -> None:
        self.source = source
        self._kube, self._summarise, self._on_stall = kube, summarise, on_stall
        self._held: dict[str, T] = {}
        self._version = self._count = self._owed = 0
        # Tells the present watch from earlier ones, whose threads may still be reading.
        self._watch: object | None = None
        self._heard_at = self._asked_at = 0.0
        self._changed = threading.Condition()

    @property
    def is_live(self) -> bool:
        silence = time.monotonic() - self._heard_at
        return self._watch is not None and silence < self.source.watch_lasts + WATCH_SLACK

    def summaries(self) -> list[T]:
        self._asked_at = time.monotonic()
        if not self.is_live:
            self.load()
        with self._changed:
            return list(self._held.values())

    def load(self) -> None:
        """Lists, and watches from there."""
        source, listed, version, count = self.source, dict[str, T](), 0, 0
        how: Obj = {"labels": source.labels, "metadata_only": source.metadata_only}
        for as_of, items in self._kube.pages(source.resource, source.namespace, **how):
            version = int(as_of)
            for obj in items:
                count += 1
                if (summary := self._summarise(obj)) is not None:
                    # So that a second list takes no more memory than the first.
                    earlier = self._held.get(uid_of(obj))
                    listed[uid_of(obj)] = earlier if earlier and earlier == summary else summary
        self._start_from(listed, version, count)

    def _start_from(self, listed: dict[str, T], version: int, count: int) -> None:
        with self._changed:
            for uid in self._held.keys() - listed.keys():
                self._put(uid, None)
            for uid, summary in listed.items():
                self._put(uid, summary)
            self._version, self._count, self._owed = version, count, 0
            self._watch, self._heard_at = (watch := object()), time.monotonic()
            self._changed.notify_all()
        threading.Thread(target=_follow, args=(weakref.ref(self), watch), daemon=True).start()

    def _put(self, uid: str, summary: T | None) -> None:
        if summary is None:
            self._held.pop(uid, None)
        elif summary != self._held.get(uid):
            self._held[uid] = summary

    def _remove(self, obj: Obj) -> None:
        self._put(uid_of(obj), None)

    def _watch_once(self, watch: object) -> bool:
        """Whether to watch again."""
        try:
            return self._read_changes(watch)
        except Exception as error:
            cause = error if isinstance(error, KubeError) else type(error).__name__
            logs.debug(f"the watch of {self.source.resource.plural} has ended: {cause}")
            can_resume = isinstance(error, KubeError) and error.status != 410
            if not (self._on_stall and can_resume):
                return self._end(watch)
            time.sleep(_PAUSE)
            return self._watch is watch and (self.is_live or self._end(watch, self._on_stall))

    def _read_changes(self, watch: object) -> bool:
        source, began = self.source, time.monotonic()
        if self._watch is not watch or began - self._asked_at > _UNASKED_FOR:
            return self._end(watch)
        home = source.namespace or "default"
        present = self._kube.present(source.resource, home) if self._on_stall else 0
        for change, obj in self._kube.changes(
            source.resource,
            source.namespace,
            labels=source.labels,
            since=str(self._version),
            seconds=source.watch_lasts,
            metadata_only=source.metadata_only,
        ):
            summary = self._summarise(obj) if change in ("ADDED", "MODIFIED") else None
            with self._changed:
                if self._watch is not watch:
                    return False
                self._note(change, obj, summary)
        if time.monotonic() - began < source.watch_lasts - 1:
            raise KubeError(0, "it was closed early")
        with self._changed:
            if self._watch is watch and self._version >= self._owed:
                self._heard_at, self._owed = time.monotonic(), present
                return True
        return self._end(watch, self._on_stall)

    def _note(self, change: str, obj: Obj, summary: T | None) -> None:
        self._heard_at = time.monotonic()
        if change == "DELETED":
            self._remove(obj)
        elif change != "BOOKMARK":
            self._put(uid_of(obj), summary)
        self._count += (change == "ADDED") - (change == "DELETED")
        self._version = max(self._version, int(version_of(obj)))
        self._changed.notify_all()

    def _end(self, watch: object, then: Callable[[], None] | None = None) -> bool:
        """The next question lists, and starts another."""
        with self._changed:
            if self._watch is not watch:
                return False
            self._watch = None
            self._changed.notify_all()
        if then:
            then()
        return False


def _follow(find_mirror: "weakref.ref[Mirror[Any]]", watch: object) -> None:
    """For as long as anybody else holds the mirror."""
    while (mirror := find_mirror()) and mirror._watch_once(watch):
        del mirror
