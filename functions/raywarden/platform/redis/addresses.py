"""Redis addresses: parsing them, telling Services from other hosts, and the direct hosts."""

import ipaddress
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

DEFAULT_PORT = 6379

_LABEL = r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?"
_HOST_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*\.?")
_SERVICE_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class BadAddress(ValueError):
    """Its text never repeats the address, which may hold a password."""


@dataclass(frozen=True)
class Address:
    host: str
    port: int = DEFAULT_PORT
    tls: bool = False
    username: str = field(default="", repr=False, compare=False)
    password: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """The address without its credentials, in a form that `parse_address` reads back."""
        return f"rediss://{self}" if self.tls else str(self)


@dataclass(frozen=True)
class Dial:
    host: str
    port: int


@dataclass(frozen=True)
class ServiceName:
    namespace: str
    name: str
    pod: str = ""


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = ip_of(host)
    if address is None:
        return host.rstrip(".") == "localhost"
    return address.is_loopback or address.is_unspecified


def parse_address(value: str) -> Address:
    """The first entry of a comma list, as Ray reads it; also what only KubeRay's Job accepts."""
    first = value.split(",")[0].strip()
    scheme, separator, rest = first.partition("://")
    if not separator:
        scheme, rest = "redis", first
    if scheme.lower() not in ("redis", "rediss"):
        raise BadAddress("has a scheme other than redis:// or rediss://")
    credentials, _, location = rest.rpartition("@")
    location, _, database = location.partition("/")
    if database not in ("", "0"):
        raise BadAddress("names a database or a path, but Ray always uses database 0")
    host, port = _split_port(location)
    if not host:
        raise BadAddress("has no host")
    username, _, password = credentials.partition(":")
    return Address(
        host=normal_host(host),
        port=port or DEFAULT_PORT,
        tls=scheme.lower() == "rediss",
        username=unquote(username),
        password=unquote(password),
    )


def _split_port(location: str) -> tuple[str, int]:
    if location.startswith("["):
        host, bracket, rest = location[1:].partition("]")
        if not bracket or rest[:1] not in ("", ":") or ":" not in host:
            raise BadAddress("has a malformed IPv6 address")
        colon, port = rest[:1], rest[1:]
    elif location.count(":") > 1:
        raise BadAddress("has several colons; write an IPv6 address as [address]:port")
    else:
        host, colon, port = location.partition(":")
    if not colon:
        return host, 0
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise BadAddress("has a port that is not a number from 1 to 65535")
    return host, int(port)


def normal_host(host: str) -> str:
    if "%" not in host and (address := ip_of(host)):
        return str(address)
    if len(host) > 253 or not host.isascii() or not _HOST_NAME.fullmatch(host.lower()):
        hint = "; a $(VARIABLE) in it is not defined" if "$(" in host else ""
        raise BadAddress(f"has a host that is neither a DNS name nor an IP address{hint}")
    return host.lower()


def qualify(host: str, namespace: str, cluster_domain: str) -> str:
    """One spelling for every name of a Service, as a pod in `namespace` would resolve it."""
    if ip_of(host) or is_loopback(host):
        return host
    labels = host.split(".")
    if len(labels) == 1:
        return f"{host}.{namespace}.svc"
    if len(labels) == 2 and labels[-1] == namespace != "svc":
        return f"{host}.svc"
    if host.rstrip(".").endswith(f".svc.{cluster_domain}"):
        return host.rstrip(".").removesuffix(f".{cluster_domain}")
    return host


def service_name(qualified_host: str) -> ServiceName | None:
    labels = qualified_host.split(".")
    if labels[-1] != "svc" or len(labels) not in (3, 4):
        return None
    if not all(_SERVICE_NAME.fullmatch(label) for label in labels):
        return None
    return ServiceName(labels[-2], labels[-3], labels[0] if len(labels) == 4 else "")


@dataclass(frozen=True)
class HostPattern:
    """One entry of RAYWARDEN_DIRECT_HOSTS."""

    hosts: re.Pattern[str] | ipaddress.IPv4Network | ipaddress.IPv6Network
    port: int
    is_exact: bool = False

    def matches(self, host: str, port: int) -> bool:
        if self.port not in (0, port):
            return False
        if isinstance(self.hosts, re.Pattern):
            return self.hosts.fullmatch(host.rstrip(".")) is not None
        address = ip_of(host)
        return address is not None and address in self.hosts


def parse_host_patterns(value: str) -> tuple[HostPattern, ...]:
    patterns = []
    for entry in filter(None, (part.strip().lower() for part in value.split(","))):
        try:
            patterns.append(_host_pattern(entry))
        except ValueError:
            raise ValueError(f"holds {entry[-40:]!r}, which is not a host[:port] pattern") from None
    return tuple(patterns)


def _host_pattern(entry: str) -> HostPattern:
    bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
    host, port = (entry, 0) if bare_ipv6 else _split_port(entry.removesuffix(":*"))
    if "/" in host or ":" in host or ip_of(host):
        return HostPattern(ipaddress.ip_network(host, strict=False), port)
    if host == "*":
        return HostPattern(re.compile(".+"), port)
    if re.fullmatch(r"[0-9]+(\.([0-9]+|\*)){0,2}\.\*", host):
        # As text, `10.0.*` would also match a name that a tenant controls, like 10.0.example.
        fixed = host[: host.index("*") - 1].split(".")
        if not set(host[host.index("*") :]) <= set("*."):
            raise ValueError
        network = ".".join([*fixed, "0", "0", "0"][:4])
        return HostPattern(ipaddress.ip_network(f"{network}/{8 * len(fixed)}"), port)
    normal_host(host.replace("*", "x"))
    # Only a leading `*.` spans dots, so `redis-*.corp` cannot match redis-a.elsewhere.corp.
    lead = r".+\." if host.startswith("*.") else ""
    pieces = host.removeprefix("*.").rstrip(".").split("*")
    return HostPattern(
        re.compile(lead + "[^.]*".join(map(re.escape, pieces))), port, "*" not in host
    )


def is_listed(address: Address, patterns: tuple[HostPattern, ...], cluster_domain: str) -> bool:
    """Whether an administrator lists this qualified address, under any name of its Service."""
    spellings = [address.host]
    if service_name(address.host):
        spellings += [f"{address.host}.{cluster_domain}"]
    return any(pattern.matches(host, address.port) for pattern in patterns for host in spellings)
