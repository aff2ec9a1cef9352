"""Installing in standalone mode, changing the mode, and removing it."""

from functools import partial

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import finalizers_of, name_of, uid_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.standalone.lease import LEASES
from tests.support.deploy import succeed
from tests.support.helm import CHART, helm
from tests.support.tenant import Tenant

HOME = names.SYSTEM_NAMESPACE
VALUES = {"settings": {"directHosts": ["127.0.0.1"], "writerWatch": 1}}


def await_mode(box, mode):
    stand_in = box.knative

    def is_running():
        services = list(box.kube.scan_if_served(knative.KNATIVE_SERVICES))
        is_alone = bool(stand_in.standalone.revision)
        is_settled = is_alone == (mode == "standalone") != bool(services)
        return is_settled and stand_in.is_ready and stand_in.functions["sweep"].is_ready()

    wait_for(is_running, f"mode {mode}", 120)


@pytest.mark.parametrize("installer", ["helm", "deploy.sh"])
def test_a_change_of_mode_loses_no_claim_and_strands_no_finalizer(tmp_path, installer):
    with open_sandbox(tmp_path / "box", installed=False) as box:
        run = partial(helm, box=box, home=tmp_path)

        def install(mode):
            if installer == "helm":
                options = ("--install", "--create-namespace", f"--namespace={HOME}")
                run("upgrade", "raywarden", CHART, *options, values=VALUES | {"mode": mode})
            else:
                succeed(f"--{mode}", "--image=raywarden", "--audit", box=box)
            await_mode(box, mode)

        def account():
            return uid_of(box.kube.get(api.SERVICE_ACCOUNTS, HOME, names.STANDALONE_ACCOUNT))

        install("standalone")
        tenant, first_account = Tenant(box), account()
        staying = tenant.start("staying", annotations={Annotation.CLEANUP: "retain"})
        claim = uid_of(tenant.claims_of(staying)[0].stored)
        for mode in ("knative", "standalone"):
            leaving = tenant.start(f"to-{mode}", hold_head=True)
            tenant.delete(leaving.name)
            install(mode)
            tenant.end_head(leaving)
            tenant.wait_until_clean(leaving)
            assert (uid_of(tenant.claims_of(staying)[0].stored), account()) == (
                claim,
                first_account,
            )
            has_service = "audit" in map(name_of, box.kube.scan(api.SERVICES, HOME))
            assert has_service == ((installer, mode) == ("deploy.sh", "standalone"))
        if installer == "helm":
            run("uninstall", "raywarden", f"--namespace={HOME}")
            wait_for(
                lambda: not finalizers_of(tenant.get(api.RAY_CLUSTERS, "staying")),
                "the uninstaller",
            )
            wait_for(lambda: not list(box.kube.scan(LEASES, HOME)), "the Lease to go")


def test_deploy_sh_on_a_cluster_without_knative(tmp_path):
    with open_sandbox(tmp_path, installed=False, standalone=True) as box:
        tenant, unbound = Tenant(box), Tenant(box)
        watch = f"--watch={tenant.namespace},{unbound.namespace}"
        succeed("--standalone", "--image=raywarden", "-n", "ops", watch, box=box)
        assert "Keeping --standalone" in succeed("diff", box=box).stderr
        await_mode(box, "standalone")
        cluster = tenant.start()
        unbound.kubectl("delete", "rolebinding", "raywarden-finalizer-cleanup-tenant")
        box.knative.standalone.crash()
        log = box.knative.standalone.log
        wait_for(lambda: f"missing in {unbound.namespace}" in log.read_text(), "the warning")
        tenant.delete(cluster.name)
        tenant.wait_until_clean(cluster)
        assert f" in {unbound.namespace}" in tenant.cli("check", "--timeout=0").stdout
        succeed("uninstall", box=box)
        assert not list(box.kube.scan(api.DEPLOYMENTS))
