"""The product as it is shipped: a wheel and a git URL. tests/image has the image."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import Process, is_listening, wait_for
from raywarden.sandbox.real.tools import find_tool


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
