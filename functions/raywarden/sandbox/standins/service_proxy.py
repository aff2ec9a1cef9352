"""A stand-in for kube-proxy: passes each connection to a Service on to one of its ready pods."""

import random
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from raywarden.platform.kube.api import Resource
from raywarden.platform.kube.objects import Obj, entries, name_of, namespace_of, text
from raywarden.sandbox.isolation import relay

Address = tuple[str, int]

ENDPOINTS = Resource("v1", "Endpoints", "endpoints")


class ServiceProxy:
    def __init__(self) -> None:
        self._listeners: dict[Address, socket.socket] = {}
        self._endpoints: dict[tuple[str, str], Obj] = {}

    def note_endpoints(self, change: str, endpoints: Obj) -> None:
        """From a watch. Knative gives a dial 50 ms at first, too little to ask the API server."""
        key = namespace_of(endpoints), name_of(endpoints)
        self._endpoints[key] = {} if change == "DELETED" else endpoints

    def expose(self, service: Obj) -> None:
        for port in entries(service, "spec", "ports"):
            if (address := text(service, "spec", "clusterIP")) != "None":
                find = partial(
                    self.ready_pods, namespace_of(service), name_of(service), text(port, "name")
                )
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

    def ready_pods(self, namespace: str, service: str, port_name: str) -> list[Address]:
        return [
            (address["ip"], port["port"])
            for subset in entries(self._endpoints.get((namespace, service)), "subsets")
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
    with client:
        if targets := find_targets():
            relay(client, random.choice(targets))
