"""Addresses and names for pods that really listen. All of it is inside the isolated network.

Every Ray node wants the same ports, so each pod has a network namespace of its own, joined to the
sandbox's by a bridge. Pods and Services have loopback or reserved addresses: none is a real host's.
"""

import ipaddress
import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from raywarden.platform.kube.api import SERVICES, Kube
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    label_of,
    mapping,
    name_of,
    namespace_of,
    text,
)
from raywarden.sandbox.isolation import is_isolated, run_tool, system_tool
from raywarden.sandbox.processes import Process, SandboxError

# The sandbox itself as a pod sees it, since 127.0.0.1 is the pod there.
NODE_IP = "127.97.0.1"
_PODS = ipaddress.ip_network("127.97.0.0/16")
# The API server does not proxy to a loopback address. A pod with this annotation gets one from a
# range that is reserved for documentation. So do Knative's, since Endpoints refuse loopback too.
PROXIED = "sandbox.raywarden.dev/proxied"
_PROXIED_PODS = ipaddress.ip_network("192.0.2.0/24")
REVISION_LABEL = "serving.knative.dev/revision"
_PODS_AND_SERVICES = "127.96.0.0/15"
# Or the bridge would take a new one as pods come and go, and open connections would stall.
_BRIDGE_MAC = "02:00:00:00:00:01"
_ROUTE_LOOPBACK = "/proc/sys/net/ipv4/conf/all/route_localnet"


@dataclass(frozen=True)
class Attachment:
    ip: str
    pod: Obj
    hosts: Path
    # Runs what is appended to it in the pod's network.
    enter: list[str]


class PodNetwork:
    def __init__(self, kube: Kube, state: Path) -> None:
        if not is_isolated():
            raise SandboxError(
                "real Ray and Knative run only in a network namespace with no route out"
            )
        self._kube = kube
        self._numbers = itertools.count(2)
        self._attached: dict[str, Attachment] = {}
        self._lock = threading.Lock()
        self._hosts = state / "hosts"
        self._hosts.write_text(self._host_table([], ""))

    def start(self) -> None:
        Path(_ROUTE_LOOPBACK).write_text("1")
        # The local table's route for all of 127/8 would otherwise keep the pods' packets here.
        script = f"""
            link add name pods address {_BRIDGE_MAC} type bridge
            address add {NODE_IP}/32 dev pods scope link
            link set pods up
            route add {_PODS} dev pods src {NODE_IP} table local
            route add {_PROXIED_PODS} dev pods src {NODE_IP} table local
        """
        run_tool("ip", "-batch", "-", stdin=script)
        # For the operator, which finds a dashboard by its Service's name.
        run_tool("mount", "--bind", self._hosts, "/etc/hosts")

    def stop(self) -> None:
        run_tool("umount", "--lazy", "/etc/hosts")
        run_tool("ip", "link", "delete", "pods")

    @contextmanager
    def attach(self, pod: Obj, directory: Path) -> Iterator[Attachment]:
        number = next(self._numbers)
        while str(_PROXIED_PODS[1 + number % 254]) in self._attached:
            number = next(self._numbers)
        is_proxied = PROXIED in annotations_of(pod) or _is_knatives(pod)
        ip = str(_PROXIED_PODS[1 + number % 254] if is_proxied else _PODS[number])
        ready = directory / "network-ready"
        hold = f"open({_ROUTE_LOOPBACK!r}, 'w').write('1'); open({str(ready)!r}, 'w')"
        command = [sys.executable, "-IS", "-c", f"{hold}; import signal; signal.pause()"]
        holder = Process([system_tool("unshare"), "--net", *command], directory / "network.log")
        holder.start()
        try:
            holder.wait_until(ready.exists)
            outer = f"""
                link add name pod{number} type veth peer name eth0 netns {holder.pid}
                link set pod{number} master pods up
            """
            run_tool("ip", "-batch", "-", stdin=outer)
            inner = f"""
                link set lo up
                address add {ip}/32 dev eth0 scope link
                link set eth0 up
                route add {_PODS_AND_SERVICES} dev eth0 src {ip} table local
                route add {_PROXIED_PODS} dev eth0 src {ip} table local
            """
            where = (f"--target={holder.pid}", "--net")
            run_tool("nsenter", *where, system_tool("ip"), "-batch", "-", stdin=inner)
            enter = [system_tool("nsenter"), *where]
            with self._lock:
                attachment = self._attached[ip] = Attachment(ip, pod, directory / "hosts", enter)
            self.refresh_names()
            yield attachment
        finally:
            with self._lock:
                self._attached.pop(ip, None)
            holder.kill()

    def refresh_names(self) -> None:
        with self._lock:
            services = list(self._kube.scan(SERVICES))
            _rewrite(self._hosts, self._host_table(services, ""))
            for each in self._attached.values():
                own = f"{each.ip} {name_of(each.pod)}\n"
                _rewrite(each.hosts, own + self._host_table(services, namespace_of(each.pod)))

    def _host_table(self, services: list[Obj], own_namespace: str) -> str:
        lines = ["127.0.0.1 localhost", f"{NODE_IP} external.test"]
        addresses = {_full_name(service): self._address_of(service) for service in services}
        for service in services:
            name, namespace = name_of(service), namespace_of(service)
            spellings = [f"{name}.{namespace}{end}" for end in (".svc.cluster.local", ".svc", "")]
            spellings += [name] if namespace == own_namespace else []
            alias = text(service, "spec", "externalName")
            if (address := addresses.get(alias or _full_name(service), "")) not in ("", "None"):
                lines.append(" ".join([address, *spellings]))
        return "\n".join(lines) + "\n"

    def _address_of(self, service: Obj) -> str:
        """Only Knative's Services have a proxy. Any other's name leads straight to a pod."""
        selector = mapping(service, "spec", "selector")
        for each in reversed(self._attached.values()):
            is_selected = selector.items() <= mapping(each.pod, "metadata", "labels").items()
            is_beside = namespace_of(each.pod) == namespace_of(service)
            if selector and is_selected and is_beside and not _is_knatives(each.pod):
                return each.ip
        return text(service, "spec", "clusterIP")


def _is_knatives(pod: Obj) -> bool:
    return namespace_of(pod).startswith("knative-") or bool(label_of(pod, REVISION_LABEL))


def _full_name(service: Obj) -> str:
    return f"{name_of(service)}.{namespace_of(service)}.svc.cluster.local"


def _rewrite(file: Path, content: str) -> None:
    """In place, since the file is mounted, and never empty in between."""
    file.touch()
    with file.open("r+") as stream:
        stream.write(content)
        stream.truncate()
