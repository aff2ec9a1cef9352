"""The manual keeps in step with the code."""

import re

import click
import pytest
import yaml

from raywarden.cleanup.decide.checks import CHECKS
from raywarden.cli.main import main
from raywarden.platform import metrics, names
from raywarden.platform.settings import Settings, parse_settings, variable_names
from raywarden.sandbox.files import ROOT

REFERENCE = (ROOT / "docs/reference.md").read_text()
COMMANDS = main.list_commands(click.Context(main))
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), ROOT / "events/README.md"]


def table(heading):
    """The rows under a heading, by their first cell."""
    section = REFERENCE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([^`]+)` \|([^|]*)\|", section, re.MULTILINE)
    return {name: second.strip() for name, second in rows}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def metric_names():
    suffixes = {"counter": "_total"}
    return {each.name + suffixes.get(each.type, "") for each in metrics.REGISTRY.collect()}


def test_the_reference_lists_exactly_what_the_code_has():
    assert set(table("Settings")) == set(variable_names())
    assert set(table("Annotations")) == set(names.Annotation)
    assert set(table("Event reasons")) == set(names.Reason)
    assert set(table("Metrics")) == metric_names()
    assert {name.split()[0] for name in table("Commands")} == set(COMMANDS)


def test_the_documented_defaults_are_the_defaults():
    written = {
        name: value.strip("`") for name, value in table("Settings").items() if value.startswith("`")
    }
    assert parse_settings(written) == Settings()
    assert all(
        not getattr(Settings(), name.removeprefix("RAYWARDEN_").lower())
        for name in table("Settings").keys() - written.keys()
    )


def test_every_reason_has_its_troubleshooting_section():
    guide = (ROOT / names.TROUBLESHOOTING_GUIDE).read_text()
    assert set(re.findall(r"^## (\w+)$", guide, re.MULTILINE)) >= set(names.Reason)


def test_the_alerts_use_metrics_that_exist():
    used = set(re.findall(r"raywarden_\w+", (ROOT / "infra/monitoring/alerts.yaml").read_text()))
    assert used
    assert used <= metric_names()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_on_a_page_exist(page):
    content = page.read_text()
    assert set(re.findall(r"RAYWARDEN_[A-Z_]*[A-Z]", content)) <= set(variable_names())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", content):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_every_alert_links_to_its_own_runbook():
    (group,) = yaml.safe_load((ROOT / "infra/monitoring/alerts.yaml").read_text())["groups"]
    links = {rule["alert"].lower(): rule["annotations"]["runbook_url"] for rule in group["rules"]}
    runbooks = anchors(ROOT / "docs/alerts.md") - {"when-an-alert-fires"}
    assert links == {name: f"docs/alerts.md#{name}" for name in runbooks}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example(name):
    assert "Example" in main.get_command(click.Context(main), name).help


def test_the_table_of_checks_is_the_list_of_checks():
    section = (ROOT / "docs/architecture.md").read_text().split("### When are keys deleted?")[1]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", section.split("\n### ")[0], re.MULTILINE)
    assert rows == [(check.__name__, check.__doc__) for check in CHECKS]
