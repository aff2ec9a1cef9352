"""A sharer without a claim is found, whether the watch that feeds the index works or not."""

import threading

import msgspec
import pytest
import urllib3

from raywarden.cleanup.observe import fleet
from raywarden.platform.checkpoints import PATH, Handover
from raywarden.platform.kube import api
from raywarden.platform.kube.entry import Entry
from raywarden.platform.kube.index import Checkpoint, Index
from raywarden.platform.kube.mirror import Source
from raywarden.platform.kube.objects import name_of, namespace_of, uid_of, version_of
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from raywarden.sweep.handler import Sweep
from tests.support.in_process import WatchedKube, context_for, deliverer, see_off, watch_event
from tests.support.tenant import HOLD, RESUME, from_secret, head_container


@pytest.fixture(params=["works", "stalls", "breaks"])
def deliver(request, manual):
    """Its indexes are filled. `deliver.fail()` then stalls or breaks their watches."""
    deliver, has_failed, is_over = deliverer(manual), threading.Event(), threading.Event()
    real = deliver.kube.changes

    def changes(*arguments, **options):
        for change in real(*arguments, **options):
            if has_failed.is_set() and request.param == "stalls":
                is_over.wait()
            if has_failed.is_set() and request.param != "works":
                raise api.KubeError(0, "broken")
            yield change

    deliver.kube.changes, deliver.fail = changes, has_failed.set
    first = headless(manual, deliver, "first")
    manual.delete("first")
    deliver("first")
    assert first.keys_left == set()
    yield deliver
    is_over.set()


def headless(tenant, deliver, name):
    cluster = tenant.start(
        name, wait=False, storage=f"{tenant.namespace}-{name}", annotations=RESUME
    )
    deliver(name)
    tenant.end_head(cluster)
    return cluster


def pinned(tenant, storage):
    return tenant.manifest("sharer", storage=storage)


def from_a_secret(tenant, storage):
    manifest = tenant.manifest("sharer")
    tenant.secret("storage", password=storage)
    head_container(manifest)["env"] = [
        {"name": "RAY_external_storage_namespace"} | from_secret("storage")
    ]
    return manifest


def imported(tenant, storage):
    manifest = tenant.manifest("sharer", address="")
    address = tenant.box.redis.address
    tenant.secret("ray", RAY_REDIS_ADDRESS=address, RAY_external_storage_namespace=storage)
    head_container(manifest)["envFrom"] = [{"secretRef": {"name": "ray"}}]
    return manifest


@pytest.mark.parametrize("sharer", [pinned, from_a_secret, imported])
def test_a_sharer_that_comes_after_the_deletion(manual, deliver, sharer):
    leaving = headless(manual, deliver, "ray")
    manual.delete("ray")
    deliver.fail()
    manual.kube.create(api.RAY_CLUSTERS, sharer(manual, leaving.storage))
    deliver()
    assert (leaving.is_intact, manual.claims()[0].status.phase) == (True, "Owed")


def test_a_cluster_that_is_edited_into_a_sharer_before_the_deletion(manual, deliver):
    manual.kube.create(api.RAY_CLUSTERS, manual.manifest("sharer"))
    leaving = headless(manual, deliver, "ray")
    deliver.fail()
    edit = {"spec": {"gcsFaultToleranceOptions": {"externalStorageNamespace": leaving.storage}}}
    manual.patch(api.RAY_CLUSTERS, "sharer", edit)
    manual.delete("ray")
    deliver()
    assert (leaving.is_intact, manual.claims()[0].status.phase) == (True, "Owed")


@pytest.mark.slow
def test_imports_are_read_again_when_a_head_starts(manual, deliver):
    manifest = imported(manual, f"{manual.namespace}-ray")
    secret = manual.get(api.SECRETS, "ray")
    manual.patch(api.SECRETS, "ray", {"data": None})
    sharer = manual.kube.create(api.RAY_CLUSTERS, manifest)
    headless(manual, deliver, "second")
    manual.delete("second")
    deliver("second")

    leaving = headless(manual, deliver, "ray")
    manual.patch(api.SECRETS, "ray", {"data": secret["data"]})
    deliver.fail()
    operator.create_head(manual.kube, sharer)
    manual.delete("ray")
    deliver()
    assert (leaving.is_intact, manual.claims()[0].status.phase) == (True, "Owed")


def test_an_index_follows_more_than_a_page_without_listing_again(manual, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 3)
    monkeypatch.setattr("raywarden.platform.kube.index._SHORT_WAIT", 30)
    kube = WatchedKube(manual.kube)
    index = Index(
        kube, Source(api.RAY_CLUSTERS), lambda c: Entry(namespace_of(c), uid_of(c), "", name_of(c))
    )

    def create(name):
        return manual.kube.create(api.RAY_CLUSTERS, manual.manifest(name, address=""))

    for name in "abcdefg":
        create(name)
    index.reach_present()
    assert [each.name for each in index.find(manual.namespace)] == list("abcdefg")
    kube.requests.clear()
    manual.delete("a")
    wait_for(lambda: not manual.get(api.RAY_CLUSTERS, "a"), "the cluster to go")
    index.reach_present(version_of(create("h")))
    assert [each.name for each in index.find(manual.namespace)] == list("bcdefgh")
    assert len(kube.requests) == 1


@pytest.fixture
def warm(manual):
    """A sweep, and a replica that has yet to load anything. `lists` are those of the fleet."""
    context = context_for(manual.box, "sweep")
    context.bus.send = lambda _: None
    sweep, deliver = Sweep(context), deliverer(manual)
    deliver.context.find_checkpoints = sweep.watched.checkpoints
    deliver.lists, pages = [], deliver.kube.pages

    def counted(resource, namespace="", **how):
        deliver.lists += [] if namespace else [resource]
        return pages(resource, namespace, **how)

    deliver.kube.pages = counted
    return sweep, deliver


@pytest.mark.parametrize("sharer", [None, pinned, from_a_secret, imported])
@pytest.mark.parametrize("is_older", [False, True], ids=["after the sweep", "before it"])
def test_a_cold_replica_starts_from_the_sweeps_index(manual, warm, monkeypatch, sharer, is_older):
    monkeypatch.setattr("raywarden.platform.kube.index.PAGE_SIZE", 0)
    (sweep, deliver), storage = warm, f"{manual.namespace}-ray"
    bystander = manual.manifest("bystander", address="")
    manual.secret("token", token="x")
    head_container(bystander)["envFrom"] = [{"secretRef": {"name": "token"}}]
    manual.launch(bystander, wait=False, has_state=False)
    leaving = manual.start(wait=False, storage=storage, annotations=RESUME)
    deliverer(manual)()
    if sharer and is_older:
        manual.kube.create(api.RAY_CLUSTERS, sharer(manual, storage))
    sweep.sweep()
    # As if the sweep's own watches had stalled at this point.
    frozen = sweep.watched.checkpoints()
    deliver.context.find_checkpoints = lambda: frozen
    manual.patch(api.RAY_CLUSTERS, "bystander", {"metadata": {"labels": {"a": "b"}}})
    manual.delete("ray")
    if sharer and not is_older:
        manual.kube.create(api.RAY_CLUSTERS, sharer(manual, storage))
    manual.end_head(leaving)
    wait_for(lambda: deliver() and not manual.exists(leaving), "the release")
    assert (leaving.keys_left, deliver.lists) == (leaving.keys if sharer else set(), [])
    assert [path for _, path in deliver.kube.requests if path.endswith("/token")] == []


def test_an_import_that_the_sweep_cannot_read_is_not_dismissed(manual, warm):
    sweep, deliver = warm
    manifest = imported(manual, f"{manual.namespace}-ray")
    data = manual.get(api.SECRETS, "ray")["data"]
    manual.kube.delete_named(api.SECRETS, manual.namespace, "ray")
    manual.kube.create(api.RAY_CLUSTERS, manifest)
    sweep.sweep()
    manual.create(api.SECRETS, "ray", data=data)
    leaving = headless(manual, deliver, "ray")
    see_off(manual, deliver, leaving)
    assert leaving.is_intact


def test_the_handover_is_sealed_and_nothing_else_is_taken_for_it(live, tenant):
    cluster = tenant.start(storage=f"{tenant.namespace}-confidential")
    context = context_for(live, "finalizer-cleanup")
    if live.knative.standalone.revision:
        pytest.skip("one process needs no handover")

    def handed_over():
        found = Handover(context.settings, context.kube).fetch()
        return [e for each in found.values() for e in each.entries if e.key == cluster.storage]

    wait_for(lambda: len(handed_over()) == 2, "the cluster and its head")
    sealed = urllib3.request("GET", live.knative.functions["sweep"].urls[0] + PATH, timeout=30).data
    assert cluster.storage.encode() not in sealed
    for forged in (b"", sealed[:-1], msgspec.msgpack.encode({"pods": Checkpoint(1, 0, [], b"")})):
        handover = Handover(context.settings, context.kube)
        handover._download = lambda forged=forged: forged
        assert handover.fetch() == {}


@pytest.mark.parametrize("change", ["retain", "a second head", "its labels"])
def test_what_changes_while_the_head_ends_is_seen(manual, change):
    deliver, cluster = deliverer(manual), manual.start(wait=False, hold_head=True)
    deliver()
    deliver.handle(watch_event("update", manual.delete("ray")))
    head, heads = name_of(cluster.head), deliver.context.index(fleet.HEADS, fleet.head_entry)
    if change == "its labels":
        manual.patch(api.PODS, head, {"metadata": {"labels": None}})
    else:
        if change == "retain":
            manual.annotate("ray", "raywarden.dev/cleanup", "retain")
        else:
            operator.create_head(manual.kube, cluster.body, finalizers=[HOLD])
        manual.end_head(cluster)
        # A pod that went by its last finalizer is looked up again. One without is not.
        heads.ended.put(uid_of(cluster.head), cluster.storage)
    wait_for(lambda: head not in [e.name for e in heads.find(cluster.storage)], "the watch")
    deliver.handle(watch_event("delete", cluster.head))
    assert cluster.is_intact


@pytest.mark.parametrize("is_selectable", [True, False], ids=["1.31", "1.30"])
def test_a_sharers_claim_is_found_without_its_labels_whatever_its_name(manual, is_selectable):
    storage, deliver = f"a=b,c!=\\{manual.namespace}", deliverer(manual)
    kept = manual.start(
        "kept", wait=False, storage=storage, annotations={"raywarden.dev/cleanup": "retain"}
    )
    leaving = manual.start(wait=False, storage=storage, annotations=RESUME)
    deliver("kept", "ray")
    see_off(manual, deliver, kept)
    path = api.CLAIMS.path(deliver.context.settings.namespace, manual.claims("kept")[0].name)
    manual.kube.request("PATCH", path, {"metadata": {"labels": None}})
    with pytest.MonkeyPatch.context() as patch:
        if not is_selectable:
            # The API server refuses this as 1.30 refuses the real one.
            patch.setattr("raywarden.cleanup.observe.users._STORAGE_FIELD", "spec.redis")
        see_off(manual, deliver, leaving)
    assert (leaving.is_intact, len(deliver.context.unselectable)) == (True, not is_selectable)
