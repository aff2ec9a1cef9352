"""Delete, and apply at once: the founding fault in its commonest form."""

import json
import os
import re
import shlex
import subprocess
from contextlib import suppress

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import (
    created_at,
    deleted_at,
    label_of,
    name_of,
    true_condition,
)
from raywarden.platform.names import Annotation
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.node.pod_network import NODE_IP
from raywarden.sandbox.processes import wait_for
from tests.kuberay.team import PATIENCE, only_off, only_on
from tests.support.ray_head import Head
from tests.support.tenant import HOLD, let_it_act

# Each takes a head's start and a Serve app's. FRESH_TRIES=20 is the long run.
TRIES = int(os.environ.get("FRESH_TRIES", "3"))


def manifest_of(team, name, word, next_start):
    annotations = {Annotation.NEXT_START: next_start} if next_start else {}
    manifest = team.ray_service(word, storage=team.namespace, annotations=annotations)
    manifest["metadata"]["name"] = name
    return manifest


def apply(team, name, word, next_start):
    manifest = manifest_of(team, name, word, next_start)
    assert team.kubectl("apply", "-f", "-", stdin=manifest).returncode == 0
    return team.get(api.RAY_SERVICES, name)


def await_marks(team, name):
    wait_for(lambda: label_of(team.get(api.RAY_SERVICES, name), names.PINNED_LABEL), "its marks")


def replace_at_once(team, old, name, word, next_start):
    await_marks(team, name_of(old))
    assert team.kubectl("delete", "rayservice", name_of(old), "--wait=false").returncode == 0
    return apply(team, name, word, next_start)


def replace_as_documented(team, word, folder):
    """The manual's own commands, which give the new service the old one's name."""
    page = (ROOT / "docs/for-tenants.md").read_text()
    commands = re.search(r"## Start fresh.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    (folder / "app.yaml").write_text(json.dumps(manifest_of(team, "app", word, None)))
    plane = team.box.plane
    words = (plane.kubectl_path, "--kubeconfig", plane.kubeconfig, "-n", team.namespace)
    script = f'kubectl() {{ {shlex.join(map(str, words))} --cache-dir=. "$@"; }}\n{commands}'
    await_marks(team, "app")
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, timeout=PATIENCE)
    return team.get(api.RAY_SERVICES, "app")


@only_on
@pytest.mark.timeout(200 * TRIES)
def test_by_default_the_old_app_never_shows(team, drop, tmp_path):
    service = apply(team, "app-0", "a", None)
    team.serve(service, "a")
    for number in range(1, TRIES + 1):
        word, is_stopped = "ab"[number % 2], number % 3 == 1
        if is_stopped:
            drop(lambda to, _: "finalizer" in str(to))
        if number % 3 == 2:
            service = replace_as_documented(team, word, tmp_path)
        else:
            service = replace_at_once(team, service, "app" if is_stopped else "other", word, None)
        if is_stopped:
            cluster = team.cluster_of(service)
            let_it_act(team.box, sweeps=4)
            assert team.heads(name_of(cluster)) == []
            drop(lambda *_: False)
        assert team.serve(service, word)[1] == {word}
    name = name_of(service)
    wait_for(lambda: true_condition(team.get(api.RAY_SERVICES, name), "Ready"), "Ready", PATIENCE)


@only_off
def test_under_resume_it_does(team):
    old = apply(team, "old", "a", "resume")
    claim, _ = team.serve(old, "a")
    # The state is kept only for a cluster that comes before the purge, which waits for this pod.
    (head,) = map(name_of, team.heads(claim.spec.cluster.name))
    team.patch(api.PODS, head, {"metadata": {"finalizers": [HOLD]}})
    cluster = team.cluster_of(replace_at_once(team, old, "new", "b", "resume"))
    wait_for(lambda: team.heads(name_of(cluster)), "the new head, which is not held")
    team.patch(api.PODS, head, {"metadata": {"finalizers": None}})

    def shows_the_old_app():
        with suppress(IndexError, KeyError):
            return (
                "a" in Head(8265, "", team.heads(name_of(cluster))[0]["status"]["podIP"]).statuses()
            )

    wait_for(shows_the_old_app, "app a to return", PATIENCE)
    team.event(name_of(cluster), "SharedStorageNamespace", "next-start=fresh")


@only_off
def test_with_redis_down_the_head_starts_at_the_deadline(team, servers):
    redis = servers.redis(host=NODE_IP)
    annotations = {Annotation.NEXT_START: "fresh", Annotation.TIMEOUT: "15"}
    team.run(team.cluster(address=redis.address, storage="kept", annotations=annotations), redis)
    redis.stop()
    deadline = deleted_at(team.delete("ray")) + 15
    team.apply(team.cluster("next", address=redis.address, storage="kept"))
    (head,) = wait_for(lambda: team.heads("next"), "the new head", PATIENCE)
    assert created_at(head) >= deadline
    assert team.event("next", "HeadHeld", "is not held any longer")["type"] == "Warning"
