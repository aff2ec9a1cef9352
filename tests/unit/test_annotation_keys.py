"""The keys that the annotations policy knows are those of the code."""

import re

import yaml

from raywarden.cleanup.model.wishes import LIKE_OURS
from raywarden.platform import names, times
from raywarden.sandbox.files import ROOT

POLICY = next(yaml.safe_load_all((ROOT / "infra/base/annotations-policy.yaml").read_text()))
VARIABLES = {each["name"]: each["expression"] for each in POLICY["spec"]["variables"]}


def listed(variable):
    return set(yaml.safe_load(VARIABLES[variable]))


def ours(suffix):
    named = (value for name, value in vars(names).items() if name.endswith(suffix))
    return {key for key in named if key.startswith("raywarden.dev/")}


def test_the_policy_knows_exactly_our_keys():
    for_groups = (ROOT / "infra/base/worker-group-policy.yaml").read_text()
    read_there = set(re.findall(r"annotations\[\?'([^']+)'\]", for_groups))
    assert listed("choices") == set(names.Annotation)
    assert listed("marks") == ours("_ANNOTATION") | (read_there - set(names.Annotation))
    assert listed("labels") == ours("_LABEL")


def test_the_functions_doubt_the_keys_that_the_policy_refuses():
    assert "".join(re.findall("'([^']*)'", VARIABLES["likeOurs"])) == LIKE_OURS.pattern
    assert listed("choices") | listed("marks") == names.OWN_ANNOTATIONS
    assert listed("labels") == names.OWN_LABELS


def test_the_policy_doubts_the_durations_that_the_code_does():
    assert f".matches('{times.AMBIGUOUS}')" in VARIABLES["ambiguous"]
