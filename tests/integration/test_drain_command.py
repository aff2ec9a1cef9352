"""`raywarden drain`, run by a tenant. `tests/kuberay` runs it against real Ray."""

import json
import re
import signal
import subprocess
import sys

import pytest

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of, owner_reference, version_of
from raywarden.platform.names import Annotation
from raywarden.ray.groups import group_names
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.command import raywarden
from tests.support.leaving import V1, Leaving, guarded


def least_rights(tenant):
    rules = {"edit": ("rayclusters.ray.io", "get,patch"), "see": ("pods,events", "list")}
    for name, (resources, verbs) in rules.items():
        tenant.kubectl("create", "role", name, f"--resource={resources}", f"--verb={verbs}")
        account = f"--serviceaccount={tenant.namespace}:default"
        tenant.kubectl("create", "rolebinding", name, f"--role={name}", account)
    user = f"--as=system:serviceaccount:{tenant.namespace}:default"
    wait_for(lambda: tenant.kubectl("get", "pods", user).returncode == 0, "the rights")
    return f"--kubeconfig={tenant.box.plane.kubeconfig_for(tenant.namespace, 'default')}"


@pytest.mark.parametrize("spec", [{}, V1], ids=["plain", "v1"])
@pytest.mark.slow
def test_the_command_in_a_refusal_works_with_a_tenants_rights(tenant, spec):
    group, kubeconfig = guarded(tenant, **spec), least_rights(tenant)
    words = [*re.search(r"run: raywarden (.*?)\. ", group.apply().stderr)[1].split(), kubeconfig]
    before = version_of(group.cluster)
    planned = raywarden(*words, "--dry-run", "-o", "json")
    row = {"pod": name_of(group.pod), "group": "old", "running": None}
    assert (json.loads(planned.stdout)["pods"], "pods/proxy" in planned.stderr) == ([row], True)
    assert raywarden(*words, stdin="n\n").returncode == 1
    assert version_of(group.cluster) == before

    done = raywarden(*words, "--timeout=1s", "-o", "json", stdin="y\n")
    assert (done.returncode, json.loads(done.stdout)["result"]) == (0, "forced"), done.stderr
    assert (group_names(group.cluster), group.latest()) == (["kept"], None)
    wait_for(lambda: not group.annotation(Annotation.DRAIN_TIMEOUT), "the timeout to go too")

    # Even one that has been left behind is not inherited.
    tenant.annotate("ray", Annotation.DRAIN_TIMEOUT, "old=1s,other=1h")
    group.apply(operator.worker_group("old"))
    again = raywarden(*words, "--yes")
    assert "There is no timeout for old" in again.stderr
    assert group.annotation(Annotation.DRAIN_TIMEOUT) == "other=1h"
    assert (again.returncode, group_names(group.cluster)) == (0, ["kept"]), again.stderr


@pytest.mark.parametrize("ending", ["Ctrl-C", "the group comes back"])
@pytest.mark.slow
def test_watching_ends_and_says_why(tenant, ending):
    group = guarded(tenant)
    words = ["drain", "ray", "old", "--yes", "-n", tenant.namespace, least_rights(tenant)]
    # A test run in the background passes on an ignored SIGINT.
    start = "import signal, runpy; signal.signal(2, signal.default_int_handler); "
    command = [sys.executable, "-c", start + "runpy.run_module('raywarden')", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("is Unknown" in line for line in process.stderr)
            if ending == "Ctrl-C":
                process.send_signal(signal.SIGINT)
            else:
                group.apply(operator.worker_group("old"))
            said, code = process.stderr.read(), process.wait(60)
        finally:
            process.kill()
    if ending == "Ctrl-C":
        assert (code, "The drain goes on" in said) == (130, True)
        tenant.annotate("ray", Annotation.DRAIN_TIMEOUT, "0s")
        group.await_deletion()
    else:
        assert (code, "back in the spec" in said, bool(group.latest())) == (1, True, True)


def test_what_cannot_be_drained_is_refused_before_any_edit(manual):
    group = Leaving(manual)

    def refusal(*words):
        before, done = version_of(group.cluster), manual.cli("drain", "--yes", *words)
        assert (done.returncode != 0, version_of(group.cluster)) == (True, before)
        return done.stderr

    assert "no RayCluster absent" in refusal("absent", "old")
    assert "no worker group olds. It has [kept, old]" in refusal("ray", "olds")
    for spelling in ("raycluster/ray", "rayclusters.ray.io/ray", "RayCluster ray"):
        assert "RayCluster ray has no worker group olds." in refusal(*spelling.split(), "olds")
    assert "only a raycluster can be drained" in refusal("rayservice/ray", "old")
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest("raycluster"))
    assert "raycluster has no worker group ray, olds" in refusal("raycluster", "ray", "olds")
    assert "must be off, or a duration" in refusal("ray", "old", "--timeout=5")
    assert "not watched by raywarden" in refusal("ray", "old")
    manual.patch(api.RAY_CLUSTERS, "ray", {"spec": {"upgradeStrategy": {"type": "Recreate"}}})
    assert "Recreate" in refusal("ray", "old")
    owners = {"ownerReferences": [owner_reference(manual.owner())]}
    manual.patch(api.RAY_CLUSTERS, "ray", {"metadata": owners})
    assert "belongs to RayService app" in refusal("ray", "old")
