"""Whether a function may dial a Redis itself, and at which address.

A function's network position is not the tenant's. It dials only what the tenant's own pods serve,
or what an administrator has listed.
"""

from dataclasses import dataclass

from raywarden.platform.kube.objects import Obj, entries, is_deleting, mapping, text
from raywarden.platform.redis.addresses import Address, Dial, ServiceName, is_listed, service_name
from raywarden.platform.redis.errors import NotAllowed
from raywarden.platform.settings import Settings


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
    domain, name = settings.cluster_domain, service_name(address.host)
    listed = is_listed(address, settings.direct_hosts, domain)
    unlisted = NotAllowed(f"{address} is not listed in RAYWARDEN_DIRECT_HOSTS")
    if not (name and service):
        if not listed:
            raise unlisted
        return Dial(f"{address.host}.{domain}" if name else address.host, address.port)

    if not has_selector(service):
        # Its owner decides where it leads, so no wildcard may vouch for it.
        exact = tuple(pattern for pattern in settings.direct_hosts if pattern.is_exact)
        if not is_listed(address, exact, domain):
            raise unlisted
        if alias := text(service, "spec", "externalName"):
            target = Address(alias.rstrip("."), address.port)
            if not is_listed(target, settings.direct_hosts, domain):
                raise NotAllowed(
                    f"{target}, behind {address}, is not listed in RAYWARDEN_DIRECT_HOSTS"
                )
            return Dial(alias, address.port)
    elif not (listed or name.namespace == own_namespace):
        raise unlisted

    cluster_ip = text(service, "spec", "clusterIP")
    if cluster_ip == "None":
        selector = mapping(service, "spec", "selector")
        by_name = Dial(f"{address.host}.{domain}", address.port)
        return DialPod(name, selector, address.port) if selector else by_name
    # Under IPVS, any other port of a cluster IP leads to the node itself.
    if name.pod or not any(
        (port.get("port"), port.get("protocol", "TCP")) == (address.port, "TCP")
        for port in entries(service, "spec", "ports")
    ):
        raise NotAllowed(f"Service {name.namespace}/{name.name} does not serve {address}")
    return Dial(cluster_ip, address.port)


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
