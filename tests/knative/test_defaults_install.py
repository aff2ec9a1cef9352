"""The chart and deploy.sh under Knative's own webhooks. The last test removes raywarden."""

import pytest
import yaml

from raywarden.platform.kube import api, knative
from raywarden.platform.kube.objects import annotations_of
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import wait_for
from tests.knative.installs import (
    HOME,
    PATIENCE,
    QUICK_SWEEPS,
    await_delivery,
    run_helm,
    schedule_sweeps,
    served_with,
)
from tests.support.deploy import succeed
from tests.support.helm import CHART
from tests.system.test_chart import GOOGLE, kustomize

SANDBOX = "defaults"
STRICTLY = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict")


def judged(box, values):
    rendered = run_helm(box, "template", "raywarden", CHART, "--kube-version=1.34", values=values)
    objects = filter(None, yaml.safe_load_all(rendered.stdout))
    theirs = [each for each in objects if ".knative.dev/" in each["apiVersion"]]
    return box.plane.run_kubectl("apply", *STRICTLY, "-f", "-", stdin=yaml.safe_dump_all(theirs))


def test_knative_accepts_every_optional_function_without_a_warning(live):
    # In a dry run, Serving tries a pod too, which needs its account.
    for name in ("raywarden-audit-ingress", "raywarden-pubsub-publisher"):
        live.plane.kubectl("create", "serviceaccount", "-n", HOME, name)
    optional = {name: {"enabled": True} for name in ("audit", "pubsubPull", "pubsubPublisher")}
    done = judged(live, optional | {"settings": GOOGLE})
    assert (done.returncode, done.stderr, done.stdout.count("service.serving")) == (0, "", 7)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"nodeSelector": {"pool": "ops"}}, "spec.template.spec.nodeSelector"),
        ({"eventPolicy": {"enabled": True}}, "oidc-authentication feature not enabled"),
    ],
)
def test_knative_refuses_what_needs_one_of_its_feature_flags(live, values, words):
    assert words in judged(live, values).stderr


def test_the_flux_examples_first_stage_lets_the_second_pass_its_dry_run(live, tmp_path):
    """A replay. `make test-flux` runs the real controller."""
    example = yaml.safe_load_all((ROOT / "docs/examples/install/flux.yaml").read_text())
    _, accounts, _ = example

    def built(patches):
        overlay = {"namespace": "staged", "resources": ["../infra/overlays/default"]}
        return list(yaml.safe_load_all(kustomize(tmp_path, patches=patches, **overlay)))

    def dry_run():
        functions = [each for each in built([]) if each["apiVersion"].startswith("serving.")]
        return live.plane.run_kubectl(
            "apply", *STRICTLY, "-f", "-", stdin=yaml.safe_dump_all(functions)
        )

    skipped = "kustomize.toolkit.fluxcd.io/ssa", "Ignore"
    first = [
        m for m in built(accounts["spec"]["patches"]) if skipped not in annotations_of(m).items()
    ]
    assert {each["kind"] for each in first} == {"Namespace", "ServiceAccount"}
    for each in first:
        # Or `deploy.sh` would take them for its own.
        del each["metadata"]["labels"]
    live.plane.apply([each for each in first if each["kind"] == "Namespace"])
    assert "serviceaccount" in dry_run().stderr
    live.plane.apply(first)
    assert dry_run().returncode == 0


def test_an_upgrade_and_a_rollback_keep_the_functions_bound(live):
    def await_timeout(value):
        def has_it():
            return served_with(live, "finalizer-cleanup").get("RAYWARDEN_DEFAULT_TIMEOUT") == value

        wait_for(has_it, "the new revision", PATIENCE)
        await_delivery(live)

    # Knative's SinkBindings have edited the containers, which Helm takes for a conflict.
    changed = ("--reuse-values", "--set=settings.defaultTimeout=77")
    run_helm(live, "upgrade", "raywarden", CHART, *changed, "--force-conflicts")
    schedule_sweeps(live, QUICK_SWEEPS)
    await_timeout("77")
    run_helm(live, "rollback", "raywarden", "--force-conflicts")
    schedule_sweeps(live, QUICK_SWEEPS)
    await_timeout(None)


def test_deploy_sh_takes_over_and_removes_it(live):
    succeed("--image=registry.example/raywarden:2", box=live)
    assert succeed("diff", box=live).stdout == ""
    succeed("uninstall", "--delete-claims", box=live)
    assert [each for kind in knative.KNATIVE for each in live.kube.scan(kind, HOME)] == []
    assert list(live.kube.scan_if_served(api.CLAIMS)) == []
