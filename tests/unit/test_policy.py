import pytest

from raywarden.cleanup.model.policy import Policy, decide_policy
from raywarden.platform.names import Annotation
from raywarden.platform.settings import BadSettings, Mode, NextStart, Settings, parse_settings
from raywarden.platform.times import format_duration, growing_interval, parse_duration
from raywarden.ray.job_attempts import Attempt, attempt_on


@pytest.mark.parametrize(
    ("key", "cluster", "owner", "field", "expected", "is_invalid"),
    [
        (Annotation.CLEANUP, None, None, "mode", "best-effort", False),
        (Annotation.CLEANUP, " RETAIN ", "strict", "mode", "retain", False),
        (Annotation.CLEANUP, "best-effort", "retain", "mode", "retain", False),
        (Annotation.CLEANUP, "best-effort", "strict", "mode", "strict", False),
        (Annotation.CLEANUP, "best effort", None, "mode", "retain", True),
        (Annotation.CLEANUP, "", None, "mode", "retain", True),
        (Annotation.TIMEOUT, "10", "20", "timeout", 20, False),
        (Annotation.TIMEOUT, "0", None, "timeout", 300, True),
        (Annotation.TIMEOUT, "5m", None, "timeout", 300, True),
        (Annotation.ROUTE, "auto", "Job", "route", "job", False),
        (Annotation.ROUTE, "direct", None, "route", "job", True),
        (Annotation.KEY_TTL, None, "1h30m", "key_ttl", 5400, False),
        (Annotation.KEY_TTL, "7D", "24h", "key_ttl", 604_800, False),
        (Annotation.KEY_TTL, "7d", "off", "key_ttl", 0, False),
        (Annotation.KEY_TTL, "59m", "7d", "key_ttl", 0, True),
        (Annotation.KEY_TTL, "3600", None, "key_ttl", 0, True),
    ],
)
def test_the_choice_that_destroys_least(key, cluster, owner, field, expected, is_invalid):
    written = [{} if value is None else {key: value} for value in (cluster, owner)]
    policy = decide_policy(*written, Settings())
    assert getattr(policy, field) == expected
    assert [key in problem for problem in policy.problems] == [True] * is_invalid


@pytest.mark.parametrize(("owner", "expected"), [("strict", "best-effort"), ("retain", "retain")])
def test_an_owner_that_is_gone_cannot_keep_a_cluster_strict(owner, expected):
    written = [{Annotation.CLEANUP: value} for value in ("best-effort", owner)]
    assert decide_policy(*written, Settings(), owner_gone=True).mode == expected


def test_fleet_defaults_yield_to_an_annotation():
    defaults = parse_settings(
        {"RAYWARDEN_DEFAULT_CLEANUP": "Retain", "RAYWARDEN_DEFAULT_TIMEOUT": "9"}
    )
    assert decide_policy({}, {}, defaults).mode == "retain"
    assert decide_policy({Annotation.CLEANUP: "best-effort"}, {}, defaults) == Policy(timeout=9)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SERVE_GRACE", "nan"),
        ("SERVE_CACHE_SIZE", "0"),
        ("JOB_MEMORY", "lots"),
        ("NAMESPACES", "a,B"),
        ("PUSH_AUDIENCE", "alone"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(BadSettings, match=f"RAYWARDEN_{name} "):
        parse_settings({f"RAYWARDEN_{name}": value})


@pytest.mark.parametrize("written", ["59s", "1m1s", "2h", "7d3h"])
def test_durations_read_back(written):
    assert format_duration(parse_duration(written)) == written


def test_retries_grow_to_an_hour_apart():
    elapsed, intervals = 0, []
    for _ in range(30):
        intervals.append(growing_interval(elapsed))
        elapsed += intervals[-1]
    assert (intervals == sorted(intervals), intervals[0], intervals[-1]) == (True, 1, 3600)


@pytest.mark.parametrize(
    ("key", "cluster", "owner", "expected", "is_valid"),
    [
        (Annotation.NEXT_START, None, None, "fresh", True),
        (Annotation.NEXT_START, "Resume", None, "resume", True),
        (Annotation.NEXT_START, "resume", "fresh", "fresh", True),
        (Annotation.NEXT_START, "frsh", None, "resume", False),
        (Annotation.RETAIN_FOR, None, None, 60, True),
        (Annotation.RETAIN_FOR, "1h", "2h", 7200, True),
        (Annotation.RETAIN_FOR, "1h", "off", 0, True),
        (Annotation.RETAIN_FOR, "0s", None, 0, False),
        (Annotation.RETAIN_FOR, "7", "1h", 0, False),
    ],
)
def test_the_next_start_and_the_retention(key, cluster, owner, expected, is_valid):
    fleet = Settings(default_next_start=NextStart.FRESH, default_retain_for=60)
    policy = decide_policy(*({key: each} if each else {} for each in (cluster, owner)), fleet)
    found = policy.next_start if key is Annotation.NEXT_START else policy.retain_for
    assert (found, not policy.problems) == (expected, is_valid)


@pytest.mark.parametrize(
    ("attempt", "when_named", "by_default"),
    [
        (Attempt.FAILED, "retain", "retain"),
        (Attempt.UNKNOWN, "retain", "retain"),
        (Attempt.SUCCEEDED, "best-effort", "best-effort"),
        (Attempt.SUSPENDED, "best-effort", "best-effort"),
        (Attempt.NONE, "retain", "best-effort"),
    ],
)
def test_retain_on_failure(attempt, when_named, by_default):
    named, fleet = (
        {Annotation.CLEANUP: "retain-on-failure"},
        Settings(default_cleanup=Mode.RETAIN_ON_FAILURE),
    )
    policy = decide_policy(
        named | {Annotation.RETAIN_FOR: "1h"}, named, Settings(), attempt=attempt
    )
    assert (policy.mode, policy.retain_for, bool(policy.problems)) == (
        when_named,
        3600,
        not attempt,
    )
    assert decide_policy({}, {}, fleet, attempt=attempt).mode == by_default
    assert (
        decide_policy(named, {Annotation.CLEANUP: "retain"}, fleet, attempt=attempt).mode
        == "retain"
    )


@pytest.mark.parametrize(
    ("cluster", "result", "stage", "expected"),
    [
        ("ray", "SUCCEEDED", "Complete", Attempt.SUCCEEDED),
        ("ray", "FAILED", "Running", Attempt.FAILED),
        ("ray", "", "Failed", Attempt.FAILED),
        ("ray", "SUCCEEDED", "Retrying", Attempt.FAILED),
        ("ray", "RUNNING", "Suspending", Attempt.SUSPENDED),
        ("ray", "STOPPED", "Complete", Attempt.UNKNOWN),
        ("ray", "RUNNING", "Running", Attempt.UNKNOWN),
        ("the-retry", "SUCCEEDED", "Complete", Attempt.UNKNOWN),
    ],
)
def test_how_an_attempt_ended(cluster, result, stage, expected):
    status = {"rayClusterName": cluster, "jobStatus": result, "jobDeploymentStatus": stage}
    assert attempt_on("ray", {"status": status}) is expected
