"""A fleet as large installs have them: big objects, few of them fault-tolerant, never at rest."""

import itertools
import json
import random
import time
from contextlib import ExitStack
from functools import partial

import yaml

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.bench.common import (
    FUNCTIONS,
    KINDS,
    OPTIONAL,
    control_plane_alone,
    in_parallel,
    medians,
    memory_of,
    note,
    row,
    verdict,
)
from tests.bench.scale import InProcess
from tests.soak.chaos import repeating
from tests.support.in_process import revisit
from tests.support.tenant import Tenant, head_container, metric

_IN_A_NAMESPACE = 30
# Seconds between two steps of one cluster's autoscaler.
_SCALES_EVERY = 300


def realistic(manifest):
    """About 37 KB, of which half is the copy that `kubectl apply` keeps."""
    spec = manifest["spec"]
    spec["enableInTreeAutoscaling"] = True
    spec["workerGroupSpecs"] = [operator.worker_group(name) for name in ("cpu", "gpu", "spot")]
    groups = (each["template"]["spec"]["containers"][0] for each in spec["workerGroupSpecs"])
    for container in (head_container(manifest), *groups):
        container["env"] = [
            {"name": f"APP_SETTING_{n}", "value": f"s3://team-bucket/models/checkpoint-{n}"}
            for n in range(54)
        ]
        container["envFrom"] = [{"secretRef": {"name": "tokens"}}]
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    manifest["metadata"]["annotations"] |= applied
    return manifest


class Fleet(InProcess):
    def __init__(self, box, size):
        super().__init__(box, realistic)
        self.box, self.size = box, size
        self.tenant.secret("tokens", HF_TOKEN="x")
        self.clusters = [*itertools.chain(*in_parallel(self._fill, range(size // _IN_A_NAMESPACE)))]

    def _fill(self, _):
        tenant, made = Tenant(self.box), []
        tenant.secret("tokens", HF_TOKEN="x")
        for number in range(_IN_A_NAMESPACE):
            is_tolerant = number % 10 == 0
            manifest = realistic(tenant.manifest(f"ray-{number}", None if is_tolerant else ""))
            cluster = tenant.launch(manifest, wait=False, has_state=is_tolerant)
            if is_tolerant:
                self.cleanup(revisit(tenant, cluster.name))
            made.append((tenant.namespace, cluster.name))
        return made

    def autoscaling(self, failures):
        def step():
            change = {"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas"}
            answer = self.box.kube.send(
                "PATCH",
                api.RAY_CLUSTERS.path(*random.choice(self.clusters)),
                [change | {"value": random.randrange(6)}],
                headers={"Content-Type": "application/json-patch+json"},
            )
            assert answer.status == 200, answer.status

        return repeating(itertools.repeat(_SCALES_EVERY / self.size), step, failures)

    def start_functions(self):
        rendered = self.box.plane.kubectl("kustomize", ROOT / "infra/overlays/sandbox")
        found = (each for each in yaml.safe_load_all(rendered) if name_of(each) not in OPTIONAL)
        self.box.plane.apply([each for each in found if each["kind"] in FUNCTIONS])
        knative = self.box.knative
        wait_for(lambda: "sweep" in knative.functions and knative.is_ready, "the functions", 180)

    def peak_memory(self):
        """Of each function's processes, from a start that finds twenty deletions to do."""
        doomed = [self.add(is_pinned=number % 2) for number in range(20)]
        self.start_functions()
        in_parallel(lambda cluster: self.tenant.delete(cluster.name), doomed)
        for cluster in doomed:
            self.tenant.wait_until_gone(cluster, 300)
            assert not cluster.keys_left
        # The first sweep finds no baseline at all. The one that is timed finds the fleet at rest.
        for _ in range(2):
            self._await_a_sweep()
            wait_for(lambda: self.box.broker.is_idle, "the revisits", 900)
        functions = self.box.knative.functions
        return {name: self.peak_of(each) for name, each in functions.items()}

    def peak_of(self, function):
        return memory_of(function.processes[0].pid, "VmHWM")

    def _await_a_sweep(self):
        now, name = time.time(), "raywarden_last_sweep_timestamp_seconds"
        wait_for(lambda: time.sleep(1) or self.of_the_sweep(name) > now, "a sweep", 900)

    def of_the_sweep(self, name):
        return metric(self.box.knative.functions["sweep"].urls[0], name)


def fleet(folder):
    """Two control planes, so that the two sizes can take turns.

    One cleanup 30 times. Each namespace has 30 clusters with a head pod, and each is scaled every
    five minutes. Memory is the peak resident size of a function's worker, from its start through 20
    deletions at once and two sweeps.
    """
    failures = []
    with control_plane_alone(folder / "many") as box, ExitStack() as stack:
        many = Fleet(box, 3000)
        size = len(json.dumps(box.kube.get(api.RAY_CLUSTERS, *many.clusters[0]), separators=",:"))
        note("A cluster of that fleet", f"{size / 1000:.0f} KB")
        stack.enter_context(many.autoscaling(failures))
        with control_plane_alone(folder / "few") as other:
            few = Fleet(other, 300)
            with few.autoscaling(failures):
                for kind, is_pinned in KINDS.items():
                    first = many.one_cleanup(is_pinned)
                    took = medians(
                        30,
                        few=partial(few.one_cleanup, is_pinned),
                        many=partial(many.one_cleanup, is_pinned),
                    )
                    measure = f"One cleanup among 3,000, {kind}; among 300"
                    row(measure, took["many"], took["few"], 1.3)
                    note(f"A process's first among 3,000, {kind}", f"{first:.1f} s")
        peaks = many.peak_memory()
        name = max(peaks, key=peaks.get)
        measure = "Peak memory of any function among 3,000, with 20 deletions"
        note(measure, f"{peaks[name]:.0f} MiB, {name}", verdict(peaks[name], 160))
        note("A sweep of 3,000", f"{many.of_the_sweep('raywarden_sweep_duration_seconds'):.1f} s")
    assert not failures, failures
