"""The example, applied by Flux's real kustomize-controller on the real Knative.

Its source-controller is not run: the test serves the archive that it would make of the repository.
"""

import hashlib
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from raywarden.platform import checkpoints, names
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import entries, finalizers_of, generation_of, name_of, text
from raywarden.platform.times import format_time
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, wait_for
from raywarden.sandbox.real.knative_release import build_knative
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from tests.flux.build import build_flux
from tests.knative.installs import HOME, PATIENCE, await_delivery
from tests.support.scripted import Scripted
from tests.support.tenant import Tenant

FLUX = "flux-system"
REPOSITORIES = api.Resource("source.toolkit.fluxcd.io/v1", "GitRepository", "gitrepositories")
KUSTOMIZATIONS = api.Resource("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations")
REPOSITORY, ACCOUNTS, WHOLE = yaml.safe_load_all(
    (ROOT / "docs/examples/install/flux.yaml").read_text()
)


class Flux:
    def __init__(self, box, folder, stack):
        self.box, self._folder, self._archive, self.revision = box, folder, b"", ""
        self._server = stack.enter_context(Scripted(lambda *_: (200, {}, self._archive)))
        operator.create_namespace(box.kube, FLUX)
        box.plane.apply([REPOSITORY])
        ports = (f"--{each}-addr={LOOPBACK}:{free_port()}" for each in ("metrics", "health"))
        env = {"KUBECONFIG": str(box.plane.kubeconfig), "RUNTIME_NAMESPACE": FLUX}
        command = [build_flux() / "controller", *ports, "--requeue-dependency=1s"]
        controller = Process(command, box.directory / "logs/flux.log", env)
        controller.start()
        stack.callback(controller.kill)

    def commit(self, *literals):
        tree = self._folder / "repository"
        shutil.copytree(ROOT / "infra", tree / "infra", dirs_exist_ok=True)
        with (tree / "infra/overlays/default/kustomization.yaml").open("a") as overlay:
            overlay.writelines(f"      - {each}\n" for each in literals)
        self._archive = Path(shutil.make_archive(str(tree), "gztar", tree)).read_bytes()
        digest = hashlib.sha256(self._archive).hexdigest()
        self.revision = f"main@sha1:{digest[:40]}"
        artifact = {
            "url": f"{self._server.url}/a.tar.gz",
            "path": "a.tar.gz",
            "revision": self.revision,
        }
        artifact |= {"digest": f"sha256:{digest}", "lastUpdateTime": format_time(time.time())}
        path = REPOSITORIES.path(FLUX, "raywarden") + "/status"
        self.box.kube.request("PATCH", path, {"status": {"artifact": artifact}})

    @property
    def status(self):
        return self.box.kube.get(KUSTOMIZATIONS, FLUX, "raywarden").get("status", {})

    def await_applied(self):
        def is_applied():
            return self.status.get("lastAppliedRevision") == self.revision

        wait_for(is_applied, f"Flux; see {self.box.directory}", PATIENCE)


@pytest.fixture
def flux(tmp_path):
    options = {"real_knative": build_knative(), "crds": build_flux() / "config/crd/bases"}
    with open_sandbox(tmp_path / "box", installed=False, **options) as box, ExitStack() as stack:
        yield Flux(box, tmp_path, stack)


def generations(box):
    return {name_of(each): generation_of(each) for each in box.kube.scan(knative.KNATIVE_SERVICES)}


def cleans(tenant, name):
    cluster = tenant.start(name)
    tenant.delete(name)
    tenant.wait_until_clean(cluster)


def test_it_installs_upgrades_and_removes(flux):
    box, tenant = flux.box, Tenant(flux.box)
    flux.commit()
    box.plane.apply([WHOLE | {"spec": WHOLE["spec"] | {"dependsOn": []}}])

    def lacks_an_account():
        return any(
            "serviceaccount" in text(c, "message") for c in entries(flux.status, "conditions")
        )

    wait_for(lacks_an_account, "the dry run to fail without the first Kustomization", PATIENCE)
    box.plane.apply([ACCOUNTS, WHOLE])
    flux.await_applied()
    await_delivery(box)
    cleans(tenant, "first")

    # What Knative and the functions have written is no drift to Flux.
    before, key = generations(box), box.kube.get(api.SECRETS, HOME, checkpoints.SECRET)["data"]
    asked = {"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": "again"}}}
    box.kube.request("PATCH", KUSTOMIZATIONS.path(FLUX, "raywarden"), asked)
    wait_for(lambda: flux.status.get("lastHandledReconcileAt") == "again", "Flux", PATIENCE)
    assert generations(box) == before
    assert box.kube.get(api.SECRETS, HOME, checkpoints.SECRET)["data"] == key

    def settings():
        found = box.kube.scan(api.CONFIG_MAPS, HOME)
        return [each for each in found if "RAYWARDEN_IMAGE" in each.get("data", ())]

    (earlier,) = settings()
    flux.commit("RAYWARDEN_DEFAULT_TIMEOUT=77")
    flux.await_applied()
    await_delivery(box)
    assert all(generations(box)[name] > generation for name, generation in before.items())
    assert (len(settings()), earlier in settings()) == (2, True)
    held = tenant.start("held")
    cleans(tenant, "second")

    for each in (WHOLE, ACCOUNTS):
        box.kube.delete_named(KUSTOMIZATIONS, FLUX, name_of(each))
    wait_for(lambda: not list(box.kube.scan(KUSTOMIZATIONS)), "the removal", PATIENCE)
    wait_for(lambda: not list(box.kube.scan(api.DEPLOYMENTS, HOME)), "the uninstaller", PATIENCE)
    assert names.FINALIZER not in finalizers_of(tenant.get(api.RAY_CLUSTERS, "held"))
    assert (generations(box), len(tenant.claims("held")), held.is_intact) == ({}, 1, True)
