"""Delete, and apply at once: the founding fault in its commonest form."""

import os
from contextlib import suppress

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import created_at, deleted_at, label_of, name_of, uid_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.node.pod_network import NODE_IP
from raywarden.sandbox.processes import wait_for
from tests.kuberay.team import PATIENCE, only_off, only_on
from tests.support.ray_head import Head
from tests.support.tenant import let_it_act

# Each takes a head's start and a Serve app's. FRESH_TRIES=20 is the long run.
TRIES = int(os.environ.get("FRESH_TRIES", "3"))


def apply(team, name, word, next_start):
    annotations = {Annotation.NEXT_START: next_start} if next_start else {}
    manifest = team.ray_service(word, storage=team.namespace, annotations=annotations)
    manifest["metadata"]["name"] = name
    assert team.kubectl("apply", "-f", "-", stdin=manifest).returncode == 0
    return team.get(api.RAY_SERVICES, name)


def replace_at_once(team, old, name, word, next_start):
    wait_for(
        lambda: label_of(team.get(api.RAY_SERVICES, name_of(old)), names.PINNED_LABEL), "its marks"
    )
    assert team.kubectl("delete", "rayservice", name_of(old), "--wait=false").returncode == 0
    if name == name_of(old):
        # Until then, an apply would only edit the one that is going.
        wait_for(
            lambda: uid_of(team.get(api.RAY_SERVICES, name)) != uid_of(old), "its name", PATIENCE
        )
    return apply(team, name, word, next_start)


@only_on
@pytest.mark.timeout(200 * TRIES)
def test_by_default_the_old_app_never_shows(team, drop):
    service = apply(team, "app-0", "a", None)
    team.serve(service, "a")
    for number in range(1, TRIES + 1):
        word, is_stopped = "ab"[number % 2], number % 3 == 1
        if is_stopped:
            drop(lambda to, _: "finalizer" in str(to))
        name = name_of(service) if number % 3 == 2 else f"app-{number}"
        service = replace_at_once(team, service, name, word, None)
        if is_stopped:
            cluster = team.cluster_of(service)
            let_it_act(team.box, sweeps=4)
            assert team.heads(name_of(cluster)) == []
            drop(lambda *_: False)
        assert team.serve(service, word)[1] == {word}


@only_off
def test_under_resume_it_does(team):
    old = apply(team, "old", "a", "resume")
    team.serve(old, "a")
    cluster = team.cluster_of(replace_at_once(team, old, "new", "b", "resume"))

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
