"""`raywarden check`: every failed prerequisite in one run, each with its remedy."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict

import click

from raywarden.cleanup.model.claim import Claim
from raywarden.cli.install import knative_checks, standalone_checks, uninstaller
from raywarden.cli.install.finding import REINSTALL, Finding, installed, verdict
from raywarden.cli.install.health import health
from raywarden.cli.install.kuberay_switch import read_switch
from raywarden.cli.install.round_trip import round_trip
from raywarden.cli.shared.connection import Connection, NotAllowedToSee, with_connection
from raywarden.cli.shared.output import output_option, print_json, printable
from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.api import KubeError, Resource
from raywarden.platform.kube.objects import Obj, listing, mapping, strings, text
from raywarden.platform.settings import BadSettings, parse_settings, unknown_variables
from raywarden.standalone.rights import is_served

_BINDINGS = Resource(
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
)
_OVERDUE = 300


@click.command()
@click.option("--pre", is_flag=True, help="Check only what must be there before installing.")
@click.option("--standalone", is_flag=True, help="With --pre: for an install without Knative.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=60,
    metavar="SECONDS",
    help="How long to wait for the probes, 60 by default. 0 sends none.",
)
@output_option
@with_connection
def check(connection: Connection, pre: bool, standalone: bool, timeout: float, output: str) -> None:
    """Check the installation, and say what is wrong now.

    It sends probes to every function, which takes up to one sweep.
    Stuck deletions, owed claims, lost state, held heads and drains are warnings.
    Exits 1 if anything fails. A warning alone leaves the exit code at 0.

    \b
    Examples:
      raywarden check --pre
      raywarden check --context prod -o json
    """

    def _delivery(connection: Connection) -> Iterator[Finding]:
        home = connection.home
        # That the sweep is missing has been reported.
        if connection.workload:
            yield from round_trip(connection.kube, home, timeout)

    try:
        version = connection.kube.request("GET", "/version")
    except KubeError as error:
        findings = [Finding("fail", str(error), "Check --kubeconfig and --context.")]
    else:
        is_alone = connection.is_standalone or (pre and standalone)
        steps: list[Callable[[Connection], Iterator[Finding]]] = [_prerequisites]
        if not is_alone:
            steps += [knative_checks.prerequisites, knative_checks.eventing_version]
        steps += [_kuberay_cleanup]
        if not pre:
            on_knative = [knative_checks.wiring, knative_checks.broker]
            steps += [
                _settings,
                *([standalone_checks.deployment] if is_alone else on_knative),
                _policy,
                _fresh_start,
                _other_policies,
                _uninstaller,
                standalone_checks.permissions if is_alone else knative_checks.permissions,
                _sweeping,
                *([_delivery] if timeout else []),
                health,
            ]
        findings = [_kubernetes(version), *_run(steps, connection)]
    if output == "json":
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            colour = {"ok": "green", "warn": "yellow", "fail": "red"}[finding.result]
            click.echo(click.style(f"{finding.result:5}", colour) + printable(finding.message))
            if finding.remedy:
                click.echo(f"     {printable(finding.remedy)}")
    sys.exit(int(any(finding.result == "fail" for finding in findings)))


def _run(
    steps: list[Callable[[Connection], Iterator[Finding]]], connection: Connection
) -> Iterator[Finding]:
    unseen = []
    for step in steps:
        subject = step.__name__.strip("_").replace("_", " ")
        try:
            yield from step(connection)
        except (KubeError, click.ClickException) as error:
            if (isinstance(error, KubeError) and error.status == 403) or isinstance(
                error, NotAllowedToSee
            ):
                unseen.append(subject)
            else:
                yield Finding(
                    "fail", f"cannot check {subject}: {error}", "Mend that, and check again."
                )
    if unseen:
        said = f"not allowed to see what these checks need: {', '.join(unseen)}"
        yield Finding("warn", said, "Ask whoever runs raywarden to check.")


def _kubernetes(version: Obj) -> Finding:
    minor = re.match(r"[0-9]*", text(version, "minor"))
    shown = f"Kubernetes {version.get('gitVersion')}"
    is_recent = minor and int(minor[0] or 0) >= 30
    return verdict(
        is_recent, shown, f"{shown} has no admission policies", "Upgrade to 1.30 or later."
    )


def _prerequisites(connection: Connection) -> Iterator[Finding]:
    resources = (api.RAY_CLUSTERS, *api.OWNERS.values())
    yield installed(connection.kube, "KubeRay", resources, "Install KubeRay 1.0 or later.")


def _kuberay_cleanup(connection: Connection) -> Iterator[Finding]:
    is_refused = "Deny" in _policy_actions(connection, "raywarden-take-over")
    if connection.read_config_map() and is_refused != connection.settings.take_over:
        lacking = "RAYWARDEN_TAKE_OVER is not set" if is_refused else "its policy is missing"
        yield Finding("fail", f"--take-over is half installed: {lacking}", REINSTALL)
    if is_refused:
        yield Finding("ok", "KubeRay's own cleanup Jobs are refused (--take-over)")
        return
    switch = read_switch(connection)
    is_held = "Deny" in _policy_actions(connection, names.KUBERAY_JOB_POLICY)
    said = f"KubeRay's own cleanup {switch.evidence}"
    if connection.settings.dry_run:
        yield verdict(
            not is_held,
            said,
            f"{said}; its Jobs are held back, and in a dry run nothing would let them run",
            "With Kustomize, use the component dry-run. Otherwise install again.",
        )
    else:
        yield verdict(
            is_held or not switch.is_on,
            f"{said}; its Jobs wait for raywarden" if is_held and switch.is_on else said,
            f"{said}, and nothing holds its Jobs back; they may purge shared and retained state",
            REINSTALL,
        )


def _settings(connection: Connection) -> Iterator[Finding]:
    has_crd = is_served(connection.kube, api.CLAIMS)
    yield verdict(
        has_crd, "the RedisClaim CRD is installed", "the RedisClaim CRD is missing", REINSTALL
    )
    if connection.read_config_map() is None:
        yield Finding("fail", "the ConfigMap raywarden is missing", REINSTALL)
        return
    data, remedy = (
        mapping(connection.config_map, "data"),
        "Correct it in the chart's settings, or with ./deploy.sh --set.",
    )
    try:
        settings = parse_settings(data)
    except BadSettings as error:
        yield Finding("fail", f"bad settings: {error}", remedy)
        return
    yield Finding("ok", f"the settings in namespace {connection.home} are valid")
    for variable in unknown_variables(data):
        yield Finding("warn", f"{variable} is not a setting", remedy)
    if settings.dry_run:
        yield Finding("warn", "RAYWARDEN_DRY_RUN is on, so nothing is cleaned", "Set it to false.")


def _policy_actions(connection: Connection, name: str) -> list[str]:
    bindings = connection.kube.scan_if_served(_BINDINGS, fields=f"metadata.name={name}")
    return strings(next(bindings, None), "spec", "validationActions")


def _policy(connection: Connection) -> Iterator[Finding]:
    actions = _policy_actions(connection, "raywarden-worker-groups")
    yield verdict(
        "Deny" in actions,
        "worker-group removal is refused",
        "worker-group removal only warns" if actions else "the worker-group policy is missing",
        "Install without --warn-only when you are ready." if actions else REINSTALL,
        "warn" if actions else "fail",
    )


def _uninstaller(connection: Connection) -> Iterator[Finding]:
    found = connection.kube.get(api.DEPLOYMENTS, connection.home, uninstaller.NAME)
    yield verdict(
        found,
        "the uninstaller is there",
        "the uninstaller is missing, so removing raywarden would leave its finalizers",
        REINSTALL,
        "warn",
    )


def _other_policies(connection: Connection) -> Iterator[Finding]:
    wanted = ("annotations", "metadata-only", "pod-metadata-only", "own-job", "own-secret")
    missing = [each for each in wanted if not _policy_actions(connection, f"raywarden-{each}")]
    yield verdict(
        not missing,
        "annotations and raywarden's own writes are checked",
        f"these admission policies are missing: {listing(missing)}",
        REINSTALL,
        "warn",
    )


def _fresh_start(connection: Connection) -> Iterator[Finding]:
    kinds = ("raycluster", "rayservice", "rayjob", "redisclaim")
    missing = [
        k for k in kinds if "Deny" not in _policy_actions(connection, f"raywarden-fresh-start-{k}")
    ]
    yield verdict(
        not missing,
        "heads can be held for a fresh start",
        f"the fresh-start policy is missing for {listing(missing)}",
        REINSTALL,
    )


def _sweeping(connection: Connection) -> Iterator[Finding]:
    cutoff, claims = (
        time.time() - _OVERDUE,
        connection.kube.scan_if_served(api.CLAIMS, connection.home),
    )
    logs = names.STANDALONE if connection.is_standalone else "sweep and finalizer-cleanup"
    overdue = [
        each.name
        for each in map(Claim.read, claims)
        if each.status.next_attempt and each.is_due(cutoff)
    ]
    yield verdict(
        not overdue,
        "no claim is overdue",
        f"claims have been due for over {_OVERDUE} s: {listing(overdue, 3)}",
        f"Read the logs of {logs}.",
        "warn",
    )
