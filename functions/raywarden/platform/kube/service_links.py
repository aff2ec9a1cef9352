"""The variables that the kubelet gives a container for each Service in its namespace."""

import re

from raywarden.platform.kube.objects import Obj, entries, integer, name_of, text

_SUFFIX = re.compile(r"(?=_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_[A-Z_]+)?)$)")
_STEM = re.compile(r"[A-Z0-9]([A-Z0-9_]{0,61}[A-Z0-9])?")
_LONGEST = 160


def services_behind(variable: str) -> list[str]:
    """The names of the Services that could give it: `A_SERVICE_PORT` is `a`'s or `a-service`'s."""
    ends = _SUFFIX.finditer(variable) if len(variable) <= _LONGEST else ()
    stems = (variable[: end.start()] for end in ends)
    return [stem.lower().replace("_", "-") for stem in stems if _STEM.fullmatch(stem)]


def host_variable(service_name: str) -> str:
    return f"{_as_variable(service_name)}_SERVICE_HOST"


def service_variables(service: Obj) -> dict[str, str]:
    ip, stem = text(service, "spec", "clusterIP"), _as_variable(name_of(service))
    if ip in ("", "None"):
        return {}
    found, host = {host_variable(name_of(service)): ip}, f"[{ip}]" if ":" in ip else ip
    for port in entries(service, "spec", "ports"):
        number, protocol = str(integer(port, "port")), text(port, "protocol") or "TCP"
        url, link = f"{protocol.lower()}://{host}:{number}", f"{stem}_PORT_{number}_{protocol}"
        found.setdefault(f"{stem}_SERVICE_PORT", number)
        found.setdefault(f"{stem}_PORT", url)
        if name := text(port, "name"):
            found[f"{stem}_SERVICE_PORT_{_as_variable(name)}"] = number
        found |= {link: url, f"{link}_PROTO": protocol.lower()}
        found |= {f"{link}_PORT": number, f"{link}_ADDR": ip}
    return found


def _as_variable(name: str) -> str:
    return name.upper().replace("-", "_")
