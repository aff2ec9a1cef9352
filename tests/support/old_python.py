"""Prints the path of a Python 3.11, the last one that Ray 2.9 was built for."""

import sys

from raywarden.sandbox.real.tools import find_tool

print(
    sys.executable if sys.version_info[:2] == (3, 11) else find_tool("python3.11", ("python=3.11",))
)
