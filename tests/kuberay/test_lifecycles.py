"""What the current operator does with clusters, and which keys each story must leave."""

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import annotations_of, finalizers_of, name_of, text, uid_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.kuberay.team import PATIENCE, Team, only_off, only_on
from tests.support.tenant import head_container, let_it_act

TOLD = "python /home/ray/told.py"


def test_an_upgrade_leaves_only_the_new_clusters_keys(team):
    service = team.apply(team.ray_service("a"))
    old, _ = team.serve(service, "a")
    changed = team.cluster()
    head_container(changed)["env"].append({"name": "RELEASE", "value": "2"})
    team.patch(api.RAY_SERVICES, "app", {"spec": {"rayClusterConfig": changed["spec"]}})
    new, _ = team.serve(service, "a", besides=old.spec.cluster.uid)
    written = team.keys(new)
    team.await_clean(old)
    assert written <= team.keys(new)
    assert names.FINALIZER in finalizers_of(team.get(api.RAY_SERVICES, "app"))


def test_each_try_of_a_job_is_cleaned_and_the_finished_job_is_not_held(team):
    cluster = team.cluster("job")
    spec = {
        "rayClusterSpec": cluster["spec"],
        "entrypoint": "python /home/ray/driver.py 1",
        "backoffLimit": 1,
        "submitterConfig": {"backoffLimit": 0},
        "shutdownAfterJobFinishes": True,
    }
    job = team.apply(cluster | {"kind": "RayJob", "spec": spec})
    first = team.await_state(team.cluster_of(job))
    second = team.await_state(team.cluster_of(job, besides=first.spec.cluster.uid))
    team.await_clean(first)
    wait_for(
        lambda: names.FINALIZER in finalizers_of(team.get(api.RAY_JOBS, "job")), "the finalizer"
    )
    team.await_gone(second.spec.cluster.name, timeout=PATIENCE)
    team.await_clean(second)
    assert team.get(api.RAY_JOBS, "job")["status"]["failed"] == 2
    wait_for(
        lambda: names.FINALIZER not in finalizers_of(team.get(api.RAY_JOBS, "job")), "its removal"
    )


@only_on
def test_of_three_jobs_exactly_the_failed_attempts_keep_their_state(team):
    def run(name, *results):
        cluster = team.cluster(name, annotations={Annotation.CLEANUP: "retain-on-failure"})
        # A job's attempts share nothing, so the test tells each how to end.
        spec = {"rayClusterSpec": cluster["spec"], "shutdownAfterJobFinishes": True}
        spec |= {"backoffLimit": len(results) - 1, "submitterConfig": {"backoffLimit": 0}}
        job = team.apply(cluster | {"kind": "RayJob", "spec": spec | {"entrypoint": TOLD}})
        claims = []
        for result in results:
            earlier = claims[-1].spec.cluster.uid if claims else ""
            claims.append(team.await_state(team.cluster_of(job, besides=earlier)))
            team.box.redis.client.rpush(f"result-{claims[-1].spec.cluster.name}", result)
        team.await_gone(claims[-1].spec.cluster.name, timeout=PATIENCE)
        return claims

    (good,), (bad,), (first, retry) = run("good", 0), run("bad", 1), run("retried", 1, 0)
    for claim in (good, retry):
        team.await_clean(claim)
        results = [
            each["reason"]
            for each in team.all(api.EVENTS, fields="source=raywarden")
            if each["involvedObject"]["uid"] == claim.spec.cluster.uid
        ]
        assert results == ["RedisCleanupSucceeded"]
    for claim in (bad, first):
        assert f"RAY{claim.spec.storage_namespace}@NODE".encode() in team.keys(claim)
        assert [each.status.phase for each in team.claims(claim.spec.cluster.name)] == ["Retained"]
    team.event("retried", "RedisCleanupSkipped", "attempt failed")
    team.event("retried", "RedisCleanupSucceeded")


def test_a_suspended_cluster_keeps_its_state_and_a_deleted_namespace_does_not(team):
    neighbour = Team(team.box)
    claim, kept = team.run(team.cluster()), neighbour.run(neighbour.cluster())
    table = f"RAY{claim.spec.storage_namespace}@NODE"
    wait_for(lambda: team.box.redis.client.hlen(table), "the head to register", PATIENCE)
    team.patch(api.RAY_CLUSTERS, "ray", {"spec": {"suspend": True}})
    wait_for(
        lambda: text(team.get(api.RAY_CLUSTERS, "ray"), "status", "state") == "suspended", "a stop"
    )
    let_it_act(team.box)
    # On a busy machine a head may have started more than once.
    before = team.box.redis.client.hlen(table)
    assert before
    team.patch(api.RAY_CLUSTERS, "ray", {"spec": {"suspend": False}})
    wait_for(lambda: team.box.redis.client.hlen(table) > before, "another head on it", PATIENCE)
    team.delete_namespace()
    team.await_clean(claim)
    assert neighbour.keys(kept)


@only_on
def test_a_suspended_service_keeps_its_pinned_state_until_it_is_deleted(team):
    service, table = team.apply(team.ray_service("a", storage=team.namespace)), set()
    for is_first in (True, False):
        claim = team.await_state(team.cluster_of(service))
        wait_for(
            lambda t=table: nodes(team) > t, "its head to register on what was there", PATIENCE
        )
        table = nodes(team)
        team.patch(api.RAY_SERVICES, "app", {"spec": {"suspend": True}})
        team.await_gone(claim.spec.cluster.name)
        team.event(claim.spec.cluster.name, "RedisCleanupSkipped", "still pinned by RayService app")
        assert table <= nodes(team)
        if is_first:
            team.patch(api.RAY_SERVICES, "app", {"spec": {"suspend": False}})
    team.delete("app", resource=api.RAY_SERVICES)
    team.await_clean(claim)


def nodes(team):
    return set(team.box.redis.client.hkeys(f"RAY{team.namespace}@NODE"))


@only_off
def test_retain_on_a_services_cluster_outlasts_an_update_in_place(team):
    service = team.apply(team.ray_service("a"))
    claim, _ = team.serve(service, "a")
    name, groups = claim.spec.cluster.name, []

    def append_a_group():
        groups.append(operator.worker_group(f"group-{len(groups)}") | {"replicas": 0})
        edit = {"spec": {"rayClusterConfig": {"workerGroupSpecs": groups}}}
        team.patch(api.RAY_SERVICES, "app", edit)
        wait_for(
            lambda: (
                len(team.get(api.RAY_CLUSTERS, name)["spec"].get("workerGroupSpecs", ()))
                == len(groups)
            ),
            "the update",
        )
        let_it_act(team.box)
        return annotations_of(team.get(api.RAY_CLUSTERS, name)).get(Annotation.CLEANUP)

    def choose(mode):
        team.annotate(name, Annotation.CLEANUP, mode)
        wait_for(
            lambda: (
                team.claims(name)[0].stored["spec"].get("annotations", {}).get(Annotation.CLEANUP)
                == mode
            ),
            "the claim to follow",
        )

    choose("retain")
    assert append_a_group() == "retain"
    choose("best-effort")
    assert append_a_group() == "best-effort"
    choose("retain")
    assert append_a_group() == "retain"
    team.delete("app", resource=api.RAY_SERVICES)
    team.await_gone(name)
    let_it_act(team.box)
    assert ([each.status.phase for each in team.claims(name)], bool(team.keys(claim))) == (
        ["Retained"],
        True,
    )


@only_off
def test_strict_is_not_held_without_its_finalizer_but_the_keys_still_go(team, drop):
    manifest = team.cluster(annotations={Annotation.CLEANUP: "strict"})
    claim = team.run(manifest)
    drop(lambda _, event: event.get("namespace") == team.namespace)
    let_it_act(team.box, sweeps=1)
    wait_for(lambda: team.kubectl("replace", "-f", "-", stdin=manifest).returncode == 0, "replace")
    team.delete("ray")
    assert uid_of(team.get(api.RAY_CLUSTERS, name_of(manifest))) == ""
    drop(lambda *_: False)
    team.await_clean(claim)
