import json

import pytest

from raywarden.serve.config import BadServeConfig, Drift, compare, parse_config

APP = {"name": "default", "import_path": "a:b"}
LOGGING = {"logging_config": {"log_level": "DEBUG"}}


def report(*apps, status="RUNNING"):
    return {
        "applications": {
            app["name"]: {"status": status, "deployed_app_config": app} for app in apps
        }
    }


@pytest.mark.parametrize(
    ("written", "running"),
    [
        ("applications:\n- import_path: a:b  # a comment\n  name: default", APP),
        (json.dumps({"applications": [APP]}, indent="\t"), APP),
        ("applications: [{import_path: 'a:b'}]", APP),
        ("applications: [{import_path: 'a:b'}]", APP | {"route_prefix": "/", "runtime_env": {}}),
        ("applications: [{import_path: 'a:b', unknown: 1}]", APP),
        ("logging_config: {log_level: DEBUG}\napplications: [{import_path: 'a:b'}]", APP | LOGGING),
        ("x: &x {import_path: 'a:b'}\napplications: [{<<: *x}]", APP),
        (
            "applications: [{import_path: 'a:b', args: {1: 1e3, d: 2024-01-01, t: 1:30}}]",
            APP | {"args": {"1": 1000, "d": "2024-01-01", "t": "1:30"}},
        ),
        (
            "applications: [{import_path: 'a:b', deployments: [{name: b}, {name: a}]}]",
            APP | {"deployments": [{"name": "a"}, {"name": "b"}]},
        ),
        (
            "logging_config: {additional_log_standard_attrs: [name, process, name]}\n"
            "applications: [{import_path: 'a:b'}]",
            APP | {"logging_config": {"additional_log_standard_attrs": ["process", "name"]}},
        ),
        (
            "logging_config: {log_level: DEBUG}\n"
            "applications: [{import_path: 'a:b', logging_config: {}}]",
            APP | {"logging_config": {}},
        ),
        (
            "applications: [{import_path: 'a:b', external_scaler_enabled: 'no', deployments: "
            "[{name: a, placement_group_bundles: [{CPU: '1'}], newer: {size: '2', unknown: 1}}]}]",
            APP
            | {"external_scaler_enabled": False}
            | {
                "deployments": [
                    {"name": "a", "placement_group_bundles": [{"CPU": 1.0}], "newer": {"size": 2}}
                ]
            },
        ),
    ],
)
def test_configs_that_mean_the_same(written, running):
    assert compare(parse_config(written), report(running)) == Drift()


@pytest.mark.parametrize(
    ("wanted", "running"),
    [
        ({"import_path": "a:c"}, {}),
        ({"route_prefix": "/a"}, {}),
        ({"external_scaler_enabled": "yes"}, {"external_scaler_enabled": False}),
        ({"args": {"a": "1"}}, {"args": {"a": 1}}),
        (
            {"logging_config": {"additional_log_standard_attrs": ["name"]}},
            {"logging_config": {"additional_log_standard_attrs": ["name", "process"]}},
        ),
        ({"args": {"a": 1}}, {"args": {"a": 1, "b": 2}}),
        ({}, {"runtime_env": {"pip": ["x"]}}),
        (
            {"deployments": [{"name": "a", "user_config": [1, 2]}]},
            {"deployments": [{"name": "a", "user_config": [2, 1]}]},
        ),
        ({"deployments": [{"name": "a", "num_replicas": 2}]}, {"deployments": [{"name": "a"}]}),
    ],
)
def test_configs_that_differ(wanted, running):
    assert compare({"applications": [APP | wanted]}, report(APP | running)) == Drift(
        different=("default",)
    )


def test_apps_in_other_states():
    config = {"applications": [APP]}
    assert not compare(config, report(APP, status="DEPLOY_FAILED"))
    assert compare(config, report(APP, status="DELETING")) == Drift(missing=("default",))
    from_code = {
        "applications": report(APP)["applications"] | {"run": {"deployed_app_config": None}}
    }
    drift = compare(config, from_code)
    assert (drift.unexpected, drift.can_be_repaired) == (("run",), False)


def bomb(item):
    levels = [f"a{n}: &a{n} {item(f'*a{n - 1}')}" for n in range(1, 30)]
    return "\n".join(["a0: &a0 {k: v}", *levels, "applications: []"])


@pytest.mark.parametrize(
    "written",
    [
        "applications: [hunter2",
        "hunter2",
        "applications: [{name: hunter2}]",
        "applications: [{import_path: hunter2}, {import_path: b}]",
        "applications: &loop [*loop]",
        "applications: !!python/object/apply:os.system [hunter2]",
        'a: "\\UFFFFFFFF"',
        "[" * 5000,
        bomb(lambda alias: f"[{alias}, {alias}]"),
        bomb(lambda alias: f"{{<<: [{alias}, {alias}]}}"),
    ],
    ids=range(10),
)
def test_a_config_that_cannot_be_read_is_refused_unquoted(written):
    with pytest.raises(BadServeConfig) as refusal:
        parse_config(written)
    assert "hunter2" not in str(refusal.value)
