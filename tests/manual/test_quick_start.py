"""The quick start and the examples, as they are written, beside the real operator and Ray."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from raywarden.platform.kube import api
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.node.ray_image import find_ray_image
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.real.kuberay import build_kuberay
from raywarden.sandbox.real.redis import RedisServer
from raywarden.sandbox.sandbox import open_sandbox
from tests.kuberay.team import PATIENCE
from tests.kuberay.versions import OPERATOR, RAY_VENV
from tests.support.helm import CHART, find_helm, helm

EXAMPLES = ROOT / "docs/examples"
# A reader would run these again until the cluster has caught up.
LOOKS = re.compile(r"raywarden (run|check|status|usage|explain)|kubectl (get|events|wait)")
VARIES = re.compile(r"[0-9a-f-]{36}|-[0-9a-f]{12}\b|(?<=-worker)-\w{5}|(\d[\d.]*(kB|B|s|m)?)+")


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    kuberay, ray = build_kuberay(OPERATOR), find_ray_image(str(RAY_VENV / "bin/python"))
    folder = tmp_path_factory.mktemp("manual")
    with open_sandbox(folder, kuberay=kuberay, ray=ray, installed=False) as box:
        yield box


@pytest.fixture(scope="module")
def shell(box):
    tools = (sys.executable, box.plane.kubectl_path, find_helm())
    env = {
        "PATH": os.pathsep.join([*(str(Path(each).parent) for each in tools), os.defpath]),
        "HOME": str(box.directory),
        "KUBECONFIG": str(box.plane.kubeconfig),
        "IMAGE": "registry.example/raywarden",
    }
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 300}
    return lambda command: subprocess.run(["bash", "-c", command], cwd=ROOT, env=env, **how)


@pytest.fixture(scope="module")
def start_redis(box):
    """The node runs no Redis image, so a real server listens behind the example's Service."""
    servers = []

    def start():
        service = box.kube.get(api.SERVICES, "default", "redis")
        if service and not servers:
            where = {"host": service["spec"]["clusterIP"], "port": 6379, "password": "change-me"}
            servers.append(RedisServer(box.directory / "example-redis", **where))
            servers[0].start()
        return servers[0] if servers else None

    yield start
    for server in servers:
        server.stop()


def transcript(page):
    """Each command of the page's console blocks, with the output that it shows."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)
    assert steps
    return steps


def shows(shown, output):
    """Names, sizes and times may differ, and so may the spacing. `...` stands for anything."""

    def plain(words):
        return " ".join(VARIES.sub("#", words).split())

    pattern = ".*".join(re.escape(plain(part)) for part in shown.split("..."))
    return re.fullmatch(pattern, plain(output))


def follow(page, shell, after=lambda: None):
    for command, shown in transcript(page):
        until = time.monotonic() + (PATIENCE if LOOKS.match(command) else 0)

        def attempt(command=command, shown=shown, until=until):
            done = shell(command)
            is_right = done.returncode == 0 and shows(shown, done.stdout)
            assert is_right or time.monotonic() < until, f"$ {command}\n{done.stdout}"
            return is_right and done

        print(f"$ {command}\n{wait_for(attempt, command, 2 * PATIENCE).stdout}")
        after()


def test_output_that_differs_is_noticed():
    assert shows("demo  Active  3s\n...\n", "demo Active 41s\nmore\n")
    assert not shows("demo  Active  3s\n...\n", "demo Owed 41s\nmore\n")
    assert not shows("demo  Active  3s\n", "demo Active 41s\nmore\n")


def test_the_quick_start_goes_as_it_says(shell, start_redis):
    follow("quick-start.md", shell, start_redis)
    assert start_redis().client.dbsize() == 0


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_an_example_passes_strict_validation_and_the_policies(shell, example):
    done = shell(f"kubectl apply --dry-run=server --validate=strict -f {example}")
    assert done.returncode == 0, done.stdout
    assert "Warning" not in done.stdout


def test_a_group_is_retired_as_its_page_says(shell):
    follow("retire-a-worker-group.md", shell)


def values_in(example):
    documents = list(yaml.safe_load_all(example.read_text()))
    spec = documents[-1].get("spec")
    return spec.get("values") or spec["source"]["helm"]["valuesObject"] if spec else documents[0]


# tests/flux has the one for Kustomize.
FOR_THE_CHART = sorted(each for each in EXAMPLES.glob("install/*") if each.name != "flux.yaml")


@pytest.mark.parametrize("example", FOR_THE_CHART, ids=lambda path: path.name)
def test_the_chart_takes_the_values_of_an_example(example, tmp_path):
    arguments = ("template", "raywarden", CHART, "--kube-version=1.34")
    rendered = helm(*arguments, values=values_in(example), home=tmp_path).stdout
    assert ("raywarden-standalone" in rendered) == ("standalone" in example.name)
