"""The chart's output, against deploy.sh's and Kustomize's."""

import json
import re
import shutil
import subprocess
from functools import partial

import pytest
import yaml

from raywarden.platform.kube.objects import entries, name_of
from raywarden.platform.settings import Settings, parse_settings, variable_names
from raywarden.sandbox.real.tools import find_tool
from tests.support.deploy import deploy, succeed
from tests.support.helm import CHART, helm

GOOGLE = {
    "gkeCluster": "p/l/n",
    "pubsubTopic": "projects/p/topics/t",
    "pubsubSubscription": "projects/p/subscriptions/s",
}
# Each is the chart's values, deploy.sh's flags and Kustomize's components.
OPTIONS = {
    "none": ({}, [], []),
    "audit": ({"audit": {"enabled": True}}, ["--audit"], ["audit"]),
    "exposed": ({"audit": {"expose": True}}, ["--expose-audit"], ["audit", "expose-audit"]),
    "pull": ({"pubsubPull": {"enabled": True}}, ["--pubsub-pull"], ["pubsub-pull"]),
    "publish": (
        {"pubsubPublisher": {"enabled": True}},
        ["--pubsub-publisher"],
        ["pubsub-publisher"],
    ),
    "warn": ({"warnOnly": True}, ["--warn-only"], ["warn-only"]),
    "take over": ({"takeOver": True}, ["--take-over"], ["take-over"]),
    "watch": ({"watchNamespaces": ["default"]}, ["--watch=default"], ["namespaced"]),
    "broker": ({"broker": "default"}, ["--broker=default"], ["existing-broker"]),
}
OPTIONS["all"] = (
    {key: value for values, _, _ in OPTIONS.values() for key, value in values.items()},
    *(list(dict.fromkeys(word for each in OPTIONS.values() for word in each[at])) for at in (1, 2)),
)
# Not among "all", since it excludes an existing Broker.
OPTIONS["policy"] = ({"eventPolicy": {"enabled": True}}, ["--event-policy"], ["event-policy"])
OPTIONS["policy with every sender"] = (
    OPTIONS["policy"][0] | OPTIONS["audit"][0] | OPTIONS["pull"][0],
    ["--event-policy", "--audit", "--pubsub-pull"],
    ["event-policy", "audit", "pubsub-pull"],
)
OPTIONS["standalone"] = ({"mode": "standalone"}, ["--standalone"], ["standalone"])
ALONE = [OPTIONS[each] for each in ("audit", "pull", "publish", "warn", "take over", "watch")]
OPTIONS["standalone with all that applies"] = (
    {"mode": "standalone"} | {key: value for each in ALONE for key, value in each[0].items()},
    ["--standalone", *(flag for each in ALONE for flag in each[1])],
    ["warn-only", "take-over", "namespaced", "standalone-audit", "standalone"],
)


def variable(name):
    return "RAYWARDEN_" + re.sub("([A-Z])", r"_\1", name).upper()


@pytest.fixture
def template(tmp_path):
    return partial(
        helm,
        "template",
        "raywarden",
        CHART,
        "--namespace=ops",
        "--kube-version=1.34",
        home=tmp_path,
    )


def objects(rendered):
    """Without what must differ: how a pod gets its settings, and who makes the namespace."""
    rendered = re.sub(r"name: raywarden-[2-9b-t]{10}$", "name: raywarden", rendered, flags=re.M)
    found, every = {}, list(filter(None, yaml.safe_load_all(rendered)))
    (settings,) = (m for m in every if (m["kind"], name_of(m)) == ("ConfigMap", "raywarden"))
    notes = settings["metadata"].pop("annotations", {})
    if own := {key: value for key, value in notes.items() if not re.search("argo|flux", key)}:
        settings["metadata"]["annotations"] = own
    for each in every:
        metadata = each["metadata"]
        if each["kind"].startswith("ValidatingAdmission"):
            metadata.pop("namespace", None)
        for container in entries(each, "spec", "template", "spec", "containers"):
            imported = settings["data"] if container.pop("envFrom", None) else {}
            container["env"] = imported | {e["name"]: e.get("value", e) for e in container["env"]}
        if each["kind"] != "Namespace":
            found[each["kind"], metadata.get("namespace"), metadata["name"]] = each
    return found


def kustomize(folder, **kustomization):
    shutil.copytree(CHART, folder / "infra", dirs_exist_ok=True)
    (folder / "overlay").mkdir(exist_ok=True)
    (folder / "overlay/kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    command = [find_tool("kubectl"), "kustomize", folder / "overlay"]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def documented_overlay(folder, components=(), literals=()):
    overlay = yaml.safe_load((CHART / "overlays/default/kustomization.yaml").read_text())
    overlay["configMapGenerator"][0]["literals"] += literals
    paths = [f"../infra/components/{each}" for each in components]
    return kustomize(
        folder,
        **overlay | {"namespace": "ops", "resources": ["../infra/base"], "components": paths},
    )


@pytest.mark.parametrize("option", OPTIONS)
def test_all_three_give_the_same_objects(template, tmp_path, option):
    values, flags, components = OPTIONS[option]
    settings = [f"{variable(name)}={value}" for name, value in GOOGLE.items()]
    from_chart = objects(template(values=values | {"settings": GOOGLE}).stdout)
    arguments = (
        "-n",
        "ops",
        "--image=registry.example/raywarden:0.1.0",
        *(f"--set={s}" for s in settings),
    )
    assert objects(succeed("render", *arguments, *flags).stdout) == from_chart
    built = objects(
        documented_overlay(tmp_path, components, [*settings, "RAYWARDEN_NAMESPACE=ops"])
    )
    # An overlay applies infra/tenant in each chosen namespace by itself.
    assert built == {key: each for key, each in from_chart.items() if key[1] != "default"}


def test_every_function_has_a_bound_and_every_trigger_delivers_in_parallel(template):
    found = objects(template(values=OPTIONS["all"][0] | {"settings": GOOGLE}).stdout).values()
    functions = [each["spec"]["template"] for each in found if "serving" in each["apiVersion"]]
    triggers = [each for each in found if each["kind"] == "Trigger"]
    assert (len(functions), len(triggers)) == (7, 6)
    for each in functions:
        assert int(each["metadata"]["annotations"]["autoscaling.knative.dev/max-scale"]) > 0
    for each in triggers:
        assert int(each["metadata"]["annotations"]["rabbitmq.eventing.knative.dev/parallelism"]) > 1


def test_the_uninstaller_may_delete_whatever_it_gives_an_owner(template):
    """OpenShift demands that."""
    found = objects(template().stdout)
    roles = [each for key, each in found.items() if "rules" in each and "uninstaller" in key[2]]
    rules = [rule for role in roles for rule in role["rules"] if "resourceNames" in rule]
    assert {"delete" in rule["verbs"] for rule in rules if "patch" in rule["verbs"]} == {True}


def test_the_alerts_link_to_the_docs_where_they_are_said_to_be(template):
    values = {"prometheusRule": {"enabled": True}, "docsUrl": "https://git.example/docs/"}
    rendered = template(values={"monitoring": values}).stdout
    assert "https://git.example/docs/alerts.md#raywardenclaimowed" in rendered


def test_the_event_policy_names_exactly_the_senders(template):
    values = OPTIONS["policy with every sender"][0] | {"settings": GOOGLE}
    found = objects(template(values=values).stdout)
    allowed = [each["ref"] for each in found["EventPolicy", "ops", "raywarden"]["spec"]["from"]]
    assert {(each["kind"], each["name"]) for each in allowed} == {
        (kind, name) for (kind, _, name), each in found.items() if "sink" in each.get("spec", {})
    }


def test_standalone_has_the_same_policies_and_rights_and_no_knative_object(template):
    def grants(found):
        return {
            (*key, "uninstaller" in subject["name"])
            for key, each in found.items()
            for subject in each.get("subjects", ())
        }

    watch = {"watchNamespaces": ["team"]}
    usual, alone = (
        objects(template(values=watch | m).stdout) for m in ({}, {"mode": "standalone"})
    )
    assert not [key for key, each in alone.items() if "knative" in each["apiVersion"]]
    for key in (key for key in usual if key[0].startswith("ValidatingAdmission")):
        assert usual[key] == alone[key]
    assert grants(alone) - grants(usual) == {("RoleBinding", "ops", "raywarden-standalone", False)}
    assert grants(usual) <= grants(alone)
    accounts = {name for kind, _, name in alone if kind == "ServiceAccount"}
    assert accounts == {s["name"] for each in alone.values() for s in each.get("subjects", ())}
    assert accounts == {"raywarden-finalizer-cleanup", "raywarden-uninstaller"}


@pytest.mark.parametrize(
    "flags",
    [
        ("--standalone", "--broker=shared"),
        ("--standalone", "--event-policy"),
        ("--standalone", "--expose-audit"),
        ("--standalone", "--knative"),
        ("--set=RAYWARDEN_OUTCOME_SINK=http://sink",),
    ],
)
def test_deploy_sh_refuses_what_the_mode_excludes(flags):
    done = deploy("render", *flags)
    assert (done.returncode, "--standalone" in done.stderr) == (2, True)


def test_a_changed_setting_rolls_every_workload(template, tmp_path):
    def pods(rendered):
        workloads = (
            each
            for each in filter(None, yaml.safe_load_all(rendered))
            if "template" in each.get("spec", {})
        )
        return [each["spec"]["template"] for each in workloads]

    by_chart = [template(values={"settings": {"defaultTimeout": n}}).stdout for n in (1, 2)]
    by_overlay = [
        documented_overlay(tmp_path, literals=[f"RAYWARDEN_DEFAULT_TIMEOUT={n}"]) for n in (1, 2)
    ]
    for before, after in (by_chart, by_overlay):
        assert [one != two for one, two in zip(pods(before), pods(after), strict=True)] == [
            True
        ] * 6


def test_no_upgrade_changes_the_settings_that_a_pod_starts_with(template, tmp_path):
    audience = {"pushAudience": "$(HOME)'s", "pushServiceAccount": "a@b"} | GOOGLE
    flags = [f"--set={variable(name)}={value}" for name, value in audience.items()]
    for rendered in (template(values={"settings": audience}), succeed("render", *flags)):
        assert "envFrom" not in rendered.stdout.replace("each.envFrom", "").replace(
            "head's envFrom", ""
        )
        sweep = next(
            each
            for key, each in objects(rendered.stdout).items()
            if key[::2] == ("Service", "sweep")
        )
        (container,) = sweep["spec"]["template"]["spec"]["containers"]
        assert container["env"]["RAYWARDEN_PUSH_AUDIENCE"] == "$$(HOME)'s"
    built = yaml.safe_load_all(documented_overlay(tmp_path))
    (settings,) = (each for each in built if "RAYWARDEN_IMAGE" in each.get("data", ()))
    assert name_of(settings) != "raywarden"
    assert settings["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/prune"] == "disabled"


def test_every_setting_has_a_value(template):
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]
    elsewhere = {"namespace", "namespaces", "image", "takeOver", "auditToken"}
    assert set(map(variable, {*schema["properties"], *elsewhere})) == set(variable_names())
    given = {
        "directHosts": ["a:1", "b"],
        "serveCacheSize": 1_000_000,
        "preflight": False,
        "redisTimeout": 0.5,
        "copyCredentials": False,
    }
    digest = f"sha256:{'a' * 64}"
    rendered = objects(
        template(values={"settings": given, "image": {"tag": 20261231, "digest": digest}}).stdout
    )
    parsed = parse_settings(rendered["ConfigMap", "ops", "raywarden"]["data"])
    assert (len(parsed.direct_hosts), parsed.serve_cache_size, parsed.preflight) == (
        2,
        10**6,
        "off",
    )
    assert (parsed.redis_timeout, parsed.copy_credentials) == (0.5, not Settings().copy_credentials)
    assert parsed.image == f"registry.example/raywarden:20261231@{digest}"


def test_what_only_the_chart_offers(template):
    values = {
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "ops"},
        "resources": {"sweep": {"limits": {"memory": "2Gi"}}},
        "annotations": {"team": "ops"},
        "podAnnotations": {"mesh": "off"},
        "serviceAccountAnnotations": {"sweep": {"role": "x"}},
        "networkPolicy": {"enabled": True, "ingressNamespaces": ["gateway"], "egress": [{}]},
        "monitoring": {
            kind: {"enabled": True} for kind in ("podMonitor", "prometheusRule", "dashboard")
        },
    }
    found = objects(template(values=values).stdout)
    sweep = found["Service", "ops", "sweep"]["spec"]["template"]
    assert (
        sweep["spec"].items()
        >= {key: values[key] for key in ("imagePullSecrets", "nodeSelector")}.items()
    )
    assert sweep["spec"]["containers"][0]["resources"] == {
        "limits": {"memory": "2Gi"},
        "requests": {"cpu": "50m", "memory": "96Mi"},
    }
    assert (
        sweep["metadata"]["annotations"].items()
        >= {"mesh": "off", "autoscaling.knative.dev/min-scale": "1"}.items()
    )
    assert {each["metadata"]["annotations"]["team"] for each in found.values()} == {"ops"}
    assert (
        found["ServiceAccount", "ops", "raywarden-sweep"]["metadata"]["annotations"]["role"] == "x"
    )
    policy = found["NetworkPolicy", "ops", "raywarden"]["spec"]
    assert ("gateway" in json.dumps(policy), policy["policyTypes"]) == (True, ["Ingress", "Egress"])
    for selector in (
        policy["podSelector"],
        found["PodMonitor", "ops", "raywarden"]["spec"]["selector"],
    ):
        assert selector["matchLabels"].items() <= sweep["metadata"]["labels"].items()
    assert found["PrometheusRule", "ops", "raywarden"]["spec"] == yaml.safe_load(
        (CHART / "monitoring/alerts.yaml").read_text()
    )
    assert json.loads(found["ConfigMap", "ops", "raywarden-dashboard"]["data"]["raywarden.json"])[
        "panels"
    ]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"takeover": True}, "takeover"),
        ({"settings": {"defaultTimout": 5}}, "defaultTimout"),
        ({"settings": {"dryrun": True}}, "dryrun"),
        ({"settings": {"defaultRetainFor": "1M"}}, "defaultRetainFor"),
        ({"settings": {"defaultRetainFor": "1m15d"}}, "defaultRetainFor"),
        ({"settings": {"defaultCleanup": "keep"}}, "defaultCleanup"),
        ({"settings": {"pushAudience": "x"}}, "pushServiceAccount"),
        ({"resources": {"swep": {}}}, "swep"),
        ({"watchNamespaces": ["Team A"]}, "watchNamespaces"),
        ({"takeOver": True, "settings": {"dryRun": True}}, "nothing would clean"),
        ({"eventPolicy": {"enabled": True}, "broker": "shared"}, "shut the other senders out"),
        ({"pubsubPublisher": {"enabled": True}}, "needs settings.pubsubTopic"),
        ({"mode": "alone"}, "mode"),
        ({"mode": "standalone", "broker": "shared"}, "has no Broker"),
        ({"mode": "standalone", "audit": {"expose": True}}, "has no Knative route"),
        ({"mode": "standalone", "serviceAccountAnnotations": {"sweep": {}}}, "no account sweep"),
        ({"settings": {"outcomeSink": "http://sink"}}, "needs mode standalone"),
    ],
)
def test_a_wrong_value_is_refused_by_name(template, values, words):
    assert words in template(values=values, is_ok=False).stderr


def test_lint(tmp_path):
    assert (
        "0 chart(s) failed"
        in helm("lint", "--strict", "--kube-version=1.34", CHART, home=tmp_path).stdout
    )
