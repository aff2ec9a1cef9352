"""The files that the sandbox runs."""

from pathlib import Path

from raywarden.platform.bundle import ROOT

__all__ = ["RESOLVER", "ROOT"]

RESOLVER = Path(__file__).resolve().parent / "resolver"
