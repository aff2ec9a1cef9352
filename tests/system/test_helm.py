"""The real helm against the real API server, and the other ways in which raywarden is removed."""

import json
import os
from functools import partial

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import finalizers_of, label_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real.knative_release import VERSION
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from raywarden.sandbox.standins.knative import Tuning
from raywarden.worker_groups.progress import read_progress
from tests.support.command import started_afresh
from tests.support.deploy import deploy, succeed
from tests.support.helm import CHART, helm
from tests.support.leaving import guarded
from tests.support.tenant import Tenant
from tests.system.test_chart import GOOGLE, OPTIONS

HOME = ("--namespace", names.SYSTEM_NAMESPACE)
VALUES = {"settings": {"directHosts": ["127.0.0.1", "[::1]"], "writerWatch": 1}}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """With nothing of raywarden in it, and the functions on IPv6."""
    crds, folder = os.environ.get("UPSTREAM_CRDS"), tmp_path_factory.mktemp("helm")
    with open_sandbox(folder, crds=crds and ROOT / crds, tuning=Tuning(host="[::1]")) as box:
        succeed("uninstall", "--delete-claims", box=box)
        yield box


@pytest.fixture
def run(box, tmp_path):
    return partial(helm, box=box, home=tmp_path)


def await_running(box, timeout):
    """Until a function has been started with that default, and answers."""

    def is_running():
        function = box.knative.functions["finalizer_cleanup"]
        found = [p.env.get("RAYWARDEN_DEFAULT_TIMEOUT") for p in function.processes]
        return found == [timeout] and box.knative.is_ready and function.is_ready()

    wait_for(is_running, f"the functions, with a timeout of {timeout}", 120)
    uninstallers = partial(
        box.kube.scan, api.PODS, names.SYSTEM_NAMESPACE, fields="status.phase=Running"
    )
    wait_for(lambda: list(uninstallers()), "the uninstaller")


def populate(box):
    tenant = Tenant(box)
    retained = tenant.start("retained", annotations={Annotation.CLEANUP: "retain"})
    expiring = tenant.start(
        "expiring", storage=tenant.namespace, annotations={Annotation.KEY_TTL: "24h"}
    )
    served = tenant.launch(operator.create_cluster_for(box.kube, tenant.owner()))
    stuck = tenant.start("stuck", hold_head=True)
    for cluster in (retained, stuck):
        tenant.delete(cluster.name)
    tenant.claim_in(retained, "Retained")
    wait_for(lambda: all(expiring.redis.ttl(key) > 0 for key in expiring.keys), "the TTL")
    return tenant, retained, expiring, served, stuck


def assert_safely_removed(box, tenant, retained, expiring, served, stuck):
    kinds = "clusterroles,clusterrolebindings,validatingadmissionpolicies"
    kinds += ",roles,rolebindings,serviceaccounts,deployments"
    wait_for(
        lambda: "raywarden" not in box.plane.kubectl("get", kinds, "-A", "-o", "name"),
        "the uninstaller to finish",
        120,
    )
    assert not list(box.kube.scan(knative.KNATIVE_SERVICES))
    left = [*tenant.all(api.RAY_CLUSTERS), *tenant.all(api.RAY_SERVICES)]
    assert [(finalizers_of(each), label_of(each, names.PINNED_LABEL)) for each in left] == [
        ([], "")
    ] * 3
    assert {expiring.redis.ttl(key) for key in expiring.keys} == {-1}
    assert [tenant.claims_of(each)[0].status.phase for each in (retained, stuck)] == [
        "Retained",
        "Owed",
    ]
    tenant.delete(served.name)
    assert (tenant.exists(served), served.is_intact, retained.is_intact) == (False, True, True)


def test_install_upgrade_rollback_uninstall_and_install_again(box, run, servers):
    run("install", "raywarden", CHART, *HOME, "--create-namespace", values=VALUES)
    await_running(box, None)
    on_ipv6 = Tenant(box)
    cluster = on_ipv6.start(redis=servers.redis(host="::1"))
    on_ipv6.delete("ray")
    on_ipv6.wait_until_clean(cluster)
    assert (on_ipv6.all(api.JOBS), on_ipv6.cli("check").returncode) == ([], 0)

    run("upgrade", "raywarden", CHART, *HOME, "--reuse-values", "--set=settings.defaultTimeout=77")
    await_running(box, "77")
    run("rollback", "raywarden", *HOME)
    await_running(box, None)

    tenant, retained, *_, served, _ = present = populate(box)
    group = guarded(Tenant(box))
    group.apply(annotations={Annotation.DRAIN: "old"})
    wait_for(lambda: read_progress(group.latest()), "the drain")
    run("uninstall", "raywarden", *HOME)
    # Only the uninstaller is left to act on it.
    wait_for(lambda: not any(f.processes for f in box.knative.functions.values()), "the functions")
    group.apply(annotations={Annotation.DRAIN_TIMEOUT: "0s"})
    group.await_deletion()
    assert_safely_removed(box, *present)

    run("install", "raywarden", CHART, *HOME, values=VALUES)
    await_running(box, None)
    # Nobody saw what its annotations last said.
    for cluster in (served, retained):
        claim = tenant.claim_in(cluster, "Retained")
        assert tenant.cli("retry", "--purge-retained", "--yes", claim.name).returncode == 0
        tenant.wait_until_clean(cluster)
    succeed("uninstall", "--delete-claims", box=box)
    box.plane.kubectl("delete", "namespace", names.SYSTEM_NAMESPACE, "--ignore-not-found")


def test_deleting_the_rendered_manifests_is_as_safe(box):
    options = ("--image=raywarden", "--set=RAYWARDEN_WRITER_WATCH=1")
    succeed(*options, box=box)
    await_running(box, None)
    present = populate(box)
    done = box.plane.run_kubectl("delete", "-f", "-", stdin=succeed("render", *options).stdout)
    assert "kept on purpose" in done.stderr
    assert_safely_removed(box, *present)


@pytest.mark.parametrize(
    ("version", "result"),
    [("1.16.7", "fail"), ("v1.9.0", "fail"), ("1.17.0", "ok"), ("devel", "warn")],
)
def test_an_old_eventing_is_named_by_check_and_by_both_installs(box, run, version, result):
    def label(value):
        crd = "crd/brokers.eventing.knative.dev"
        box.plane.kubectl("label", "--overwrite", crd, f"{knative.VERSION_LABEL}={value}")

    label(version)
    try:
        checked = started_afresh(
            "check", "--pre", "-o", "json", "--kubeconfig", box.plane.kubeconfig
        )
        rehearsal = ("--dry-run=server", "--take-ownership")
        notes = run("install", "raywarden", CHART, *HOME, *rehearsal).stdout.partition("NOTES:")[2]
        said = deploy("--image=raywarden", box=box).stderr
    finally:
        label(VERSION)
    about = [f["result"] for f in json.loads(checked.stdout) if "Knative Eventing" in f["message"]]
    assert about == ["ok", result]
    assert ["1.17 or later" in each for each in (notes, said)] == [result == "fail"] * 2


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_passes_strict_validation(box, run, option):
    box.plane.run_kubectl("create", "namespace", names.SYSTEM_NAMESPACE)
    values = OPTIONS[option][0] | {"settings": GOOGLE}
    if option == "all":
        values |= {
            "networkPolicy": {"enabled": True},
            "monitoring": {"dashboard": {"enabled": True}},
            "nodeSelector": {"a": "b"},
            "imagePullSecrets": [{"name": "a"}],
        }
    rendered = run(
        "template", "raywarden", CHART, *HOME, "--kube-version=1.34", values=values
    ).stdout
    strictly = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict")
    # In place of any earlier install. Another manager's `Warn` would be added to its `Deny`.
    apply = ("apply", "--field-manager=raywarden", *strictly, "-f", "-")
    assert "server dry run" in box.plane.kubectl(*apply, stdin=rendered)
