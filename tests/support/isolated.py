"""Runs a command in a network namespace with no route out, and ends all that it started."""

import sys

from raywarden.sandbox.isolation import isolate
from raywarden.sandbox.real.tools import fetch_servers

if __name__ == "__main__":
    fetch_servers()
    isolate(sys.argv[1:], "--pid", "--fork", "--mount-proc", "--kill-child")
