import re

import pytest

from raywarden.cleanup.model.policy import decide_policy
from raywarden.platform.names import Annotation
from raywarden.platform.settings import BadSettings, Settings, parse_settings
from raywarden.platform.times import parse_duration

PLAIN = {
    "7D": 604_800,
    " 24H ": 86_400,
    "2W": 1_209_600,
    "90S": 90,
    "1m": 60,
    "1.5h": 5400,
    "1H30M": 5400,
    "1M30S": 90,
    "30s1h": 3630,
}
AMBIGUOUS = {
    "1M": "1m for minutes, or 30d for months",
    " 6M ": "6m for minutes, or 180d for months",
    "1.5M": "1.5m for minutes, or 45d for months",
    "1M15D": "15d1m for minutes, or 45d for months",
    "1m2w": "2w1m for minutes, or 2w30d for months",
    "1M30m": "31m for minutes, or 30d30m for months",
}


@pytest.mark.parametrize("written", PLAIN)
def test_what_has_one_reading_is_read(written):
    assert parse_duration(written) == PLAIN[written]


@pytest.mark.parametrize("written", AMBIGUOUS)
def test_what_has_two_readings_is_refused_with_a_spelling_for_each(written):
    with pytest.raises(ValueError, match=re.escape(f"write {AMBIGUOUS[written]}")):
        parse_duration(written)
    assert all(parse_duration(each) for each in re.findall(r"\d\S+", AMBIGUOUS[written]))


def test_a_retention_in_doubt_has_no_end():
    written = {Annotation.CLEANUP: "retain", Annotation.RETAIN_FOR: "1M", Annotation.KEY_TTL: "90M"}
    policy = decide_policy(written, {}, Settings(default_retain_for=60))
    assert (policy.retain_for, policy.key_ttl, "30d" in str(policy.problems)) == (0, 0, True)
    with pytest.raises(BadSettings, match="30d for months"):
        parse_settings({"RAYWARDEN_DEFAULT_RETAIN_FOR": "1M"})
