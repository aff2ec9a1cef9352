"""A stand-in for kube-proxy: passes each connection to a Service on to one of its ready pods."""

import random
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from raywarden.platform.kube.api import Kube, KubeError, Resource
from raywarden.platform.kube.objects import Obj, entries, name_of, namespace_of, text
from raywarden.sandbox.isolation import relay

Address = tuple[str, int]

ENDPOINTS = Resource("v1", "Endpoints", "endpoints")


class ServiceProxy:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._listeners: dict[Address, socket.socket] = {}

    def expose(self, service: Obj) -> None:
        for port in entries(service, "spec", "ports"):
            if (address := text(service, "spec", "clusterIP")) != "None":
                find = partial(self._ready_pods, service, text(port, "name"))
                self.forward((address, port["port"]), find)

    def forward(self, address: Address, find_targets: Callable[[], list[Address]]) -> None:
        self._close(address)
        listener = self._listeners[address] = socket.create_server(address, backlog=1024)
        threading.Thread(target=_accept, args=(listener, find_targets), daemon=True).start()

    def stop(self) -> None:
        for address in list(self._listeners):
            self._close(address)

    def _close(self, address: Address) -> None:
        """The address of a Service that has gone may be given to another."""
        if listener := self._listeners.pop(address, None):
            # Closing alone would not wake the thread that accepts.
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _ready_pods(self, service: Obj, port_name: str) -> list[Address]:
        endpoints = self._kube.get(ENDPOINTS, namespace_of(service), name_of(service))
        return ready_addresses(endpoints, port_name)


def ready_addresses(endpoints: Obj | None, port_name: str) -> list[Address]:
    return [
        (address["ip"], port["port"])
        for subset in entries(endpoints, "subsets")
        for address in entries(subset, "addresses")
        for port in entries(subset, "ports")
        if text(port, "name") == port_name
    ]


def _accept(listener: socket.socket, find_targets: Callable[[], list[Address]]) -> None:
    with suppress(OSError):
        while True:
            client = listener.accept()[0]
            threading.Thread(target=_pass_on, args=(client, find_targets), daemon=True).start()


def _pass_on(client: socket.socket, find_targets: Callable[[], list[Address]]) -> None:
    with client, suppress(KubeError):
        if targets := find_targets():
            relay(client, random.choice(targets))
