"""`raywarden run`: one deletion against the bus, and its memory in a large fleet."""

import yaml

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins.knative import Tuning
from tests.bench.common import (
    KINDS,
    control_plane_alone,
    default_install,
    mebibytes,
    medians,
    note,
    row,
    verdict,
)
from tests.bench.deletion import deleting
from tests.bench.fleet import Fleet


def standalone_latency(folder):
    alone = open_sandbox(folder / "alone", tuning=Tuning(sweep_period=15), standalone=True)
    with default_install(folder / "bus") as bus, alone as box:
        ways = {"bus": deleting(bus), "alone": deleting(box)}
        for kind, is_pinned in KINDS.items():
            took = medians(20, **{way: lambda f=f, p=is_pinned: f(p) for way, f in ways.items()})
            measure = f"Head gone to cluster gone in standalone mode, {kind}; through the bus"
            row(measure, took["alone"], took["bus"], 1)


class StandaloneFleet(Fleet):
    def start_functions(self):
        rendered = self.box.plane.kubectl("kustomize", ROOT / "infra/overlays/sandbox-standalone")
        wanted = ("Role", "RoleBinding", "ClusterRoleBinding", "Deployment")
        self.box.plane.apply([m for m in yaml.safe_load_all(rendered) if m["kind"] in wanted])
        knative = self.box.knative
        wait_for(lambda: knative.standalone.revision and knative.is_ready, "the process", 180)

    def peak_of(self, function):
        return mebibytes(function.processes[0].pid, "VmHWM")


def standalone_fleet(folder, size=3000):
    failures = []
    with control_plane_alone(folder) as box:
        fleet = StandaloneFleet(box, size)
        with fleet.autoscaling(failures):
            peak = max(fleet.peak_memory().values())
    measure = f"Peak memory in standalone mode among {size:,}, with 20 deletions"
    note(measure, f"{peak:.0f} MiB", verdict(peak, 160))
    assert not failures, failures
