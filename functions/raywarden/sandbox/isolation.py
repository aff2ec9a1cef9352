"""A network namespace with no route out, for everything that runs beside real Ray or Knative.

Both listen on every interface, and Ray contacts a public address to learn its own.
"""

import os
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from raywarden.sandbox.processes import LOOPBACK, SandboxError

# A socket stays in the namespace that it was made in. These were made outside, and not yet bound.
_SOCKETS = "SANDBOX_OUTSIDE_SOCKETS"
_MOST_PUBLISHED = 16
_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def system_tool(name: str) -> str:
    if found := shutil.which(name, path=_PATH):
        return found
    raise SandboxError(f"this needs Linux with util-linux and iproute2, but {name} is missing")


def run_tool(name: str, *arguments: object, stdin: str = "") -> None:
    command = [system_tool(name), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise SandboxError(f"{name} failed: {done.stderr.strip()}")


def is_isolated() -> bool:
    return _SOCKETS in os.environ and not Path("/proc/net/route").read_text().splitlines()[1:]


def isolate(command: Sequence[str], *unshare_options: str) -> NoReturn:
    """Replaces this process with `command`, in network and mount namespaces of its own."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    options = [*as_root, "--net", "--mount", *unshare_options]
    run_tool("unshare", *options, "true")
    outside = [socket.socket().detach() for _ in range(_MOST_PUBLISHED)]
    for descriptor in outside:
        os.set_inheritable(descriptor, True)
    os.environ[_SOCKETS] = " ".join(map(str, outside))
    with_loopback = ["sh", "-c", '"$0" link set lo up && exec "$@"', system_tool("ip")]
    sys.stdout.flush()
    os.execv(system_tool("unshare"), ["unshare", *options, *with_loopback, *command])


def enter_command() -> list[str]:
    """Runs what is appended to it in this process's network, from outside."""
    as_root = ["--user", "--preserve-credentials"] if _is_user_namespace() else []
    return ["nsenter", f"--target={os.getpid()}", *as_root, "--net"]


def _is_user_namespace() -> bool:
    with open("/proc/self/uid_map") as mapping:
        return mapping.read().split()[2] == "1"


def publish(addresses: Sequence[tuple[str, int]]) -> None:
    """Makes each loopback address of this namespace reachable from the machine's, as it is."""
    for address, descriptor in zip(addresses, os.environ[_SOCKETS].split(), strict=False):
        listener = socket.socket(fileno=int(descriptor))
        try:
            listener.bind(address)
        except OSError as error:
            raise SandboxError(f"cannot listen on {LOOPBACK}:{address[1]}: {error}") from None
        listener.listen()
        threading.Thread(target=_accept, args=(listener, address), daemon=True).start()


def _accept(listener: socket.socket, address: tuple[str, int]) -> None:
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], address), daemon=True).start()


def relay(client: socket.socket, address: tuple[str, int]) -> None:
    with suppress(OSError), client, socket.create_connection(address, timeout=5) as server:
        # A watch may be silent for as long as its client likes.
        server.settimeout(None)
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream = threading.Thread(target=_copy, args=(client, server), daemon=True)
        upstream.start()
        _copy(server, client)
        upstream.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
