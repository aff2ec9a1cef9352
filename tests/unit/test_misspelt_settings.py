import re

import pytest

from raywarden.platform.settings import parse_settings, unknown_variables, variable_names
from raywarden.platform.startup import load_settings
from raywarden.sandbox.files import ROOT


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("RAYWARDEN_DRYRUN", "DRY_RUN"),
        ("RAYWARDEN_DRY_RNU", "DRY_RUN"),
        ("raywarden_dry_run", "DRY_RUN"),
        ("RAYWARDEN_DRY-RUN", "DRY_RUN"),
        ("RAY_WARDEN_DRY_RUN", "DRY_RUN"),
        ("RYAWARDEN_DRY_RUN", "DRY_RUN"),
        ("RAYWARDEN_DEFAULT_CLEAN_UP", "DEFAULT_CLEANUP"),
        ("RAYWARDEN_DEFUALT_CLENUP", "DEFAULT_CLEANUP"),
        ("RAYWARDEN_CLEANUP_DEFAULT", "DEFAULT_CLEANUP"),
        ("RAYWARDEN_CLEANUP", "DEFAULT_CLEANUP"),
        ("RAYWARDEN_DIRECT_HOST", "DIRECT_HOSTS"),
        ("RAYWARDEN_NAME_SPACES", "NAMESPACES"),
    ],
)
def test_a_near_miss_stops_a_function(monkeypatch, written, meant):
    monkeypatch.setenv(written, "true")
    with pytest.raises(SystemExit, match=f"{written} is not a setting: write RAYWARDEN_{meant}$"):
        load_settings()


def test_a_later_versions_setting_only_warns_and_a_services_variable_not_even_that():
    later = ["RAYWARDEN_DEFAULT_DRAIN_TIMEOUT", "RAYWARDEN_JOB_IMAGE", "RAYWARDEN_MODE"]
    suffixes = ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT", "PORT_80_TCP_ADDR")
    linked = [f"RAYWARDEN_{name}{each}" for name in ("", "DRYRUN_") for each in suffixes]
    variables = dict.fromkeys([*later, *linked, "PATH", "RAY_REDIS_ADDRESS"], "x")
    assert (parse_settings(variables), unknown_variables(variables)) == (parse_settings({}), later)


def test_the_chart_and_the_script_know_exactly_the_settings():
    listed = re.findall(r"^[A-Z_]+", (ROOT / "infra/setting-rules.txt").read_text(), re.MULTILINE)
    assert {f"RAYWARDEN_{name}" for name in listed} == set(variable_names())
