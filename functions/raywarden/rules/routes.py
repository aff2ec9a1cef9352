"""Whether a function may dial a Redis itself, and at which address.

A function's network position is not the tenant's. It dials only what the tenant's own pods serve,
or what an administrator has listed.
"""

from dataclasses import dataclass

from raywarden.rules.addresses import Address, ServiceName, is_listed, service_name
from raywarden.rules.objects import Obj, entries, is_deleting, mapping, text
from raywarden.rules.settings import Settings


class NotAllowed(Exception):
    """The direct route is closed for this address."""


@dataclass(frozen=True)
class Dial:
    host: str
    port: int


@dataclass(frozen=True)
class DialPod:
    """A headless Service: one of the pods that it selects."""

    service: ServiceName
    selector: dict[str, str]
    port: int


def has_selector(service: Obj | None) -> bool:
    is_alias = text(service, "spec", "type") == "ExternalName"
    return bool(mapping(service, "spec", "selector")) and not is_alias


def direct_target(
    address: Address, service: Obj | None, own_namespace: str, settings: Settings
) -> Dial | DialPod:
    """`service` is the Service that the qualified `address` names, if there is one."""
    listed = is_listed(address, settings.direct_hosts, settings.cluster_domain)
    name = service_name(address.host)
    if name and service and (listed or (name.namespace == own_namespace and has_selector(service))):
        cluster_ip = text(service, "spec", "clusterIP")
        if cluster_ip == "None" and has_selector(service):
            return DialPod(name, service["spec"]["selector"], address.port)
        # Under IPVS, any other port of a cluster IP leads to the node itself.
        declared = any(
            port.get("port") == address.port for port in entries(service, "spec", "ports")
        )
        if cluster_ip not in ("", "None") and not name.pod and (declared or listed):
            return Dial(cluster_ip, address.port)
    if not listed:
        raise NotAllowed(f"{address} is not listed in RAYWARDEN_DIRECT_HOSTS")
    return Dial(f"{address.host}.{settings.cluster_domain}" if name else address.host, address.port)


def pod_address(target: DialPod, pods: list[Obj]) -> str:
    """The IP that the Service's DNS record would give, or nothing."""
    wanted = target.service.pod
    return next(
        (
            text(pod, "status", "podIP")
            for pod in pods
            if text(pod, "status", "phase") == "Running"
            and not is_deleting(pod)
            and (not wanted or text(pod, "spec", "hostname") == wanted)
        ),
        "",
    )
