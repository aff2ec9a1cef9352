"""Builds and fetches what these tests need, while there is still a network."""

from raywarden.sandbox.real.knative_release import build_knative
from raywarden.sandbox.real.tools import find_tool

if __name__ == "__main__":
    build_knative()
    find_tool("helm", ("kubernetes-helm",))
