"""What things cost, in requests, writes, connections and Jobs. Time is for `make bench`."""

import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from raywarden.cleanup.handler import FinalizerCleanup
from raywarden.cleanup.observe import fleet
from raywarden.platform import names, shares
from raywarden.platform.eventing.bus import new_event
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import dig, name_of
from raywarden.platform.names import Annotation, Function
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from raywarden.sweep.handler import Sweep
from raywarden.worker_groups.handler import WorkerGroupGuard
from tests.support.functions import running_function
from tests.support.in_process import SETTINGS, context_for, deliverer, revisit, watch_event
from tests.support.tenant import Tenant, from_secret, head_container, post

QUOTAS = api.Resource("v1", "ResourceQuota", "resourcequotas")


def kinds(requests):
    """As `VERB plural`."""
    plurals = (*(each.plural for each in vars(api).values() if isinstance(each, api.Resource)),)
    return [
        f"{method} {next(word for word in reversed(path.split('/')) if word in plurals)}"
        for method, path in requests
    ]


def swept(tenant):
    """The revisits that one sweep sends for the tenant."""
    context, sent = context_for(tenant.box, "sweep"), []
    context.bus.send = sent.append
    Sweep(context).sweep()
    return [(e["function"], e["name"]) for e in sent if e["namespace"] == tenant.namespace]


def after_the_head(tenant, deliver, name, **settings):
    """The requests of the delivery that follows the head's end, and the objects that they gave."""
    cluster, answers = tenant.start(name, wait=False, **settings), []
    deliver(name)
    tenant.delete(name)
    deliver(name)
    heads = deliver.context.index(fleet.HEADS, fleet.head_entry)
    # Unless the head went before the index was filled.
    wait_for(lambda: not tenant.get(api.PODS, name_of(cluster.head)), "the head to go")
    wait_for(lambda: not heads.find(cluster.storage), "the watch")
    deliver.kube.requests.clear()

    def around(_method, _path, send):
        answer = send()
        answers.extend(map(name_of, answer.get("items", [answer])))
        return answer

    deliver.kube.around = around
    deliver.handle(watch_event("delete", cluster.head))
    deliver.kube.around = lambda _method, _path, send: send()
    assert (tenant.exists(cluster), cluster.keys_left) == (False, set())
    return kinds(deliver.kube.requests), answers


@pytest.fixture
def unhurried(monkeypatch):
    """On a busy machine, a deletion would be announced, and an answer asked for again."""
    monkeypatch.setattr("raywarden.cleanup.decide.step._LONGEST_SILENT_WAIT", 200)
    monkeypatch.setattr("raywarden.cleanup.decide.checks._ANSWER_LASTS", 200)
    monkeypatch.setattr("raywarden.platform.kube.index._SHORT_WAIT", 30)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_timely_cleanup_makes_three_writes_and_reads_no_bystander(manual, unhurried, is_pinned):
    deliver, others = deliverer(manual), Tenant(manual.box)
    others.secret("token", token="x")
    for number in range(20):
        manifest = others.manifest(f"other-{number}", address=None if number < 2 else "")
        head_container(manifest)["envFrom"] = [{"secretRef": {"name": "token"}}]
        others.launch(manifest, wait=False, has_state=False)

    storage = manual.namespace if is_pinned else ""
    after_the_head(manual, deliver, "first", storage=storage)
    made, seen = after_the_head(manual, deliver, "second", storage=storage)
    writes = [each for each in made if not each.startswith("GET")]
    assert writes == ["POST events", "PATCH rayclusters", "DELETE redisclaims"]
    assert len(made) <= 6, made
    # Counting the clusters shows one of them.
    assert len([name for name in seen if name.startswith(("other", "token"))]) <= 2, seen
    wait_for(lambda: not manual.all(api.VIEWS), "the views to go with their clusters")


def test_a_password_in_a_secret_adds_two_reads(manual, unhurried):
    deliver = deliverer(manual)
    manual.secret("redis", password="unneeded")
    after_the_head(manual, deliver, "first")
    made, _ = after_the_head(manual, deliver, "second", redisPassword=from_secret("redis"))
    assert (made.count("GET secrets"), len(made) <= 8) == (2, True), made


def test_a_cold_function_imports_none_of_what_a_cleanup_does_not_need(manual, tmp_path):
    cluster = manual.start(wait=False)
    deliverer(manual)()
    manual.end_head(cluster)
    manual.delete("ray")
    kubeconfig = manual.box.plane.kubeconfig_for(names.SYSTEM_NAMESPACE, names.STANDALONE_ACCOUNT)
    variables = SETTINGS | {"KUBECONFIG": str(kubeconfig), "PYTHONPROFILEIMPORTTIME": "1"}
    with running_function("finalizer_cleanup", tmp_path, **variables) as url:
        wait_for(lambda: post(url, revisit(manual)) and not manual.exists(cluster), "the release")
    log = (tmp_path / "finalizer_cleanup.log").read_text()
    imported = re.findall(r"(?m)^import time: +[0-9].*\| +(\S+)$", log)
    assert {"kubernetes", "redis"} <= set(imported)
    unwanted = r"google\.(auth|oauth2|api_core)|grpc|oauthlib|requests|pydantic|rich|websocket"
    unwanted += r"|opentelemetry\.(sdk\.)?metrics\."
    assert [each for each in imported if re.match(unwanted, each)] == []
    assert len(set(imported)) < 900


def test_in_a_burst_no_view_is_written_until_a_revisit_asks(manual):
    deliver, cluster = deliverer(manual), manual.start(wait=False)
    deliver.handle._deleting.update(range(8))
    deliver.handle(watch_event("add", cluster.body))
    assert (len(manual.claims()), manual.all(api.VIEWS)) == (1, [])
    assert (Function.FINALIZER_CLEANUP, "ray") in swept(manual)
    deliver()
    assert len(manual.all(api.VIEWS)) == 1


def test_an_autoscalers_step_costs_no_request_and_no_revisit(manual):
    manifest = manual.manifest()
    manifest["spec"]["enableInTreeAutoscaling"] = True
    manual.launch(manifest, wait=False)
    contexts = [
        context_for(manual.box, each) for each in ("finalizer-cleanup", "worker-group-guard")
    ]
    handlers = [FinalizerCleanup(contexts[0]), WorkerGroupGuard(contexts[1])]

    def deliver(event):
        for handler in handlers:
            handler(event)

    wait_for(lambda: deliver(revisit(manual)) or not swept(manual), "the cluster to be at rest")
    for context in contexts:
        context.kube.requests.clear()
    for replicas in (3, 0, 5):
        groups = [operator.worker_group("small-group") | {"replicas": replicas}]
        scaled = manual.patch(api.RAY_CLUSTERS, "ray", {"spec": {"workerGroupSpecs": groups}})
        deliver(watch_event("update", scaled))
        about = {"kind": "RayCluster", "namespace": manual.namespace, "name": "ray"}
        record = about | {"verb": "patch", "uid": "", "mayRemoveGroups": False}
        deliver(new_event(names.AUDIT_TYPE, "/test", record))
        assert swept(manual) == []
    assert [context.kube.requests for context in contexts] == [[], []]

    edit = {"spec": {"gcsFaultToleranceOptions": {"externalStorageNamespace": manual.namespace}}}
    manual.patch(api.RAY_CLUSTERS, "ray", edit)
    assert swept(manual) == [(Function.FINALIZER_CLEANUP, "ray")]


def test_a_sweep_sends_deadlines_before_it_lists_the_fleet(manual):
    manual.start(wait=False, annotations={Annotation.TIMEOUT: "1"})
    deliverer(manual)()
    manual.delete("ray")
    wait_for(lambda: (Function.CLEANUP_DEADLINE, "ray") in swept(manual), "the deadline")
    context, sent = context_for(manual.box, "sweep"), []
    context.bus.send = lambda event: sent.append((event["function"], event["namespace"]))

    def around(_method, path, send):
        if not path.endswith(("/redisclaims", "/rayclusters")):
            wait_for(lambda: (Function.CLEANUP_DEADLINE, manual.namespace) in sent, "the revisit")
        return send()

    context.kube.around = around
    Sweep(context).sweep()
    assert sent.count((Function.CLEANUP_DEADLINE, manual.namespace)) == 1


def deleted(tenant, deliver, count, *, is_gone=False, **settings):
    """Claimed, and then deleted. No pod of a Job is admitted, so each Job stays."""
    tenant.create(QUOTAS, "none", spec={"hard": {"pods": "0"}})
    every = [f"ray-{number}" for number in range(count)]
    for name in every:
        tenant.kube.create(api.RAY_CLUSTERS, tenant.manifest(name, **settings))
        deliver(name)
        tenant.delete(name)
        if is_gone:
            tenant.patch(api.RAY_CLUSTERS, name, {"metadata": {"finalizers": None}})
    return every


def claims_of(tenant, every):
    return [claim for name in every for claim in tenant.claims(name)]


@pytest.mark.slow
def test_owed_claims_on_a_hung_server_cost_one_job(manual, servers):
    hung = servers.listener()
    deliver = deliverer(manual, preflight="off", redis_timeout=0.1, restore_grace=0)
    every = deleted(manual, deliver, 20, is_gone=True, address=hung.address)
    deliver(*every)
    assert len(manual.all(api.JOBS)) == 1
    claims = claims_of(manual, every)
    assert Counter((c.status.phase, c.is_queued) for c in claims) == {
        ("Owed", True): 19,
        ("Owed", False): 1,
    }
    assert len({claim.status.next_attempt for claim in claims}) == 20

    def are_due():
        return all(claim.is_due(time.time()) for claim in claims)

    wait_for(are_due, "their next attempts", 120)
    # The one with the Job, and one of those that wait.
    assert len(swept(manual)) == 2


@pytest.mark.slow
def test_jobs_are_bounded_for_a_namespace_and_for_a_server(bare, servers, monkeypatch):
    monkeypatch.setattr(shares, "JOBS", shares.JOBS._replace(namespace=3, timely=5))
    address, tenants = servers.unlisted().address, [Tenant(bare), Tenant(bare)]
    for tenant in tenants:
        deliver = deliverer(tenant)
        every = deleted(tenant, deliver, 6, address=address)
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(deliver, every))
    assert [len(tenant.all(api.JOBS)) for tenant in tenants] == [3, 2]
    reasons = [
        {
            claim.status.last_error.rpartition(": ")[2]
            for claim in claims_of(t, every)
            if claim.is_queued
        }
        for t in tenants
    ]
    assert reasons == [
        {f"namespace {tenants[0].namespace} already has its share of Jobs, 3"},
        {"that Redis already has its share of Jobs, 5"},
    ]


def test_a_claim_that_ends_calls_the_next_in_its_queue(manual, servers, monkeypatch):
    monkeypatch.setattr(shares, "JOBS", shares.JOBS._replace(namespace=1))
    redis, deliver = servers.unlisted(), deliverer(manual)
    every = deleted(manual, deliver, 4, address=redis.address)
    deliver(*every)
    assert [claim.is_queued for claim in claims_of(manual, every)] == [False, True, True, True]
    manual.kube.delete_named(QUOTAS, manual.namespace, "none")
    wait_for(lambda: deliver("ray-0") and not manual.claims("ray-0"), "the first Job", 120)
    assert sorted(claim.is_queued for claim in claims_of(manual, every)) == [False, False, True]


def test_late_work_leaves_threads_for_timely_deletions(manual):
    deliver = deliverer(manual, restore_grace=0)
    timely, late = (manual.start(name, wait=False) for name in ("timely", "late"))
    for cluster in (timely, late):
        deliver(cluster.name)
        manual.end_head(cluster)
        manual.delete(cluster.name)
    manual.patch(api.RAY_CLUSTERS, "late", {"metadata": {"finalizers": None}})
    with ExitStack() as stack:
        for _ in range(shares.THREADS.late):
            work = shares.Work(manual.box.redis.address, "another", is_late=True)
            stack.enter_context(deliver.context.visits.place(work))
        deliver("timely", "late")
    assert (timely.keys_left, late.is_intact) == (set(), True)
    (claim,) = manual.claims("late")
    assert claim.is_queued
    wait_for(lambda: deliver("late") and not late.keys_left, "its turn")


def test_the_claims_of_many_namesakes_cost_one_read_of_their_namespace(manual):
    deliver = deliverer(manual)
    for _ in range(3):
        cluster = manual.start(wait=False, annotations={Annotation.CLEANUP: "retain"})
        deliver()
        manual.end_head(cluster)
        manual.delete("ray")
        wait_for(lambda c=cluster: deliver() and not manual.exists(c), "the release")
    assert [claim.status.phase for claim in manual.claims()] == ["Retained"] * 3
    deliver.kube.requests.clear()
    deliver()
    assert kinds(deliver.kube.requests).count("GET namespaces") == 1


@pytest.mark.parametrize("intruder", ["another replica", "an edit of the claim"])
@pytest.mark.slow
def test_a_late_purge_ends_whoever_visits_while_it_watches(manual, intruder):
    deliver, other = (deliverer(manual, restore_grace=0) for _ in range(2))
    cluster = manual.start(wait=False)
    deliver()
    manual.end_head(cluster)
    manual.delete("ray")
    manual.patch(api.RAY_CLUSTERS, "ray", {"metadata": {"finalizers": None}})
    watched = []

    def around(method, path, send):
        answer = send()
        if method == "PUT" and dig(answer, "status", "attempts"):
            watched.append(answer)
            if intruder == "another replica":
                other()
            elif len(watched) == 1:
                manual.kube.request("PATCH", path, {"metadata": {"annotations": {"a": "b"}}})
        return answer

    deliver.kube.around = around
    deliver()
    assert (cluster.keys_left, manual.claims(), manual.all(api.VIEWS)) == (set(), [], [])
    assert watched


def test_replicas_that_purge_at_once_report_one_success_and_no_writer(manual):
    replicas = [deliverer(manual, restore_grace=0) for _ in range(3)]
    cluster = manual.start(wait=False)
    replicas[0]()
    manual.end_head(cluster)
    manual.delete("ray")
    manual.patch(api.RAY_CLUSTERS, "ray", {"metadata": {"finalizers": None}})
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda deliver: deliver(), replicas))
    assert (cluster.keys_left, manual.claims()) == (set(), [])
    assert [event["reason"] for event in manual.events("ray")] == ["RedisCleanupSucceeded"]
