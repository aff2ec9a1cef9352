"""Knative's own programs carry every event here."""

from contextlib import ExitStack

import pytest

from raywarden.cli.local.sandbox import KUBERAY_VERSION
from raywarden.platform import names
from raywarden.sandbox.node.ray_image import find_ray_image
from raywarden.sandbox.real.kuberay import build_kuberay
from tests.knative.installs import QUICK_SWEEPS, installed
from tests.support.ray_head import APPS, CURRENT

LOCKED_DOWN = {
    "authentication-oidc": "enabled",
    "transport-encryption": "strict",
    "default-authorization-mode": "deny-all",
}


def start(stack, folder, kind):
    if kind == "whole":
        box = stack.enter_context(
            installed(
                folder,
                kuberay=build_kuberay(KUBERAY_VERSION),
                ray=find_ray_image(str(CURRENT / "bin/python")),
                variables={names.KUBERAY_CLEANUP_VARIABLE: "false"},
            )
        )
        (box.directory / "ray-home/tiny.py").write_text(APPS)
        return box
    options = {}
    if kind == "locked down":
        values = {"eventPolicy": {"enabled": True}, "audit": {"enabled": True}}
        options = {"features": LOCKED_DOWN, "values": values}
    return stack.enter_context(installed(folder, schedule=QUICK_SWEEPS, **options))


@pytest.fixture(scope="session")
def sandbox_of(tmp_path_factory):
    """The pod network holds one sandbox at a time. Neighbouring modules of one kind share it."""
    running = {}

    def get(kind):
        if kind not in running:
            running.clear()
            stack.close()
            running[kind] = start(stack, tmp_path_factory.mktemp("knative"), kind)
        return running[kind]

    with ExitStack() as stack:
        yield get


@pytest.fixture(scope="module")
def live(sandbox_of, request):
    return sandbox_of(request.module.SANDBOX)
