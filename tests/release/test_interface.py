"""What a program could use of a release still works: flags, exit codes, JSON keys and settings."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from raywarden.platform.names import Annotation
from raywarden.platform.settings import parse_settings, unknown_variables
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import free_port
from raywarden.sandbox.standins import operator
from tests.support.command import started_afresh
from tests.support.deploy import deploy
from tests.support.helm import CHART

DESCRIBE = Path(__file__).with_name("describe.py")


def test_every_command_and_flag_is_still_there(release):
    then = json.loads(release.python(DESCRIBE).stdout)
    now = json.loads(subprocess.check_output([sys.executable, DESCRIBE], timeout=120))
    assert len(then) >= 26
    for command, flags in then.items():
        for flag, old in flags.items():
            new = now[command][flag]
            assert set(old.pop("choices")) <= set(new.pop("choices")), (command, flag)
            assert old == new, (command, flag)
        added = [flag for flag in now[command].keys() - flags if now[command][flag]["required"]]
        assert added == [], command


def test_every_flag_of_the_install_script_is_still_there(release):
    then, now = (
        set(re.findall(r"^  (\S+)", deploy("--help", root=root).stdout, re.MULTILINE))
        for root in (release.source, ROOT)
    )
    assert {"uninstall", "--watch"} <= then <= now


def test_every_value_of_the_chart_is_still_taken(release):
    if not release.chart:
        pytest.skip("it had no chart")

    def names_in(schema, prefix=""):
        found = {f"{prefix}={choice}" for choice in schema.get("enum", ())}
        for name, inner in schema.get("properties", {}).items():
            found |= {f"{prefix}.{name}", *names_in(inner, f"{prefix}.{name}")}
        return found

    then, now = (
        names_in(json.loads((chart / "values.schema.json").read_text()))
        for chart in (release.chart, CHART)
    )
    assert {".settings.dryRun", ".settings.defaultCleanup=retain"} <= then <= now


def reference(root, heading):
    """The rows under a heading. A test of each version holds them equal to its code."""
    section = (root / "docs/reference.md").read_text().split(f"\n## {heading}\n")[1]
    return dict(
        re.findall(r"^\| `([^`]+)`[^|]*\|([^|]*)\|", section.split("\n## ")[0], re.MULTILINE)
    )


@pytest.mark.parametrize("heading", ["Annotations", "Event reasons", "CloudEvents", "Metrics"])
def test_every_name_is_still_there(release, heading):
    assert set() < reference(release.source, heading).keys() <= reference(ROOT, heading).keys()


def test_every_setting_is_still_read_and_has_its_default(release):
    rows = reference(release.source, "Settings")
    defaults = {name: cell.strip(" `") for name, cell in rows.items() if "`" in cell}
    assert (len(rows) >= 26, unknown_variables(rows)) == (True, [])
    # What the old value means is tested elsewhere. Its default may differ, as the changelog says.
    parse_settings(defaults)
    # The changelog has these.
    for changed in ("RAYWARDEN_DEFAULT_NEXT_START", "RAYWARDEN_SERVE_CACHE_EXPIRY"):
        defaults.pop(changed, None)
    assert parse_settings(defaults) == parse_settings({})


def paths(value, prefix=""):
    """Every key of a JSON document, with the type of its value."""
    if isinstance(value, list):
        return {path for item in value for path in paths(item, f"{prefix}[]")}
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in paths(item, f"{prefix}.{key}")}
    return {f"{prefix}: {type(value).__name__}"}


def test_exit_codes_and_json_keys_are_the_same(release, tenant, servers, tmp_path):
    redis = servers.redis(password="right")
    operator.write_state(redis.client, "leaked")
    tenant.start("live")
    for name in ("kept", "forgotten-then", "forgotten-now"):
        cluster = tenant.start(name, annotations={Annotation.CLEANUP: "retain"})
        tenant.delete(name)
        tenant.wait_until_gone(cluster)
    stuck = tenant.start("stuck", hold_head=True)
    tenant.delete("stuck")
    tenant.claim_in(stuck, "Cleaning")
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    manifest = tenant.manifest()
    old.write_text(json.dumps(manifest))
    new.write_text(json.dumps(manifest | {"spec": {"workerGroupSpecs": []}}))
    purge = f"purge --storage-namespace leaked --retry-for 0 --address {redis.address}"
    expected_codes = {
        "check": 0,
        "status": 0,
        "explain live": 0,
        "explain stuck": 0,
        "explain kept": 0,
        "explain absent": 1,
        "explain": 2,
        "retry stuck": 0,
        "retry kept": 1,
        "forget --yes forgotten-WHEN": 0,
        "forget --yes live": 1,
        f"orphans --address {redis.address}": 0,
        f"{purge} --dry-run": 0,
        f"{purge},ignored --storage-namespace a@b": 2,
        f"{purge} --address 127.0.0.1:{free_port()}": 3,
        f"{purge} --address {servers.redis(password='another').address}": 4,
        f"diff {old} {old}": 0,
        f"diff {old} {new}": 1,
        f"diff {old} {tmp_path / 'absent'}": 2,
        f"invoke {release.source / 'events/ping.json'} --dry-run": 0,
        f"invoke {old}": 2,
    }
    if release.chart:
        expected_codes |= {
            "status raycluster/live": 0,
            "drain live absent": 1,
            f"{purge} --dry-run --own-heads-ended=yesterday": 2,
        }
    expected_codes["detach --yes"] = 0
    env = {"KUBECONFIG": str(tenant.box.plane.kubeconfig), "REDIS_PASSWORD": "right"}
    for line, code in expected_codes.items():
        scope = "" if line.startswith(("purge", "diff")) else f"-n {tenant.namespace}"
        words = f"{line} {scope} -o json"
        then = release.python("-m", "raywarden", *words.replace("WHEN", "then").split(), env=env)
        now = started_afresh(*words.replace("WHEN", "now").split(), env=env)
        assert (then.returncode, now.returncode) == (code, code), (line, then.stderr, now.stderr)
        if then.stdout:
            # The fields of a log line are not promised, only its message.
            promised = {p for p in paths(json.loads(then.stdout)) if "steps[].revisits" not in p}
            assert promised <= paths(json.loads(now.stdout)), line
