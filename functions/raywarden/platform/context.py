"""What a handler works with, built once for each process."""

import base64
import os
import random
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from raywarden.platform import logs
from raywarden.platform.eventing.bus import Bus, revisit_event
from raywarden.platform.eventing.recorder import Recorder
from raywarden.platform.kube.api import (
    CONFIG_MAPS,
    SECRETS,
    SERVICES,
    Kube,
    KubeError,
    Stale,
    connect,
)
from raywarden.platform.kube.entry import Entry
from raywarden.platform.kube.environment import Lookup
from raywarden.platform.kube.index import Checkpoint, Index
from raywarden.platform.kube.mirror import Source
from raywarden.platform.kube.objects import Obj, mapping
from raywarden.platform.kube.service_links import service_variables
from raywarden.platform.memo import Memo
from raywarden.platform.names import Function, is_object_name
from raywarden.platform.redis.visits import Visits
from raywarden.platform.settings import Settings
from raywarden.platform.startup import load_settings

T = TypeVar("T")

_TRIES = 6


class Context:
    def __init__(self, settings: Settings, kube: Kube, bus: Bus) -> None:
        self.settings = settings
        self.bus = bus
        # RAYWARDEN_DRY_RUN has one exception, which needs the client as it was given.
        self.real_kube = kube
        self.kube = kube.as_dry_run() if settings.dry_run else kube
        self.recorder = Recorder(self.kube, bus)
        self.visits = Visits()
        # By the resource's plural, from whoever keeps the fleet's indexes warm.
        self.find_checkpoints: Callable[[], dict[str, Checkpoint]] = dict
        # What this API server has lately refused to select by.
        self.unselectable: Memo[bool] = Memo(4, 600)
        self._indexes: dict[Source, Index] = {}

    def index(self, source: Source, summarise: Callable[[Obj], Entry | None]) -> Index:
        """The same one each time. It costs nothing until it is asked."""
        if source not in self._indexes:
            find, plural = self.find_checkpoints, source.resource.plural
            made = Index(self.kube, source, summarise, lambda: find().get(plural))
            self._indexes.setdefault(source, made)
        return self._indexes[source]

    def revisit(
        self, function: Function, namespace: str, name: str, kind: str = "RayCluster"
    ) -> None:
        """Sooner than the next sweep would."""
        if self.kube.dry_run:
            logs.info(f"dry run: would ask {function} to look at {namespace}/{name}")
        else:
            self.bus.send_later(revisit_event(function, kind, namespace, name))

    def lookup(self, namespace: str) -> Lookup:
        """Reads each Secret, ConfigMap or Service at most once. Make a new one for each visit."""
        seen: dict[tuple[str, str], dict[str, str] | None] = {}

        def read(kind: str, name: str) -> dict[str, str] | None:
            if (kind, name) not in seen:
                seen[kind, name] = self._read_data(kind, namespace, name)
            return seen[kind, name]

        return read

    def _read_data(self, kind: str, namespace: str, name: str) -> dict[str, str] | None:
        if not is_object_name(name):
            return None
        try:
            return read_data(self.kube, kind, namespace, name)
        except KubeError as error:
            if not error.is_refusal:
                raise
            logs.info(f"cannot read {kind} {namespace}/{name}: {error}")
            return None


def read_data(kube: Kube, kind: str, namespace: str, name: str) -> dict[str, str] | None:
    """What that object can give a container."""
    resource = next(each for each in (SECRETS, CONFIG_MAPS, SERVICES) if each.kind == kind)
    found = kube.get(resource, namespace, name)
    if found is None:
        return None
    if resource is SERVICES:
        return service_variables(found)
    return secret_data(found) if resource is SECRETS else mapping(found, "data")


def load_context() -> Context:
    settings = load_settings()
    try:
        return Context(settings, connect(), Bus(os.environ))
    except KubeError as error:
        sys.exit(f"raywarden: {error}")


def secret_data(secret: Obj | None) -> dict[str, str]:
    return {
        key: base64.b64decode(value or "").decode(errors="surrogateescape")
        for key, value in mapping(secret, "data").items()
    }


def secret_fields(values: dict[str, str]) -> dict[str, str]:
    """The other way round."""
    return {
        key: base64.b64encode(value.encode(errors="surrogateescape")).decode()
        for key, value in values.items()
    }


def until_fresh(work: Callable[[], T]) -> T:
    """Runs `work` again, from its first read, when somebody else wrote in between."""
    for attempt in range(_TRIES - 1):
        try:
            return work()
        except Stale:
            time.sleep(random.uniform(0, 0.01 * 2**attempt))
    return work()
