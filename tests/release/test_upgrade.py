"""A release stores everything that it can. Today's code then finishes each of those stories."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, name_of, uid_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.sandbox import open_sandbox
from raywarden.sandbox.standins import operator
from raywarden.sandbox.standins.knative import Tuning
from tests.release.later_stories import LaterStories
from tests.support.deploy import succeed
from tests.support.helm import CHART, helm
from tests.support.tenant import Tenant, from_secret, let_it_act

HOME = ("--namespace", names.SYSTEM_NAMESPACE)


@pytest.fixture
def box(release, installer, tmp_path):
    """With the release's functions, installed by the release's chart or script."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("entry.py")), str(release.folder)]
    with open_sandbox(
        tmp_path,
        variables={"RAYWARDEN_WRITER_WATCH": "1"},
        tuning=Tuning(command=command),
        installed=False,
    ) as started:
        if installer == "helm" and release.chart:
            options = (*HOME, "--create-namespace", "--set=image.tag=released")
            helm("install", "raywarden", release.chart, *options, box=started, home=tmp_path)
            await_image(started, "released")
        else:
            succeed("--image=raywarden:released", box=started, root=release.source)
        # Its garbage collector looks for new CRDs only every 30 s.
        started.plane.controller_manager.kill()
        started.plane.controller_manager.start()
        yield started


def has_image(box, tag):
    functions = box.knative.functions.values()
    images = [each.env["RAYWARDEN_IMAGE"] for function in functions for each in function.processes]
    return len(images) == len(functions) >= 5 and all(each.endswith(f":{tag}") for each in images)


def await_image(box, tag):
    def all_answer():
        return all(function.is_ready() for function in box.knative.functions.values())

    wait_for(lambda: has_image(box, tag) and box.knative.is_ready and all_answer(), tag, 120)


def upgrade(release, installer, box, home):
    """The functions stay paused until they are today's, and have today's rights and CRDs."""

    def install():
        if installer == "deploy.sh":
            return succeed("--image=raywarden:today", box=box)
        taking_over = ("install", "--take-ownership", "--force-conflicts")
        verb, *options = ("upgrade",) if release.chart else taking_over
        options += [*HOME, "--set=image.tag=today"]
        return helm(verb, "raywarden", CHART, *options, box=box, home=home)

    with ThreadPoolExecutor(1) as pool:
        installing = pool.submit(install)
        wait_for(
            lambda: (installing.done() and installing.exception()) or has_image(box, "today"),
            "the new revisions",
        )
        for function in box.knative.functions.values():
            function.pause(False)
        installing.result()
    await_image(box, "today")


def forbid_releasing(box):
    """In the installer's name, so that the upgrade mends it without a conflict."""
    read = ("clusterrole", "raywarden-finalizer-cleanup", "--show-managed-fields", "-o", "json")
    role = json.loads(box.plane.kubectl("get", *read))
    (manager,) = (each["manager"] for each in role["metadata"].pop("managedFields"))
    role["rules"][0]["verbs"].remove("patch")
    apply = ("apply", "--server-side", f"--field-manager={manager}", "-f", "-")
    box.plane.kubectl(*apply, stdin=json.dumps(role))


def holds_all_of(now, then):
    """Fields may be added at any depth. A server is seen again by each preflight."""
    if not (isinstance(then, dict) and isinstance(now, dict)):
        return now == then
    kept = then.keys() - {"seenAt", "upSince"}
    return all(holds_all_of(now.get(key), then[key]) for key in kept)


def interpreter(box):
    (process,) = box.knative.functions["finalizer_cleanup"].processes
    return Path(f"/proc/{process.pid}/cmdline").read_text().split("\0")[0]


# Each takes nearly a minute, so a later release is upgraded only in the way that is new with it.
@pytest.mark.parametrize(
    ("release", "installer"),
    [("6a9fff5", "deploy.sh"), ("6a9fff5", "helm"), ("ed0996a", "helm")],
    indirect=["release"],
    scope="session",
)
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
    later = [LaterStories(box, servers)] if release.chart else []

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
    forbid_releasing(box)
    tenant.delete("settled")
    wait_for(lambda: tenant.claims("settled")[0].stored["status"].get("settled"), "a settled claim")
    assert finalizers_of(tenant.get(api.RAY_SERVICES, "app")) == [names.FINALIZER]

    for stories in later:
        stories.interrupt_an_attempt()
    for function in box.knative.functions.values():
        function.pause()
    stored = {name_of(each): each for each in box.kube.scan(api.CLAIMS)}
    for stories in later:
        stories.while_nothing_runs()
    # Only the stored baseline can tell that this group was there.
    box.kube.delete(api.PODS, worker)
    consent = {"annotations": {Annotation.ALLOW_REMOVAL: "small-group"}}
    tenant.patch(
        api.RAY_CLUSTERS, "grouped", {"metadata": consent, "spec": {"workerGroupSpecs": []}}
    )
    upgrade(release, installer, box, tmp_path)
    assert interpreter(box) == sys.executable
    tenant.wait_until_clean(settled)
    for stories in later:
        stories.await_the_attempt()
    let_it_act(box)
    for claim in box.kube.scan(api.CLAIMS):
        before = stored.pop(name_of(claim))
        assert (uid_of(claim), claim["status"]["phase"]) == (
            uid_of(before),
            before["status"]["phase"],
        )
        if before["spec"]["cluster"]["name"] != "grouped":
            assert holds_all_of(claim["spec"], before["spec"]), (before, claim)
    ended = {each["spec"]["cluster"]["name"] for each in stored.values()}
    assert ended == {"settled", *("leased" for _ in later)}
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
    for stories in later:
        stories.finish()
    copies = {"namespace": names.SYSTEM_NAMESPACE, "labels": names.CREDENTIALS_LABEL}
    wait_for(lambda: not list(box.kube.scan(api.SECRETS, **copies)), "the copies to go")
