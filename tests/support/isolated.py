"""Runs a command in a network namespace that has only loopback, and ends all that it started.

Ray contacts a public address to learn its own, whatever its flags say.
"""

import fcntl
import os
import shutil
import socket
import struct
import sys

from raywarden.sandbox.tools import find_tool

_INSIDE = "--inside"
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def is_isolated():
    with open("/proc/net/route") as routes:
        return not routes.readlines()[1:]


def main(arguments):
    if arguments[0] == _INSIDE:
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
        os.execv(arguments[1], arguments[1:])
    if not shutil.which("unshare"):
        sys.exit("real Ray runs only in a Linux network namespace, which needs `unshare`")
    # While there is still a network to download them over.
    for tool in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "redis-server"):
        find_tool(tool)
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    options = [*as_root, "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    again = [sys.executable, "-m", __spec__.name, _INSIDE]
    os.execvp("unshare", ["unshare", *options, *again, *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
