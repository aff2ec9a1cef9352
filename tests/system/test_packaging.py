"""The product as it is shipped: a wheel, a git URL, and the image's install steps."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import urllib3
import yaml

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, is_listening, wait_for
from raywarden.sandbox.real.tools import find_tool

BOTH_FAMILIES = """
import os
from raywarden.sandbox.processes import is_listening, wait_for
for host in ("::1", "127.0.0.1"):
    wait_for(lambda: is_listening(int(os.environ["PORT"]), host), host)
"""


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=580, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_the_project(target):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "dist")
    return shutil.copytree(ROOT, target, ignore=ignored)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_the_trial(tmp_path, origin, manual):
    source = copy_of_the_project(tmp_path / "source")
    if origin == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=source)
        location = next(tmp_path.glob("*.whl")).as_uri()
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        for command in (("init",), ("add", "."), (*identity, "commit", "-m", "test")):
            run("git", *command, cwd=source)
        # Older versions of pip refuse a URL without a host.
        location = f"git+file://localhost{source}"
    venv.create(tmp_path / "venv", with_pip=True)
    wanted = f"raywarden[sandbox] @ {location}"
    run(tmp_path / "venv/bin/pip", "install", "-c", ROOT / "requirements.txt", wanted)
    shutil.rmtree(source)
    assert "Every step happened." in run(tmp_path / "venv/bin/raywarden", "demo", cwd=tmp_path)
    assert "Examples:" in run(tmp_path / "venv/bin/kubectl-raywarden", "status", "--help")
    manual.start(wait=False)
    command = (
        tmp_path / "venv/bin/raywarden",
        "run",
        f"--kubeconfig={manual.kubeconfig}",
        "--once",
    )
    assert f"{manual.namespace}/ray" in run(*command, "--dry-run", cwd=tmp_path)
    # This one reads the bundled manifests.
    run(*command, cwd=tmp_path)
    assert manual.claims()


def test_the_images_install_steps_give_functions_that_start(tmp_path, bare):
    """No container engine is needed: each COPY and RUN is replayed in a clean environment."""
    context, app = copy_of_the_project(tmp_path / "context"), tmp_path / "app"
    venv.create(tmp_path / "venv", with_pip=True)
    app.mkdir()
    path = f"{tmp_path / 'venv/bin'}:{os.defpath}"
    steps = re.findall(r"^([A-Z]+) (.*)$", (ROOT / "infra/Dockerfile").read_text(), re.MULTILINE)
    admitted = (ROOT / ".dockerignore").read_text().split()
    for instruction, rest in steps:
        if instruction == "COPY":
            *sources, target = rest.split()
            for name in sources:
                assert f"!{name.partition('/')[0]}" in admitted
                (shutil.copytree if (context / name).is_dir() else shutil.copy)(
                    context / name, app / target
                )
        elif instruction == "RUN":
            # The bytecode of this machine's standard library is not the test's to write.
            cache = {"PYTHONPYCACHEPREFIX": str(tmp_path / "pyc")} if "compileall" in rest else {}
            run("sh", "-c", rest, cwd=app, env=os.environ | {"PATH": path} | cache)
    image = dict(steps)
    assert re.fullmatch(r"[1-9][0-9]*:[1-9][0-9]*", image["USER"])
    assert list((tmp_path / "venv").rglob("raywarden/cleanup/__pycache__/*.pyc"))
    assert run(tmp_path / "venv/bin/pip", "check").startswith("No broken requirements")

    variables = dict(pair.split("=") for pair in shlex.split(image["ENV"])) | {
        "HOME": str(tmp_path),
        "PATH": path,
    }
    rendered = yaml.safe_load_all(bare.plane.kubectl("kustomize", ROOT / "infra/overlays/sandbox"))
    for service in (each for each in rendered if each["kind"] == "Service"):
        container, port = service["spec"]["template"]["spec"]["containers"][0], free_port()
        env = variables | {
            each["name"]: each["value"] for each in container["env"] if "value" in each
        }
        env |= {"HOST": LOOPBACK, "PORT": str(port), "KUBECONFIG": str(bare.plane.kubeconfig)}
        process = Process(json.loads(image["CMD"]), tmp_path / "function.log", env, app)
        process.start()
        try:
            process.wait_until(lambda port=port: is_listening(port))
            probe = container["readinessProbe"]["httpGet"]["path"]
            assert (
                urllib3.request("GET", f"http://{LOOPBACK}:{port}{probe}", timeout=30).status == 200
            )
        finally:
            process.kill()
    # With no address given it listens on every one, so only where no network can reach it.
    del env["HOST"]
    client = shlex.join([sys.executable, "-c", BOTH_FAMILIES])
    script = f"{shlex.join(json.loads(image['CMD']))} & exec {client}"
    settings = [f"{name}={value}" for name, value in env.items()]
    run(
        sys.executable,
        "-m",
        "tests.support.isolated",
        "env",
        "-C",
        app,
        *settings,
        "sh",
        "-c",
        script,
        cwd=ROOT,
    )
    assert "Exit codes" in run("raywarden", "purge", "--help", env=variables)


def test_the_sandbox_command_publishes_its_addresses_and_ends_every_child(tmp_path):
    command = [sys.executable, "-m", "raywarden", "sandbox", "--dir", tmp_path / "box"]
    process = Process(
        command, tmp_path / "sandbox.log", os.environ | {"RAYWARDEN_DEFAULT_TIMEOUT": "7"}
    )
    process.start()
    try:
        process.wait_until((tmp_path / "box/sandbox.json").exists, 300)
        told = json.loads((tmp_path / "box/sandbox.json").read_text())
        assert told.keys() >= {"kubeconfig", "redis", "broker", "functions", "auditToken"}
        kubectl = (find_tool("kubectl"), "--kubeconfig", told["kubeconfig"])
        settings = run(*kubectl, "--cache-dir", tmp_path, "get", "configmaps", "-A", "-o", "yaml")
        assert 'RAYWARDEN_DEFAULT_TIMEOUT: "7"' in settings
        assert told["auditToken"] not in settings
        second = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert "another sandbox is running" in second.stderr
        (cluster,) = json.loads(Path(told["kubeconfig"]).read_text())["clusters"]
        urls = (told["redis"], told["broker"], cluster["cluster"]["server"])
        ports = [urlsplit(url).port for url in (*urls, *told["functions"].values())]
        assert all(map(is_listening, ports))
    finally:
        process.terminate()
    assert process.wait() == 0
    wait_for(lambda: not any(map(is_listening, ports)), "every child to end", 10)


def test_the_images_requirements_are_the_pinned_ones_with_hashes():
    hashed = (ROOT / "infra/image-requirements.txt").read_text()
    pins = re.findall(r"^\S+==\S+", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    with_hashes = re.findall(r"^(\S+==\S+) \\\n +--hash=sha256:", hashed, re.MULTILINE)
    assert {pin.lower().replace("_", "-") for pin in pins} - set(with_hashes) == set()
