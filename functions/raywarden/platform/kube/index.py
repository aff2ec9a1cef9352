"""A few words about each object of one kind, kept current by a watch.

No answer is taken on trust: the asker says how recent it must be, and the objects are listed
again, a page at a time, unless the watch shows that it has come that far.
"""

import threading
import time
import weakref
from collections.abc import Callable

from msgspec import Struct

from raywarden.platform import logs
from raywarden.platform.kube.api import PAGE_SIZE, Kube, KubeError, Resource
from raywarden.platform.kube.objects import Obj, uid_of, version_of

# The API server says how far a quiet watch has come only shortly before that watch ends.
_WATCH_LASTS = 4
_LONGEST_SILENCE = _WATCH_LASTS + 2
# Where one page holds every object, a list is quicker than waiting for that.
_SHORT_WAIT = 0.15


class Entry(Struct, frozen=True):
    key: str
    uid: str
    namespace: str
    name: str
    detail: bytes = b""


class Index:
    def __init__(
        self, kube: Kube, resource: Resource, labels: str, summarise: Callable[[Obj], Entry | None]
    ) -> None:
        self._kube, self._resource, self._labels = kube, resource, labels
        self._summarise = summarise
        self._entries: dict[str, Entry | None] = {}
        self._by_key: dict[str, set[Entry]] = {}
        self._version = 0
        self._is_watched, self._heard_at = False, 0.0
        self._changed, self._listing = threading.Condition(), threading.Lock()

    def find(self, *keys: str) -> list[Entry]:
        with self._changed:
            found = [entry for key in keys for entry in self._by_key.get(key, ())]
        return sorted(found, key=lambda entry: (entry.namespace, entry.name))

    def dismiss(self, entry: Entry) -> None:
        """It is not found again until its summary changes."""
        with self._changed:
            self._unfile(entry)

    def reach(self, version: str) -> None:
        """Returns once it is no older than this resourceVersion, of any kind of object."""
        if self._is_live() and self._version < int(version):
            # Has the API server's own cache move on, which the watch then reports.
            self._kube.census(self._resource, self._labels)
        self._await(lambda: self._is_live() and self._version >= int(version))

    def reach_present(self, latest_known: str = "") -> None:
        """Returns once it is no older than this call.

        On a quiet watch that takes seconds to show. With `latest_known`, an object's version, it
        is enough to have seen that change and to hold as many objects as there are now.
        """
        present, count = self._kube.census(self._resource, self._labels)

        def is_current() -> bool:
            has_seen = bool(latest_known) and self._version >= int(latest_known)
            is_whole = has_seen and self._is_live() and len(self._entries) == count
            return is_whole or self._version >= int(present)

        self._await(is_current)

    def _is_live(self) -> bool:
        return self._is_watched and time.monotonic() - self._heard_at < _LONGEST_SILENCE

    def _await(self, is_current: Callable[[], bool]) -> None:
        with self._changed:
            patience = _LONGEST_SILENCE if len(self._entries) > PAGE_SIZE else _SHORT_WAIT
            self._changed.wait_for(lambda: is_current() or not self._is_live(), patience)
            if is_current():
                return
        # One list at a time, which may well do for those who wait behind it.
        with self._listing:
            if not is_current():
                self._list()

    def _list(self) -> None:
        listed: dict[str, Entry | None] = {}
        version = 0
        for as_of, items in self._kube.pages(self._resource, labels=self._labels):
            version = int(as_of)
            listed |= {uid_of(obj): self._summarise(obj) for obj in items}
        with self._changed:
            if version > self._version or not self._is_watched:
                for uid in self._entries.keys() - listed.keys():
                    self._unfile(self._entries.pop(uid))
                for uid, entry in listed.items():
                    self._put(uid, entry)
                self._version = version
            if not self._is_watched:
                self._is_watched, self._heard_at = True, time.monotonic()
                threading.Thread(target=_follow, args=(weakref.ref(self),), daemon=True).start()
            self._changed.notify_all()

    def _put(self, uid: str, entry: Entry | None) -> None:
        earlier, self._entries[uid] = self._entries.get(uid), entry
        if entry != earlier:
            self._unfile(earlier)
            if entry:
                self._by_key.setdefault(entry.key, set()).add(entry)

    def _unfile(self, entry: Entry | None) -> None:
        if entry and entry in (alike := self._by_key.get(entry.key, set())):
            alike.remove(entry)
            if not alike:
                del self._by_key[entry.key]

    def _watch_once(self) -> bool:
        """False once the watch has broken. The next question then lists, and starts another."""
        how = {"labels": self._labels, "since": str(self._version)}
        try:
            for change, obj in self._kube.changes(self._resource, seconds=_WATCH_LASTS, **how):
                self._note(change, obj)
        except Exception as error:
            cause = error if isinstance(error, KubeError) else type(error).__name__
            logs.debug(f"the watch of {self._resource.plural} has ended: {cause}")
            with self._changed:
                self._is_watched = False
                self._changed.notify_all()
            return False
        self._heard_at = time.monotonic()
        return True

    def _note(self, change: str, obj: Obj) -> None:
        exists = change in ("ADDED", "MODIFIED")
        entry, version = self._summarise(obj) if exists else None, int(version_of(obj))
        with self._changed:
            self._heard_at = time.monotonic()
            # A list may have overtaken the watch.
            if version > self._version:
                if exists:
                    self._put(uid_of(obj), entry)
                elif change == "DELETED":
                    self._unfile(self._entries.pop(uid_of(obj), None))
                self._version = version
            self._changed.notify_all()


def _follow(find_index: "weakref.ref[Index]") -> None:
    """For as long as anybody else holds the index."""
    while (index := find_index()) and index._watch_once():
        del index
