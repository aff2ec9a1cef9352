"""A fleet as large installs have them: big objects, and few of them fault-tolerant."""

import itertools
import json
import os
import random
import time
from contextlib import ExitStack
from functools import partial

import yaml

from raywarden.platform.kube import api
from raywarden.platform.kube.knative import KNATIVE
from raywarden.platform.kube.objects import name_of
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.bench.common import (
    FUNCTIONS,
    KINDS,
    OPTIONAL,
    api_metric,
    control_plane_alone,
    cpu_noted,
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

_LARGE, _SMALL = int(os.environ.get("FLEET", "10000")), 300
_IN_A_NAMESPACE = 25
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

    def _fill(self, part):
        tenant, made = Tenant(self.box), []
        tenant.secret("tokens", HF_TOKEN="x")
        for number in range(_IN_A_NAMESPACE):
            is_tolerant = (part * _IN_A_NAMESPACE + number) % 10 == 0
            manifest = realistic(tenant.manifest(f"ray-{number}", None if is_tolerant else ""))
            if is_tolerant:
                self.cleanup(revisit(tenant, tenant.launch(manifest, wait=False).name))
            else:
                operator.create_head(tenant.kube, tenant.kube.create(api.RAY_CLUSTERS, manifest))
            made.append((tenant.namespace, name_of(manifest)))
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

    def _apply(self, overlay, is_wanted):
        rendered = self.box.plane.kubectl("kustomize", ROOT / "infra/overlays" / overlay)
        self.box.plane.apply(list(filter(is_wanted, yaml.safe_load_all(rendered))))

    def start_functions(self, *without):
        left_out, knative = {*OPTIONAL, *without}, self.box.knative
        self._apply("sandbox", lambda m: m["kind"] in FUNCTIONS and name_of(m) not in left_out)
        wait_for(lambda: "sweep" in knative.functions and knative.is_ready, "the functions", 180)

    def go_standalone(self):
        box, wanted = self.box, ("Role", "RoleBinding", "ClusterRoleBinding", "Deployment")
        for resource in reversed(KNATIVE):
            for each in box.kube.scan(resource):
                box.kube.delete(resource, each)
            wait_for(lambda r=resource: not list(box.kube.scan(r)), "the functions to stop")
        self._apply("sandbox-standalone", lambda each: each["kind"] in wanted)
        wait_for(lambda: box.knative.standalone.revision and box.knative.is_ready, "it", 180)

    def settle(self):
        """The first sweep finds no baseline at all."""
        name = "raywarden_last_sweep_timestamp_seconds"
        for _ in range(2):
            now = time.time()
            wait_for(lambda t=now: time.sleep(1) or self.of_the_sweep(name) > t, "a sweep", 900)
            wait_for(lambda: time.sleep(1) or self.box.broker.is_idle, "the revisits", 1800)

    def first_deletion(self):
        return sum(self.deliveries(self.replica(), is_pinned=False))

    def peak_memory(self, start):
        """Of each function's processes. `start` starts those that are to do twenty deletions."""
        doomed = [self.add(is_pinned=number % 2) for number in range(20)]
        start()
        in_parallel(lambda cluster: self.tenant.delete(cluster.name), doomed)
        for cluster in doomed:
            self.tenant.wait_until_gone(cluster, 300)
            assert not cluster.keys_left
        self.settle()
        functions = self.box.knative.functions.items()
        return {name: memory_of(each.processes[0].pid, "VmHWM") for name, each in functions}

    def bytes_listed(self):
        return api_metric(self.box, "apiserver_response_sizes_sum", verb="LIST")

    def of_the_sweep(self, name):
        return metric(self.box.knative.functions["sweep"].urls[0], name)


def _quiet_minute(*fleets, one_cluster):
    before = [each.bytes_listed() for each in fleets]
    with ExitStack() as stack:
        for each in fleets:
            stack.enter_context(cpu_noted(each.box, f"a quiet minute among {each.size:,}"))
        time.sleep(60)
    for each, earlier in zip(fleets, before, strict=True):
        share = (each.bytes_listed() - earlier) / (each.size * one_cluster)
        measure = f"Bytes listed in a quiet minute among {each.size:,}, in lists of the fleet"
        note(measure, f"{share:.2g}", verdict(share, 0.1))


def fleet(folder):
    """Two control planes, so that the two sizes can take turns. `FLEET` sets the larger.

    Each cluster has a head pod. Outside the quiet minute, each is scaled every five minutes. A
    first deletion is both deliveries to a new handler, 15 times; a later cleanup the second, 30
    times. Memory is a process's peak resident size, from its start through 20 deletions at once.
    """
    failures = []
    with control_plane_alone(folder / "many") as box, ExitStack() as stack:
        many = Fleet(box, _LARGE)
        size = len(json.dumps(box.kube.get(api.RAY_CLUSTERS, *many.clusters[0]), separators=",:"))
        note("A cluster of that fleet", f"{size / 1000:.0f} KB")
        many.start_functions("finalizer-cleanup")
        with control_plane_alone(folder / "few") as other:
            few = Fleet(other, _SMALL)
            few.start_functions("finalizer-cleanup")
            for each in (many, few):
                each.settle()
            _quiet_minute(many, few, one_cluster=size)
            took = many.of_the_sweep("raywarden_sweep_duration_seconds")
            note(f"A sweep of {_LARGE:,} at rest", f"{took:.2f} s")
            stack.enter_context(many.autoscaling(failures))
            with few.autoscaling(failures):
                _compare(many, few)
        peaks = many.peak_memory(many.start_functions)
        name = max(peaks, key=peaks.get)
        measure = f"Peak memory of any function among {_LARGE:,}"
        note(measure, f"{peaks[name]:.0f} MiB, {name}", verdict(peaks[name], 160))
        # The next twenty are for the one process.
        for each in box.knative.functions.values():
            each.pause()
        peak = max(many.peak_memory(many.go_standalone).values())
        note("The same in standalone mode", f"{peak:.0f} MiB", verdict(peak, 160))
    assert not failures, failures


def _compare(many, few):
    among = f"among {many.size:,}; among {few.size}"
    took = medians(15, few=few.first_deletion, many=many.first_deletion)
    row(f"A replica's first deletion {among}", took["many"], took["few"], 1.5)
    for kind, is_pinned in KINDS.items():
        took = medians(
            30, few=partial(few.one_cleanup, is_pinned), many=partial(many.one_cleanup, is_pinned)
        )
        row(f"A later cleanup, {kind}, {among}", took["many"], took["few"], 1.2)
