"""The image's command: the Functions Framework, listening on IPv6 too where the pod has it."""

import os
import socket

from functions_framework._cli import _cli

if __name__ == "__main__":
    if socket.has_dualstack_ipv6():
        os.environ.setdefault("HOST", "[::]")
    _cli()
