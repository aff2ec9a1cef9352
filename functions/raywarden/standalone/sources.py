"""In place of the ApiServerSource and the PingSource.

Each watch resumes where it broke off, with pauses of up to 10 s. At its start and after a 410 it
asks for a sweep.
"""

import threading

import msgspec

from raywarden.platform import names
from raywarden.platform.eventing import wiring
from raywarden.platform.kube.api import NAMESPACES, Kube
from raywarden.platform.kube.objects import Obj, namespace_of, uid_of
from raywarden.platform.kube.watch import Watch
from raywarden.platform.settings import Settings
from raywarden.standalone.dispatch import Dispatcher, Message
from raywarden.standalone.manifests import read_wiring

_LONGEST_PAUSE = 10


def ping(dispatcher: Dispatcher) -> None:
    attributes = wiring.envelope() | {"type": names.PING_TYPE, "source": "/raywarden"}
    dispatcher.publish(names.PING_TYPE, Message(_headers(attributes)))


def _headers(attributes: dict[str, str]) -> dict[str, str]:
    return {f"ce-{name}": value for name, value in attributes.items()}


class Sources:
    def __init__(
        self, settings: Settings, kube: Kube, dispatcher: Dispatcher, period: float
    ) -> None:
        self._settings, self._dispatcher = settings, dispatcher
        self._origin = kube.api.configuration.host
        self._is_stopped, self._sweep_now = False, threading.Event()
        # The sweep is the list that goes with each watch: it finds whatever a gap has hidden.
        self._watches = [
            Watch(
                kube,
                resource,
                self._tell,
                labels=labels,
                on_gap=self._sweep_now.set,
                longest_pause=_LONGEST_PAUSE,
            )
            for resource, labels in read_wiring().watched
        ]
        threading.Thread(target=self._tick, args=(period,), daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        self._sweep_now.set()
        for watch in self._watches:
            watch.stop()

    def _tick(self, period: float) -> None:
        while True:
            self._sweep_now.wait(period)
            self._sweep_now.clear()
            if self._is_stopped:
                return
            ping(self._dispatcher)

    def _tell(self, change: str, obj: Obj) -> None:
        if obj["kind"] == NAMESPACES.kind or self._settings.watches(namespace_of(obj)):
            obj["metadata"].pop("managedFields", None)
            headers = _headers(wiring.change_attributes(change, obj, self._origin))
            headers["content-type"] = "application/json"
            # By UID, so that a namesake does not replace the news of a deletion.
            self._dispatcher.publish(uid_of(obj), Message(headers, msgspec.json.encode(obj)))
