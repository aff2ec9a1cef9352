"""The image, run as its user on a read-only root, with nothing but a pod's ServiceAccount."""

import os
import shlex
import subprocess
import sys
from contextlib import contextmanager

import pytest
import urllib3
import yaml

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import first_container, name_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.node.containers import Container
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, is_listening, wait_for
from tests.support.in_process import deliverer, revisit
from tests.support.tenant import post

BOTH_FAMILIES = """
from raywarden.sandbox.processes import is_listening, wait_for
for host in ("::1", "127.0.0.1"):
    wait_for(lambda: is_listening(8080, host), host)
"""


@pytest.fixture
def workloads(bare):
    rendered = (
        bare.plane.kubectl("kustomize", ROOT / "infra/overlays" / each)
        for each in ("sandbox", "sandbox-standalone")
    )
    every = yaml.safe_load_all("---\n".join(rendered))
    return {name_of(each): each for each in every if "template" in each.get("spec", {})}


@pytest.fixture
def in_a_pod(image, bare, tmp_path):
    """The command line of a workload's container."""

    def command(workload, **more):
        pod, account = (
            workload | {"spec": workload["spec"]["template"]["spec"]},
            tmp_path / "account",
        )
        account.mkdir(exist_ok=True)
        if "serviceAccountName" in pod["spec"]:
            bare.plane.write_account(pod, account)
        container = Container(bare.kube, pod, first_container(pod["spec"]))
        server = {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": bare.plane.port}
        return image.command(account, container.variables() | server | more, container.arguments())

    return command


@pytest.fixture
def serving(in_a_pod, tmp_path):
    @contextmanager
    def started(workload):
        port = free_port()
        process = Process(in_a_pod(workload, HOST=LOOPBACK, PORT=port), tmp_path / "pod.log")
        process.start()
        try:
            process.wait_until(lambda: is_listening(port))
            url = f"http://{LOOPBACK}:{port}"
            assert urllib3.request("GET", f"{url}/healthz", timeout=30).status == 200
            yield url
        finally:
            process.kill()
        assert "Traceback" not in process.log.read_text()

    return started


def test_it_adds_at_most_200_mb_and_runs_as_nobody_on_compiled_code(image, tmp_path):
    print(f"The image adds {image.megabytes_added:.0f} MB to its base.")
    assert image.megabytes_added <= 200
    script = "import os, json, raywarden; print(os.getuid(), os.access('/', os.W_OK), end=' ');"
    script += "print(*(os.path.exists(each.__cached__) for each in (json, raywarden)))"
    said = subprocess.check_output(
        image.command(tmp_path, {}, ["python", "-c", script]), timeout=60
    )
    assert said.split() == [b"65532", b"False", b"True", b"True"]


def test_every_function_starts_and_answers(workloads, serving, manual):
    functions = [each for each in workloads.values() if each["kind"] == "Service"]
    assert len(functions) == len(names.Function)
    for function in functions:
        with serving(function) as url:
            status = post(url, revisit(manual)).status
            assert status == (401 if name_of(function) == "audit-ingress" else 204)


def test_a_function_purges(workloads, serving, manual):
    cluster = manual.start(wait=False)
    with serving(workloads["finalizer-cleanup"]) as url:
        post(url, revisit(manual))
        manual.delete("ray")
        wait_for(lambda: post(url, revisit(manual)) and not manual.exists(cluster), "the release")
    assert cluster.keys_left == set()


def test_the_purge_jobs_command_purges(in_a_pod, manual):
    manual.create(
        api.Resource("v1", "ResourceQuota", "resourcequotas"), "none", spec={"hard": {"pods": "1"}}
    )
    cluster = manual.start(wait=False, annotations={Annotation.ROUTE: "job"})
    deliver = deliverer(manual)
    deliver()
    manual.patch(
        api.Resource("v1", "ResourceQuota", "resourcequotas"),
        "none",
        {"spec": {"hard": {"pods": "0"}}},
    )
    manual.delete("ray")
    (job,) = wait_for(lambda: deliver() and manual.all(api.JOBS), "the Job")
    # The node's part: a file for the result. Without its variable, no go-ahead is awaited.
    container = first_container(job["spec"]["template"]["spec"])
    report = container["terminationMessagePath"]
    container["args"] = [word.replace(report, "/tmp/result") for word in container["args"]]
    assert cluster.is_intact
    subprocess.run(in_a_pod(job, GO_AHEAD_FILE=""), check=True, timeout=120)
    assert cluster.keys_left == set()


def test_with_no_address_given_it_listens_on_every_one(workloads, in_a_pod):
    """So only where no network can reach it."""
    client = shlex.join([sys.executable, "-c", BOTH_FAMILIES])
    script = f"{shlex.join(in_a_pod(workloads['sweep']))} & exec {client}"
    command = [sys.executable, "-m", "tests.support.isolated", "sh", "-c", script]
    assert subprocess.run(command, cwd=ROOT, env=os.environ, timeout=120).returncode == 0


def test_raywarden_run_purges(bare, workloads, serving, manual):
    rendered = bare.plane.kubectl("kustomize", ROOT / "infra/overlays/sandbox-standalone")
    bare.plane.apply([each for each in yaml.safe_load_all(rendered) if "Role" in each["kind"]])
    with serving(workloads[names.STANDALONE]):
        cluster = manual.start()
        manual.delete("ray")
        manual.wait_until_clean(cluster)
