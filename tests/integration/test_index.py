"""A sharer without a claim is found, whether the watch that feeds the index works or not."""

import threading

import pytest

from raywarden.platform.kube import api
from raywarden.platform.kube.index import Entry, Index
from raywarden.platform.kube.objects import name_of, namespace_of, uid_of, version_of
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import WatchedKube, deliverer
from tests.support.tenant import RESUME, from_secret, head_container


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
    monkeypatch.setattr("raywarden.platform.kube.index._LONGEST_SILENCE", 60)
    kube = WatchedKube(manual.kube)
    index = Index(
        kube, api.RAY_CLUSTERS, "", lambda c: Entry(namespace_of(c), uid_of(c), "", name_of(c))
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
