import itertools
import json
from dataclasses import replace

import pytest

from raywarden.audit import decide as audit
from raywarden.audit.record import AuditRecord
from raywarden.sandbox.files import ROOT
from raywarden.worker_groups.baseline import Removal
from raywarden.worker_groups.decide import credit
from tests.support import gke

ITEMS = json.loads((ROOT / "events/audit-webhook.json").read_text())["items"]
DELETE = next(item for item in ITEMS if item["verb"] == "delete")


@pytest.mark.parametrize(
    "change",
    [
        {"stage": "RequestReceived"},
        {"verb": "get"},
        {"responseStatus": {"code": 403}},
        {"requestURI": "/apis/ray.io/v1/x?fieldManager=a&dryRun=All"},
        {"requestObject": {"dryRun": ["All"]}},
        {"objectRef": DELETE["objectRef"] | {"resource": "raycronjobs"}},
        {"objectRef": DELETE["objectRef"] | {"apiGroup": "other.io"}},
        {"objectRef": DELETE["objectRef"] | {"subresource": "status"}},
    ],
)
def test_what_changed_no_cluster_is_dropped(change):
    assert audit.from_webhook(DELETE)
    assert audit.from_webhook(DELETE | change) == []


def test_an_entry_without_bodies_works():
    (record,) = audit.from_webhook(
        {key: value for key, value in DELETE.items() if "Object" not in key}
    )
    assert (record.name, record.user, record.uid, record.groups) == ("demo", "admin", "", None)


def test_a_collection_gives_one_record_for_each_cluster():
    items = [{"metadata": {"name": name, "uid": name}} for name in "ab"]
    nameless = DELETE["objectRef"] | {"name": ""}
    records = audit.from_webhook(
        DELETE
        | {"verb": "deletecollection", "objectRef": nameless, "responseObject": {"items": items}}
    )
    assert [(each.verb, each.name) for each in records] == [("delete", "a"), ("delete", "b")]
    assert records[0].id != records[1].id


@pytest.mark.parametrize(
    ("change", "count"),
    [
        ({}, 1),
        ({"status": {}}, 1),
        ({"status": {"code": 7}}, 0),
        ({"cluster": "project/europe-west1/other"}, 0),
        ({"request": {"dryRun": ["All"]}}, 0),
        ({"resourceName": "ray.io/v1/namespaces/a/rayclusters/b/status"}, 0),
    ],
)
def test_gke_entries(change, count):
    assert (
        len(audit.from_log_entry(gke.log_entry("a", "b", "delete", **change), gke.CLUSTER)) == count
    )


def write(user, time, generation=0, groups=None):
    return AuditRecord("id", "patch", "a", "b", user, time, generation=generation, groups=groups)


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        (
            [
                write("before", 11, 2, ("x", "y")),
                write("it", 12, 3, ("x",)),
                write("after", 13, 3, ("x",)),
            ],
            "it",
        ),
        (
            [
                write("early", 5),
                write("before", 11),
                write("it", 12),
                write("system:autoscaler", 13),
                write("late", 25),
            ],
            "it",
        ),
        (
            [
                write("other-removal", 12, 9, ("x",)),
                replace(write("label", 12), may_remove_groups=False),
            ],
            "",
        ),
    ],
)
def test_a_removal_is_credited_alike_in_any_order(writes, expected):
    for order in itertools.permutations(writes):
        removal = Removal(["y"], "key", after_generation=1, generation=4, after_time=10, time=20)
        for record in order:
            removal = credit(removal, record)
        assert removal.user == expected
