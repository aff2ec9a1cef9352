"""The sandbox's cluster DNS, loaded into each process that stands in for a pod.

Service names come from SANDBOX_HOSTS. Everything that is not on loopback fails to resolve, so a
manifest that names a real host reaches nothing.
"""

import ipaddress
import json
import os
import socket
from typing import Any

# `external.test` is this machine under a name that is not among the direct hosts.
_HOSTS = dict.fromkeys(("localhost", "external.test"), "127.0.0.1")
_HOSTS |= json.loads(os.environ.get("SANDBOX_HOSTS", "{}"))
_resolve = socket.getaddrinfo


def _getaddrinfo(host: Any, *arguments: Any, **options: Any) -> Any:
    name = host.decode() if isinstance(host, bytes) else host
    address = _HOSTS.get(str(name).rstrip("."), name)
    try:
        is_local = ipaddress.ip_address(address).is_loopback
    except ValueError:
        is_local = False
    if not is_local:
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    return _resolve(address, *arguments, **options)


socket.getaddrinfo = _getaddrinfo
