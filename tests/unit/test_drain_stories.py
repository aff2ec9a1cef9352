"""A drain from look to look: its holds, its timeout and what it says. Real Ray: `tests/kuberay`."""

import json

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.ray.cluster_state import Node, Owners
from raywarden.worker_groups.baseline import BASELINE, Baseline, watched_digest
from raywarden.worker_groups.consent import DRAINING
from raywarden.worker_groups.decide import decide, needs_a_look
from raywarden.worker_groups.holds import QUIET_FOR, RAYLET_GRACE
from raywarden.worker_groups.progress import PROGRESS
from raywarden.worker_groups.snapshot import Keep, Snapshot
from raywarden.worker_groups.timeouts import drain_timeout, is_readable

NEW = Node("")
BUSY = replace(NEW, is_draining=True, is_held=True, actors=["keeper"])
QUIET = replace(NEW, is_draining=True, is_held=True, is_quiet=True, owners=Owners.NONE)
DEAD = replace(NEW, is_dead=True)


class Story:
    """The group `old` has just left the spec. Each pod has a node of its own name."""

    def __init__(self, *pods, labels=None, timeout=""):
        annotations = {Annotation.DRAIN: "old", Annotation.DRAIN_TIMEOUT: timeout}
        self.cluster = {"metadata": {"uid": "c", "annotations": annotations}, "spec": {}}
        self.annotations, self.baseline, self.now, self.said = annotations, Baseline(["old"]), 1, []
        labels = {names.RAY_GROUP_LABEL: "old", names.RAY_NODE_TYPE_LABEL: "worker"} | (
            labels or {}
        )
        owned = {"labels": labels, "ownerReferences": [{"uid": "c"}]}
        self.pods = {
            name: {
                "metadata": owned | {"name": name, "uid": name},
                "spec": {"nodeName": "n", "containers": [{"name": "ray"}]},
                "status": {"containerStatuses": [{"name": "ray", "state": {"running": {}}}]},
            }
            for name in pods or ["a"]
        }

    def look(self, after=QUIET_FOR, *, has_had_a_job=True, **nodes):
        """Gives the holds that are removed."""
        self.now += after
        seen = [replace(node, id=name, pod=name) for name, node in nodes.items()]
        snapshot = Snapshot(self.cluster, None, self.baseline, list(self.pods.values()), self.now)
        snapshot = replace(snapshot, nodes=seen or None, has_had_a_job=has_had_a_job)
        plan = decide(snapshot, None, self.now)
        self.baseline = plan.baseline
        self.annotations |= plan.marks
        self.said += plan.reports
        for step in plan.steps:
            metadata = step.pod["metadata"]
            if isinstance(step, Keep):
                metadata["annotations"] = {PROGRESS: encode(step.progress).decode()}
            else:
                del self.pods[metadata["name"]]
        return plan.to_release


def begun(*pods, **how):
    story = Story(*pods, **how)
    story.look(**dict.fromkeys(story.pods, NEW))
    return story


def test_a_hold_goes_once_its_node_has_stayed_quiet():
    story = begun()
    assert (list(story.baseline.holds), story.annotations[DRAINING]) == (["a"], "old")
    assert [story.look(a=node) for node in (QUIET, BUSY, QUIET)] == [[], [], []]
    assert (story.look(QUIET_FOR - 1, a=QUIET), story.look(1, a=QUIET)) == ([], ["a"])
    # The GCS is late to show that the hold has gone.
    story.look(a=replace(QUIET, is_quiet=False))
    story.look(a=DEAD)
    story.look()
    assert (story.pods, story.baseline.holds, story.annotations[DRAINING]) == ({}, {}, None)
    assert not any(each.is_warning for each in story.said)


@pytest.mark.parametrize("owners", [Owners.SOME, Owners.NOT_ASKED])
def test_a_hold_stays_while_a_worker_may_own_something(owners):
    story = begun()
    assert [story.look(RAYLET_GRACE, a=replace(QUIET, owners=owners)) for _ in "123"] == [[]] * 3


def test_a_raylet_that_cannot_be_asked_is_waited_for_and_then_reported():
    story, silent = begun(), replace(QUIET, owners=Owners.NO_ANSWER)
    assert [story.look(after, a=silent) for after in (1, RAYLET_GRACE - 1, 1)] == [[], [], ["a"]]
    assert any(each.is_warning and "have not said" in each.message for each in story.said)


@pytest.mark.parametrize("other", [BUSY, NEW])
@pytest.mark.parametrize("label", ["ray.io/worker-group-replica-name", "replicaIndex", "other"])
def test_the_hosts_of_a_slice_go_together(label, other):
    story = begun("a", "b", labels={label: "one"})
    story.look(a=QUIET, b=other)
    assert story.look(a=QUIET, b=other) == (["a"] if label == "other" else [])
    story.look(a=QUIET, b=QUIET)
    assert story.look(a=QUIET, b=QUIET) == ["a", "b"]


def test_a_cluster_that_has_had_no_job_needs_no_hold():
    story = Story()
    story.look(a=NEW, has_had_a_job=False)
    story.look(a=DEAD)
    story.look()
    assert (story.pods, story.said[-1].is_warning) == ({}, False)


def test_a_node_that_crashes_is_not_called_drained():
    story = begun()
    for nodes in ({"a": BUSY}, {"a": DEAD}, {}):
        story.look(**nodes)
    assert story.said[-1].is_warning
    assert "a (its node ended by itself: actors keeper)" in story.said[-1].message


def test_a_timeout_names_what_it_costs_and_goes_with_its_drain_but_the_hold_is_remembered():
    story = begun(timeout="1h,old=20s")
    story.look(20, a=replace(BUSY, tasks=["train"]))
    assert "has passed: a (actors keeper; tasks train)" in story.said[-1].message
    story.look()
    assert "Last seen on a (actors keeper; tasks train)" in story.said[-1].message
    assert story.annotations[Annotation.DRAIN_TIMEOUT] == "1h"
    story.look(1000)
    assert needs_a_look(story.cluster, watched_digest(story.cluster), story.baseline)
    assert story.look(a=DEAD) == ["a"]
    assert not needs_a_look(story.cluster, watched_digest(story.cluster), story.baseline)


@pytest.mark.parametrize(
    ("written", "seconds", "readable"),
    [
        ("", None, True),
        ("20s", 20, True),
        ("other=20s", None, True),
        (" OLD = 1m , 20s", 60, True),
        ("20s,old=off", None, True),
        ("20s,old=soon", None, False),
        ("soon,old=20s", 20, False),
    ],
)
def test_whose_timeout(written, seconds, readable):
    cluster = Story(timeout=written).cluster
    assert (drain_timeout(cluster, "old"), is_readable(cluster)) == (seconds, readable)


def test_a_group_that_gets_back_past_the_policy_is_reported_and_its_node_still_ends():
    story = begun()
    story.cluster["spec"]["workerGroupSpecs"] = [{"groupName": "old"}]
    assert story.look(a=BUSY) == []
    assert (story.said[-1].is_warning, "No new work goes" in story.said[-1].message) == (True, True)
    assert [story.look(a=QUIET), story.look(a=QUIET), list(story.pods)] == [[], ["a"], ["a"]]


def test_a_drain_goes_on_when_its_baseline_is_lost():
    story = begun()
    story.baseline = None
    story.annotations |= {Annotation.DRAIN: "", Annotation.ALLOW_REMOVAL: "old"}
    story.look(a=BUSY)
    assert ([each.group for each in story.baseline.drains], list(story.baseline.holds)) == (
        ["old"],
        ["a"],
    )


def test_a_drain_that_was_begun_without_holds_ends():
    story = Story()
    drain = {"group": "old", "since": 1, "event_key": "drain 1 old", "unfinished": ["a"]}
    stored = json.dumps({"groups": [], "drains": [drain], "has_marked_pods": True})
    story.baseline = BASELINE.read(
        {"metadata": {"annotations": {"raywarden.dev/baseline": stored}}}
    )
    story.look(a=replace(BUSY, is_held=False))
    assert (story.baseline.holds, story.annotations[DRAINING]) == ({}, "old")
    story.look(a=DEAD)
    story.look()
    assert (story.pods, story.said[-1].key, story.said[-1].is_warning) == ({}, "drain 1 old", False)
