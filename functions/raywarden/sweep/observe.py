"""Every read of the sweep: a mirror of each kind, and what heads import."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter
from typing import Any, TypeVar

from raywarden.cleanup.model.usage import SCANS
from raywarden.cleanup.observe import fleet
from raywarden.platform import logs, names
from raywarden.platform.checkpoints import Checkpoints
from raywarden.platform.context import Context, read_data
from raywarden.platform.kube import api
from raywarden.platform.kube.entry import Entry
from raywarden.platform.kube.index import Filed
from raywarden.platform.kube.mirror import Mirror, Source
from raywarden.platform.kube.objects import Obj
from raywarden.platform.times import HOUR
from raywarden.ray.fault_tolerance import ADDRESS_VARIABLE
from raywarden.serve.timer import DRIFT_LABEL
from raywarden.sweep import outlines

T = TypeVar("T")

_TIME_FOR_IMPORTS = 3


class Watched:
    def __init__(self, context: Context, on_stall: Callable[[], None]) -> None:
        self._context = context
        kube, settings = context.kube, context.settings

        def mirror(summarise: Callable[[Obj], T | None], source: Source) -> Mirror[T]:
            return Mirror(kube, source, summarise, on_stall)

        def marks_of(resource: api.Resource, labels: str = "") -> Source:
            return Source(resource, labels, metadata_only=True)

        entry_of, of_owner = attrgetter("entry"), partial(outlines.of_owner, settings)
        self.clusters = Filed(kube, fleet.CLUSTERS, _of_cluster, entry_of, on_stall)
        self.heads = Filed(kube, fleet.HEADS, _of_head, entry_of, on_stall)
        self.claims = mirror(
            outlines.of_claim, Source(api.CLAIMS, namespace=settings.namespace, watch_lasts=4)
        )
        self.services = mirror(of_owner, Source(api.RAY_SERVICES))
        self.jobs = mirror(of_owner, marks_of(api.RAY_JOBS))
        self.requests = mirror(outlines.of_request, marks_of(api.VIEWS, names.REQUEST_LABEL))
        self.baselines = mirror(outlines.of_baseline, marks_of(api.REVISIONS, names.BASELINE_LABEL))
        self.timers = mirror(outlines.of_timer, marks_of(api.REVISIONS, DRIFT_LABEL))
        self._audit_at = {
            each: _next_audit() for each in vars(self).values() if isinstance(each, Mirror)
        }
        # Those that do import a Redis, or cannot be asked.
        self._asked: set[Entry] = set()

    @property
    def are_all_live(self) -> bool:
        return all(mirror.is_live for mirror in self._audit_at)

    def checkpoints(self) -> Checkpoints:
        found = ((each.source.resource, each.checkpoint()) for each in (self.clusters, self.heads))
        return {resource.plural: checkpoint for resource, checkpoint in found if checkpoint}

    def claimed_clusters(self) -> Iterator[Obj]:
        """Among others, perhaps. Their metadata comes much sooner than a list of the fleet."""
        if self.clusters.is_live:
            return (each.unpacked() for each in self.clusters.summaries())
        how: Obj = {"labels": names.CLAIMED_LABEL, "metadata_only": True}
        return self._context.kube.scan(api.RAY_CLUSTERS, **how)

    def scans(self) -> Obj:
        with suppress(api.KubeError):
            home = self._context.settings.namespace
            return self._context.kube.get(api.CONFIG_MAPS, home, SCANS) or {}
        return {}

    def audit(self) -> None:
        """Lists one kind again about once an hour, without holding up a sweep."""
        for mirror, due in self._audit_at.items():
            if time.monotonic() >= due:
                self._audit_at[mirror] = _next_audit()
                threading.Thread(target=_load, args=(mirror,), daemon=True).start()
                return

    def dismiss_importers(self) -> None:
        """Here, or every replica would read all their Secrets at its first deletion."""
        give_up_at, read = time.monotonic() + _TIME_FOR_IMPORTS, cache(self._read)
        indexes: tuple[Filed[Any], ...] = (self.clusters, self.heads)
        found = [(index, each) for index in indexes for each in index.find(fleet.PERHAPS_IMPORTED)]
        self._asked &= {entry for _, entry in found}
        for index, entry in found:
            if time.monotonic() > give_up_at:
                return
            if entry not in self._asked:
                with suppress(api.KubeError):
                    if self._may_import(entry, partial(read, entry.namespace)):
                        self._asked.add(entry)
                    else:
                        index.dismiss(entry)

    def _may_import(
        self, entry: Entry, lookup: Callable[[str, str], dict[str, str] | None]
    ) -> bool:
        try:
            return fleet.imports_redis(entry, lookup) is not False
        except api.KubeError as error:
            if not error.is_refusal:
                raise
            # Outside the chosen namespaces, no other function may read it either.
            return self._context.settings.watches(entry.namespace)

    def _read(self, namespace: str, kind: str, name: str) -> dict[str, str] | None:
        """Only the keys that a prefix could make the address's, and none of the values."""
        is_named = names.is_object_name(name)
        data = read_data(self._context.kube, kind, namespace, name) if is_named else None
        return data and {key: "" for key in data if ADDRESS_VARIABLE.endswith(key)}


def if_readable(mirror: Mirror[T]) -> list[T]:
    """For what must not keep the deadlines from being found."""
    try:
        return mirror.summaries()
    except api.KubeError as error:
        logs.warning(f"swept without the {mirror.source.resource.plural}: {error}")
        return []


def _of_cluster(cluster: Obj) -> outlines.Cluster:
    return outlines.of_cluster(cluster, fleet.cluster_entry(cluster))


def _of_head(pod: Obj) -> outlines.Head:
    return outlines.of_head(pod, fleet.head_entry(pod))


def _next_audit() -> float:
    return time.monotonic() + HOUR * random.uniform(0.75, 1.25)


def _load(mirror: Mirror[Any]) -> None:
    try:
        mirror.load()
        if isinstance(mirror, Filed):
            mirror.recall()
    except api.KubeError as error:
        logs.info(f"cannot list the {mirror.source.resource.plural} again: {error}")
