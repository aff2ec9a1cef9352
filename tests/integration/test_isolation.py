"""One tenant, or one slow server, cannot hurt the rest."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from raywarden.cleanup.model.access import Access
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.routes import job_spec
from raywarden.platform import names, shares
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import finalizers_of, name_of
from raywarden.platform.names import Annotation
from raywarden.ray.ownership import OwnHeads
from raywarden.sandbox.processes import wait_for
from tests.support.in_process import audit_event, claimed, deliverer, make_due, see_off
from tests.support.tenant import RESUME, Tenant, from_secret

RETAIN, STRICT = {Annotation.CLEANUP: "retain"}, {Annotation.CLEANUP: "strict"}


def owed(tenant, deliver, name="ray", **settings):
    """Deleted in plain sight, and released before an attempt."""
    cluster = claimed(tenant, deliver, name, hold_head=True, **settings)
    tenant.delete(name)
    deliver(name)
    tenant.patch(api.RAY_CLUSTERS, name, {"metadata": {"finalizers": None}})
    tenant.end_head(cluster)
    return cluster


@pytest.mark.slow
def test_a_new_cluster_is_claimed_and_purged_while_its_namesakes_wait_for_redis(manual, servers):
    link, deliver = servers.slowed(servers.redis(), 0.15), deliverer(manual, preflight="off")
    for _ in range(3):
        cluster = claimed(manual, deliver, redis=link, annotations=RETAIN)
        see_off(manual, deliver, cluster)
    for claim in manual.claims():
        freed = {"spec": {"purgeAsked": True}, "status": {"phase": "Owed", "nextAttempt": None}}
        manual.kube.request("PATCH", api.CLAIMS.path(names.SYSTEM_NAMESPACE, claim.name), freed)
    link.is_slow = True
    link.connections.clear()
    with ThreadPoolExecutor(1) as pool:
        backlog = pool.submit(deliver)
        wait_for(lambda: link.connections, "the first late purge")
        new = manual.start(wait=False, annotations=STRICT)
        deliver()
        assert names.FINALIZER in finalizers_of(manual.get(api.RAY_CLUSTERS, "ray"))
        manual.end_head(new)
        manual.delete("ray")
        deliver()
        manual.wait_until_gone(new)
        assert len(link.connections) <= 4, "it waited for all three"
        link.is_slow = False
        backlog.result()
    assert (manual.claims(), new.keys_left, link.client.dbsize()) == ([], set(), 0)


def test_a_server_that_hangs_gets_its_share_of_the_threads_and_no_more(
    manual, servers, monkeypatch
):
    monkeypatch.setattr(shares, "THREADS", shares.THREADS._replace(timely=2))
    hung, deliver = servers.listener(), deliverer(manual, preflight="off", redis_timeout=60)
    stuck = [claimed(manual, deliver, f"stuck-{n}", address=hung.address) for n in range(5)]
    bystander = claimed(manual, deliver, "bystander")
    for cluster in stuck:
        manual.end_head(cluster)
        manual.delete(cluster.name)
    with ThreadPoolExecutor(5) as pool:
        visits = [pool.submit(deliver, cluster.name) for cluster in stuck]
        wait_for(lambda: sum(each.done() for each in visits) == 3, "three to queue")
        see_off(manual, deliver, bystander)
        assert (len(hung.connections), bystander.keys_left) == (2, set())
        assert sum(manual.claims(each.name)[0].is_queued for each in stuck) == 3
        hung.__exit__()


def test_a_tenant_learns_no_name_from_another_namespace(bare, servers):
    ours, theirs, redis = Tenant(bare), Tenant(bare), servers.redis()
    pinned = {"redis": redis, "storage": ours.namespace}
    for_us, for_them = deliverer(ours), deliverer(theirs)
    first = claimed(ours, for_us, "first", annotations=RETAIN, **pinned)
    other = claimed(theirs, for_them, "confidential", annotations=RETAIN, **pinned)
    see_off(ours, for_us, first)
    bare.kube.delete(api.CLAIMS, ours.claims("first")[0].stored)
    wait_for(lambda: for_us("first") and not ours.claims("first"), "the claim to be forgotten")
    theirs.annotate(other.name, Annotation.CLEANUP, "best-effort")
    last = claimed(ours, for_us, "last", annotations=RESUME | {Annotation.ROUTE: "job"}, **pinned)
    see_off(theirs, for_them, other)
    assert name_of(other.head) in str(ours.claims("last")[0].spec.known_heads)
    see_off(ours, for_us, last)
    assert (last.keys_left, len(ours.all(api.JOBS))) == (set(), 1)
    seen = json.dumps([ours.all(each) for each in (api.EVENTS, api.VIEWS, api.JOBS, api.PODS)])
    assert "confidential" not in seen
    assert theirs.namespace not in seen


@pytest.mark.parametrize(("is_signed", "named"), [(True, "alice"), (False, "")])
def test_only_a_signed_audit_event_names_a_user(manual, is_signed, named):
    deliver = deliverer(manual)
    see_off(manual, deliver, claimed(manual, deliver, annotations=RETAIN))
    changed = audit_event(manual.box, manual.namespace, "ray", "bob")
    changed.data["user"] = "mallory"
    deliver.handle(changed)
    deliver.handle(audit_event(manual.box, manual.namespace, "ray", "alice", is_signed=is_signed))
    assert manual.claims()[0].status.deleted_by == named
    assert ("deleted by" in manual.events("ray")[0]["message"]) == is_signed


@pytest.mark.parametrize("route", ["auto", "job"])
@pytest.mark.parametrize("consent", ["a retry", "a live cluster"])
@pytest.mark.slow
def test_a_changed_password_goes_only_where_it_is_meant_to(manual, servers, route, consent):
    redis, deliver = servers.redis(password="old"), deliverer(manual)
    manual.secret("redis", password="old")
    settings = {"redis": redis, "redisPassword": from_secret("redis")}
    cluster = owed(manual, deliver, annotations={Annotation.ROUTE: route}, **settings)
    manual.patch(api.SECRETS, "redis", {"stringData": {"password": "new"}})
    redis.client.config_set("requirepass", "new")
    redis.client.connection_pool.connection_kwargs["password"] = "new"
    claim = wait_for(
        lambda: deliver() and manual.claims()[0].status.failed and manual.claims()[0], "it"
    )
    assert cluster.is_intact
    assert "key 'password' of Secret 'redis'" in claim.status.last_error
    assert f"raywarden retry {claim.name}" in claim.status.last_error
    assert not manual.all(api.JOBS), "its Secret holds a copy"
    if consent == "a retry":
        assert manual.cli("retry", "ray").returncode == 0
    else:
        claimed(manual, deliver, "neighbour", **settings)
        make_due(manual)
    wait_for(lambda: deliver() and not cluster.keys_left, "the purge")


def container(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def with_mount(path):
    return lambda job: container(job)["volumeMounts"][0].update(mountPath=path)


_OTHER_IMAGES = ("another", "raywarden2", "raywarden:5000/another", "raywarden/another:1")


def in_the_pod(**fields):
    return lambda job: job["spec"]["template"]["spec"].update(fields)


def test_the_right_to_create_jobs_is_only_for_raywardens_own(manual):
    deliver = deliverer(manual)
    claimed(manual, deliver)
    claim: Claim = manual.claims()[0]
    pod = job_spec.Pod(claim.spec.access, {}, "default")

    def is_refused(edit):
        job = job_spec.purge_job(
            claim, "job", pod, deliver.context.settings, OwnHeads(), late=False
        )
        job = json.loads(json.dumps(job))
        edit(job)
        try:
            deliver.kube.request(
                "POST", api.JOBS.path(manual.namespace), job, query={"dryRun": "All"}
            )
        except api.KubeError as error:
            return "raywarden-own-job" in str(error) or error
        return False

    edits = [
        *(lambda job, image=image: container(job).update(image=image) for image in _OTHER_IMAGES),
        lambda job: container(job).update(command=["sh"]),
        lambda job: container(job).pop("command"),
        lambda job: container(job)["env"].append({"name": "PYTHONPATH", "value": "/x"}),
        lambda job: container(job).update(lifecycle={"postStart": {"exec": {"command": ["sh"]}}}),
        *map(
            with_mount,
            ("/usr/local/bin", "/usr/local/lib/python3.12", "/app", "/raywarden-x/../usr"),
        ),
        in_the_pod(automountServiceAccountToken=True),
        in_the_pod(hostNetwork=True),
        in_the_pod(initContainers=[{"name": "x", "image": "another", "command": ["sh"]}]),
    ]
    assert list(map(is_refused, edits)) == [True] * len(edits)
    mount = {"name": "tls", "mountPath": "/app/certs"}
    access = Access(
        volumes=[{"name": "tls", "secret": {"secretName": "tls"}}], volume_mounts=[mount]
    )
    pod = job_spec.Pod(access, {}, "default")
    assert is_refused(lambda _: None) is False
    assert is_refused(lambda job: container(job).update(image="raywarden:earlier")) is False
    token = {"name": "t", "annotations": {"kubernetes.io/service-account.name": "default"}}
    secret = {"metadata": token, "type": "kubernetes.io/service-account-token"}
    with pytest.raises(api.KubeError, match="only Opaque"):
        deliver.kube.request("POST", api.SECRETS.path(manual.namespace), secret)
