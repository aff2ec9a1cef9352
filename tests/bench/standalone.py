"""`raywarden run`: one deletion against the bus."""

from tests.bench.common import KINDS, default_install, medians, row
from tests.bench.deletion import deleting


def standalone_latency(folder):
    alone = default_install(folder / "alone", standalone=True)
    with default_install(folder / "bus") as bus, alone as box:
        ways = {"bus": deleting(bus), "alone": deleting(box)}
        for kind, is_pinned in KINDS.items():
            took = medians(20, **{way: lambda f=f, p=is_pinned: f(p) for way, f in ways.items()})
            measure = f"Head gone to cluster gone in standalone mode, {kind}; through the bus"
            row(measure, took["alone"], took["bus"], 1)
