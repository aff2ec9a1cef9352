"""A release stores everything that it can. Today's code then finishes each of those stories."""

import json
import sys
from pathlib import Path

import pytest

from raywarden.platform import kube as api
from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.objects import finalizers_of, name_of, uid_of
from raywarden.sandbox import operator
from raywarden.sandbox.knative import Tuning
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.sandbox import open_sandbox
from tests.support.deploy import succeed
from tests.support.helm import CHART, helm
from tests.support.tenant import Tenant, from_secret, let_it_act


@pytest.fixture
def box(release, tmp_path):
    """With the release's functions, installed by the release's script."""
    (release.folder / "running").touch()
    command = [sys.executable, "-P", str(Path(__file__).with_name("entry.py")), str(release.folder)]
    variables = {"RAYWARDEN_WRITER_WATCH": "1"}
    with open_sandbox(
        tmp_path,
        variables=variables,
        tuning=Tuning(command=command),
        without=frozenset({"raywarden-keep", "raywarden-uninstaller"}),
    ) as started:
        succeed("--image=raywarden:released", box=started, root=release.source)
        yield started


def interpreter(box):
    (process,) = box.knative.functions["finalizer_cleanup"].processes
    return Path(f"/proc/{process.pid}/cmdline").read_text().split("\0")[0]


@pytest.mark.parametrize("installer", ["deploy.sh", "helm"])
def test_todays_code_finishes_what_the_release_began(release, box, servers, tmp_path, installer):
    tenant, secured = Tenant(box), servers.redis(password="secret")
    down, by_job = servers.redis(), servers.unlisted()
    assert interpreter(box).startswith(str(release.folder))
    for name in ("copied", "wrong"):
        tenant.secret(name, password="secret" if name == "copied" else "wrong")

    active = tenant.start("active", redis=secured, redisPassword=from_secret("copied"))
    written = tenant.start("written", redis=secured, redisPassword={"value": "secret"})
    expiring = tenant.start("expiring", annotations={Annotation.KEY_TTL: "24h"})
    served = tenant.launch(operator.create_cluster_for(box.kube, tenant.owner()))
    waiting = tenant.start("waiting", hold_head=True)
    in_job = tenant.start("in-job", redis=by_job)
    strict = tenant.start(
        "strict",
        redis=secured,
        annotations={Annotation.CLEANUP: "strict"},
        redisPassword=from_secret("wrong"),
    )
    owed = tenant.start("owed", redis=down, annotations={Annotation.TIMEOUT: "1"})
    orphaned = tenant.start("orphaned")
    retained = tenant.start("retained", storage="kept", annotations={Annotation.CLEANUP: "retain"})
    settled = tenant.start("settled")
    grouped = tenant.start("grouped")
    worker = operator.create_worker(box.kube, grouped.body, "small-group")

    down.stop()
    by_job.stop()
    for cluster in (waiting, in_job, strict, owed, retained):
        tenant.delete(cluster.name)
    tenant.delete("orphaned", "Orphan")
    tenant.claim_in(waiting, "Cleaning", "waiting for head")
    tenant.claim_in(in_job, "Cleaning", "has not finished")
    tenant.event("strict", "RedisCleanupFailed", "The cluster stays")
    for cluster, phase in ((owed, "Owed"), (orphaned, "Owed"), (retained, "Retained")):
        tenant.claim_in(cluster, phase)
    wait_for(lambda: all(expiring.redis.ttl(key) > 0 for key in expiring.keys), "the TTL")
    # Without the right to release it, the release gets as far as settling its claim.
    role = ("clusterrole", "raywarden-finalizer-cleanup", "--type=json")
    no_patch = [{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list"]}]
    box.plane.kubectl("patch", *role, "-p", json.dumps(no_patch))
    tenant.delete("settled")
    wait_for(lambda: tenant.claims("settled")[0].stored["status"].get("settled"), "a settled claim")
    assert finalizers_of(tenant.get(api.RAY_SERVICES, "app")) == [names.FINALIZER]
    stored = {name_of(each): each for each in box.kube.scan(api.CLAIMS)}

    for function in box.knative.functions.values():
        function.pause()
    # Only the stored baseline can tell that this group was there.
    box.kube.delete(api.PODS, worker)
    consent = {"annotations": {Annotation.ALLOW_REMOVAL: "small-group"}}
    tenant.patch(
        api.RAY_CLUSTERS, "grouped", {"metadata": consent, "spec": {"workerGroupSpecs": []}}
    )
    (release.folder / "running").unlink()
    for function in box.knative.functions.values():
        function.pause(False)
    if installer == "helm":
        taking_over = (
            "--namespace",
            names.SYSTEM_NAMESPACE,
            "--take-ownership",
            "--force-conflicts",
        )
        helm("install", "raywarden", CHART, *taking_over, box=box, home=tmp_path)
        wait_for(
            lambda: (
                box.knative.is_ready
                and "registry.example"
                in str(box.knative.functions["finalizer_cleanup"].processes[0].env)
            ),
            "the new image",
        )
    else:
        succeed("--image=raywarden:today", box=box)
    assert interpreter(box) == sys.executable
    tenant.wait_until_clean(settled)
    let_it_act(box)
    for claim in box.kube.scan(api.CLAIMS):
        before = stored.pop(name_of(claim))
        assert (uid_of(claim), claim["status"]["phase"]) == (
            uid_of(before),
            before["status"]["phase"],
        )
        if before["spec"]["cluster"]["name"] != "grouped":
            assert before["spec"].items() <= claim["spec"].items()
    assert [each["spec"]["cluster"]["name"] for each in stored.values()] == ["settled"]
    tenant.event("grouped", "WorkerGroupRemoved", "[small-group] were removed")

    tenant.annotate("expiring", Annotation.KEY_TTL, None)
    wait_for(lambda: {expiring.redis.ttl(key) for key in expiring.keys} == {-1}, "no TTL")
    tenant.kube.delete(api.SECRETS, tenant.get(api.SECRETS, "copied"))
    tenant.patch(api.SECRETS, "wrong", {"stringData": {"password": "secret"}})
    down.start()
    by_job.start()
    assert all(each.is_intact for each in (waiting, orphaned, retained))
    for cluster in (waiting, orphaned):
        tenant.end_head(cluster)
    for cluster in (active, written, expiring, grouped):
        tenant.delete(cluster.name)
    tenant.delete("app", resource=api.RAY_SERVICES)
    for cluster in (
        active,
        written,
        expiring,
        grouped,
        served,
        waiting,
        in_job,
        strict,
        owed,
        orphaned,
    ):
        tenant.wait_until_clean(cluster)
    assert (retained.is_intact, tenant.all(api.RAY_SERVICES)) == (True, [])
    assert tenant.cli("retry", "--purge-retained", "--yes", "retained").returncode == 0
    tenant.wait_until_clean(retained)
    copies = {"namespace": names.SYSTEM_NAMESPACE, "labels": names.CREDENTIALS_LABEL}
    wait_for(lambda: not list(box.kube.scan(api.SECRETS, **copies)), "the copies to go")
