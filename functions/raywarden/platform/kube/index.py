"""A mirror whose objects are found by a key.

No answer is taken on trust: the asker says how recent it must be, and the objects are listed
again, a page at a time, unless the watch shows that it has come that far. In place of its first
list, an index can start from another's checkpoint.
"""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from raywarden.platform.kube.api import PAGE_SIZE, WATCH_SLACK, Kube
from raywarden.platform.kube.entry import Entry
from raywarden.platform.kube.mirror import Mirror, Source
from raywarden.platform.kube.objects import Obj, dig, finalizers_of, uid_of
from raywarden.platform.memo import Memo

T = TypeVar("T")

# Where one page holds every object, a list is quicker than waiting for a quiet watch.
_SHORT_WAIT = 0.15


class Checkpoint(Struct, frozen=True):
    """`count` is of all objects. `dismissed` holds fingerprints, one after another."""

    version: int
    count: int
    entries: list[Entry]
    dismissed: bytes


class Filed(Mirror[T]):
    """Each summary may have an entry."""

    def __init__(
        self,
        kube: Kube,
        source: Source,
        summarise: Callable[[Obj], T | None],
        entry_of: Callable[[T], Entry | None],
        on_stall: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(kube, source, summarise, on_stall)
        self._entry_of = entry_of
        self._by_key: dict[str, set[Entry]] = {}
        self._dismissed: dict[str, bytes] = {}

    def find(self, *keys: str) -> list[Entry]:
        with self._changed:
            found = [entry for key in keys for entry in self._by_key.get(key, ())]
        return sorted(found, key=lambda entry: (entry.namespace, entry.name))

    def dismiss(self, entry: Entry) -> None:
        """It is not found again until it changes."""
        with self._changed:
            if entry == self._entry(entry.uid):
                self._unfile(entry)
                self._dismissed[entry.uid] = entry.fingerprint

    def recall(self) -> None:
        """All that has been dismissed is found again."""
        with self._changed:
            for entry in filter(None, map(self._entry, self._dismissed)):
                self._by_key.setdefault(entry.key, set()).add(entry)
            self._dismissed.clear()

    def checkpoint(self) -> Checkpoint | None:
        with self._changed:
            entries = [entry for alike in self._by_key.values() for entry in alike]
            dismissed = b"".join(self._dismissed.values())
            found = Checkpoint(self._version, self._count, entries, dismissed)
            return found if self.is_live else None

    def _entry(self, uid: str) -> Entry | None:
        summary = self._held.get(uid)
        return None if summary is None else self._entry_of(summary)

    def _put(self, uid: str, summary: T | None) -> None:
        earlier = self._entry(uid)
        super()._put(uid, summary)
        if (entry := self._entry(uid)) != earlier:
            self._dismissed.pop(uid, None)
            self._unfile(earlier)
            if entry:
                self._by_key.setdefault(entry.key, set()).add(entry)

    def _unfile(self, entry: Entry | None) -> None:
        if entry and entry in (alike := self._by_key.get(entry.key, set())):
            alike.remove(entry)
            if not alike:
                del self._by_key[entry.key]


class Index(Filed[Entry]):
    def __init__(
        self,
        kube: Kube,
        source: Source,
        summarise: Callable[[Obj], Entry | None],
        find_checkpoint: Callable[[], Checkpoint | None] = lambda: None,
    ) -> None:
        super().__init__(kube, source, summarise, lambda entry: entry)
        self._find_checkpoint = find_checkpoint
        self._dismissed_elsewhere = b""
        self._listing = threading.Lock()
        # By UID, the keys of the last objects that the watch has seen end.
        self.ended: Memo[str] = Memo(2000, 60)

    def fill(self) -> None:
        self._resume()
        self._await(lambda: self.is_live)

    def reach(self, version: str) -> None:
        """Returns once it is no older than this resourceVersion, of any kind of object."""
        is_cold = self._resume()
        if self.is_live and self._version < int(version):
            if is_cold and self._count <= PAGE_SIZE:
                self._end(self._watch)
            else:
                # Has the API server's own cache move on, which the watch then reports.
                self._kube.present(self.source.resource, "default")
        self._await(lambda: self.is_live and self._version >= int(version))

    def reach_present(self, latest_known: str = "") -> None:
        """Returns once it is no older than this call.

        On a quiet watch that takes seconds to show. With `latest_known`, an object's version, it
        is enough to have seen that change and to hold as many objects as there are now.
        """
        self._resume()
        present, count = self._kube.census(self.source.resource, self.source.labels)

        def is_current() -> bool:
            has_seen = bool(latest_known) and self._version >= int(latest_known)
            is_whole = has_seen and self.is_live and self._count == count
            return is_whole or self._version >= int(present)

        self._await(is_current)

    def _resume(self) -> bool:
        """Whether it was cold."""
        self._asked_at = time.monotonic()
        if self.is_live:
            return False
        with self._listing:
            found = None if self.is_live else self._find_checkpoint()
            with self._changed:
                # An answer that has been given must not become older.
                if found and found.version >= self._version:
                    self._dismissed_elsewhere = b""
                    entries = {entry.uid: entry for entry in found.entries}
                    self._start_from(entries, found.version, found.count)
                    self._dismissed_elsewhere = found.dismissed
        return True

    def _await(self, is_current: Callable[[], bool]) -> None:
        self._asked_at = time.monotonic()
        with self._changed:
            is_large = self._count > PAGE_SIZE
            patience = self.source.watch_lasts + WATCH_SLACK if is_large else _SHORT_WAIT
            self._changed.wait_for(lambda: is_current() or not self.is_live, patience)
            if is_current():
                return
        # One list at a time, which may well do for those who wait behind it.
        with self._listing:
            if not is_current():
                # Or the watch could overtake the list, which would then set it back.
                self._end(self._watch)
                self.load()

    def _put(self, uid: str, summary: Entry | None) -> None:
        is_new = summary is not None and summary != self._held.get(uid)
        super()._put(uid, summary)
        known = self._dismissed_elsewhere
        if is_new and summary and known and summary.fingerprint in known:
            self._unfile(summary)

    def _remove(self, obj: Obj) -> None:
        # A watch says the same of an object that has only lost its label.
        is_over = dig(obj, "metadata", "deletionGracePeriodSeconds") == 0 and not finalizers_of(obj)
        if is_over and (entry := self._held.get(uid_of(obj))):
            self.ended.put(entry.uid, entry.key)
        super()._remove(obj)
