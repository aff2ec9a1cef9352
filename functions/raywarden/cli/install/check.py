"""`raywarden check`: every failed prerequisite in one run, each with its remedy."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict

import click

from raywarden.cleanup.model.claim import Claim
from raywarden.cli.install import uninstaller
from raywarden.cli.install.finding import REINSTALL, Finding
from raywarden.cli.install.kuberay_switch import read_switch
from raywarden.cli.install.round_trip import round_trip
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import output_option, print_json, printable
from raywarden.platform import names
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.api import KubeError, Resource
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    entries,
    label_of,
    listing,
    mapping,
    name_of,
    namespace_of,
    strings,
    text,
    true_condition,
)
from raywarden.platform.settings import BadSettings, parse_settings, unknown_variables

_BINDINGS = Resource(
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
)
_CORE = ("finalizer-cleanup", "cleanup-deadline", "worker-group-guard", "serve-config", "sweep")
_EXPECTED = {
    knative.KNATIVE_SERVICES: _CORE,
    knative.TRIGGERS: _CORE,
    knative.SINK_BINDINGS: _CORE,
    knative.API_SOURCES: ("raywarden",),
    knative.PING_SOURCES: ("raywarden-sweep",),
}
# One verb of each role is enough to show that the role is bound.
_PERMISSIONS = (
    ("finalizer-cleanup", "patch", api.RAY_CLUSTERS),
    ("finalizer-cleanup", "delete", api.PODS),
    ("finalizer-cleanup", "create", api.CLAIMS),
    ("cleanup-deadline", "patch", api.RAY_CLUSTERS),
    ("cleanup-deadline", "create", api.EVENTS),
    ("cleanup-deadline", "update", api.CLAIMS),
    ("worker-group-guard", "get", api.RAY_CLUSTERS),
    ("worker-group-guard", "create", api.REVISIONS),
    ("serve-config", "get", api.RAY_SERVICES),
    ("serve-config", "create", api.EVENTS),
    ("sweep", "list", api.RAY_CLUSTERS),
    ("sweep", "list", api.CLAIMS),
    # Knative is told not to check these, and its adapter stops if one is missing.
    *(("source", "watch", each) for each in (api.RAY_CLUSTERS, *api.OWNERS.values())),
    *(("source", "watch", each) for each in (api.PODS, api.JOBS, api.VIEWS, api.NAMESPACES)),
)
_OVERDUE = 300
# The first whose in-memory channel can acknowledge an event before it delivers it.
_OLDEST_EVENTING = (1, 17)


def _verdict(is_fine: object, fine: str, problem: str, remedy: str, level: str = "fail") -> Finding:
    return Finding("ok", fine) if is_fine else Finding(level, problem, remedy)


@click.command()
@click.option("--pre", is_flag=True, help="Check only what must be there before installing.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    default=60,
    metavar="SECONDS",
    help="How long to wait for the probes, 60 by default. 0 sends none.",
)
@output_option
@with_connection
def check(connection: Connection, pre: bool, timeout: float, output: str) -> None:
    """Check the prerequisites and the installation.

    It sends probes through the broker to every function, which takes up to one sweep.
    Exits 1 if anything fails. A warning alone leaves the exit code at 0.

    \b
    Examples:
      raywarden check --pre
      raywarden check --context prod -o json
    """

    def _delivery(connection: Connection) -> Iterator[Finding]:
        home = _home(connection)
        sweeps = connection.kube.scan_if_served(
            knative.KNATIVE_SERVICES, home, fields="metadata.name=sweep"
        )
        # That the sweep is missing has been reported.
        if any(sweeps):
            yield from round_trip(connection.kube, home, timeout)

    try:
        version = connection.kube.request("GET", "/version")
    except KubeError as error:
        findings = [Finding("fail", str(error), "Check --kubeconfig and --context.")]
    else:
        steps: list[Callable[[Connection], Iterator[Finding]]] = [
            _prerequisites,
            _eventing_version,
            _kuberay_cleanup,
        ]
        if not pre:
            steps += [
                _settings,
                _wiring,
                _broker,
                _policy,
                _fresh_start,
                _uninstaller,
                _permissions,
                _sweeping,
                *([_delivery] if timeout else []),
            ]
        findings = [_kubernetes(version), *(f for step in steps for f in _run(step, connection))]
    if output == "json":
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            colour = {"ok": "green", "warn": "yellow", "fail": "red"}[finding.result]
            click.echo(click.style(f"{finding.result:5}", colour) + printable(finding.message))
            if finding.remedy:
                click.echo(f"     {finding.remedy}")
    sys.exit(int(any(finding.result == "fail" for finding in findings)))


def _run(
    step: Callable[[Connection], Iterator[Finding]], connection: Connection
) -> Iterator[Finding]:
    try:
        yield from step(connection)
    except (KubeError, click.ClickException) as error:
        subject = step.__name__.strip("_").replace("_", " ")
        if isinstance(error, KubeError) and error.status == 403:
            yield Finding(
                "warn",
                f"not allowed to see what the check of {subject} needs",
                "Ask whoever runs raywarden to check.",
            )
            return
        yield Finding("fail", f"cannot check {subject}: {error}", "Mend that, and check again.")


def _home(connection: Connection) -> str:
    return (
        namespace_of(connection.config_map or connection.read_config_map())
        or names.SYSTEM_NAMESPACE
    )


def _is_served(connection: Connection, resource: Resource) -> bool:
    try:
        listed = connection.kube.request("GET", f"/apis/{resource.api_version}")
    except KubeError as error:
        if error.status != 404:
            raise
        return False
    return any(each.get("name") == resource.plural for each in entries(listed, "resources"))


def _kubernetes(version: Obj) -> Finding:
    minor = re.match(r"[0-9]*", text(version, "minor"))
    shown = f"Kubernetes {version.get('gitVersion')}"
    is_recent = minor and int(minor[0] or 0) >= 30
    return _verdict(
        is_recent, shown, f"{shown} has no admission policies", "Upgrade to 1.30 or later."
    )


def _prerequisites(connection: Connection) -> Iterator[Finding]:
    for product, resources, remedy in (
        ("KubeRay", (api.RAY_CLUSTERS, *api.OWNERS.values()), "Install KubeRay 1.0 or later."),
        ("Knative Serving", knative.KNATIVE[:1], "Install Knative Serving and a networking layer."),
        (
            "Knative Eventing",
            knative.KNATIVE[1:],
            "Install Knative Eventing, with the in-memory channel and the MT broker.",
        ),
    ):
        missing = listing(each.plural for each in resources if not _is_served(connection, each))
        yield _verdict(not missing, f"{product} is installed", f"{product} lacks {missing}", remedy)


def _eventing_version(connection: Connection) -> Iterator[Finding]:
    definition = connection.kube.get(api.DEFINITIONS, "", "brokers.eventing.knative.dev")
    if definition is None:
        return
    version, oldest = label_of(definition, knative.VERSION_LABEL), "{}.{}".format(*_OLDEST_EVENTING)
    if numbers := re.match(r"v?([0-9]+)\.([0-9]+)", version):
        yield _verdict(
            tuple(map(int, numbers.groups())) >= _OLDEST_EVENTING,
            f"Knative Eventing {version}",
            f"Knative Eventing {version} is too old: one slow cleanup stalls the watch for all",
            f"Upgrade it to {oldest} or later.",
        )
    else:
        yield Finding(
            "warn",
            "cannot tell the version of Knative Eventing, since its CRDs name none",
            f"Make sure that it is {oldest} or later.",
        )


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
        yield _verdict(
            not is_held,
            said,
            f"{said}; its Jobs are held back, and in a dry run nothing would let them run",
            "With Kustomize, use the component dry-run. Otherwise install again.",
        )
    else:
        yield _verdict(
            is_held or not switch.is_on,
            f"{said}; its Jobs wait for raywarden" if is_held and switch.is_on else said,
            f"{said}, and nothing holds its Jobs back; they may purge shared and retained state",
            REINSTALL,
        )


def _settings(connection: Connection) -> Iterator[Finding]:
    is_served = _is_served(connection, api.CLAIMS)
    yield _verdict(
        is_served, "the RedisClaim CRD is installed", "the RedisClaim CRD is missing", REINSTALL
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
    yield Finding("ok", f"the settings in namespace {_home(connection)} are valid")
    for variable in unknown_variables(data):
        yield Finding("warn", f"{variable} is not a setting", remedy)
    if settings.dry_run:
        yield Finding("warn", "RAYWARDEN_DRY_RUN is on, so nothing is cleaned", "Set it to false.")


def _wiring(connection: Connection) -> Iterator[Finding]:
    home = _home(connection)
    for resource, expected in _EXPECTED.items():
        found = list(connection.kube.scan_if_served(resource, home, labels=names.PART_OF_SELECTOR))
        missing = sorted(set(expected) - set(map(name_of, found)))
        unready = [each for each in found if not true_condition(each, "Ready")]
        if missing:
            yield Finding("fail", f"{resource.kind} {listing(missing)} missing", REINSTALL)
        for each in unready:
            yield _not_ready(resource, each)
        if not (missing or unready):
            yield Finding("ok", f"every {resource.kind} is ready")


def _not_ready(resource: Resource, obj: Obj) -> Finding:
    said = (text(each, "message") for each in entries(obj, "status", "conditions"))
    reason = next(filter(None, said), "no reason given")
    kind = f"{resource.plural}.{resource.api_version.partition('/')[0]}"
    return Finding(
        "fail",
        f"{resource.kind} {name_of(obj)} is not ready: {reason}",
        f"See: kubectl -n {namespace_of(obj)} describe {kind} {name_of(obj)}",
    )


def _broker(connection: Connection) -> Iterator[Finding]:
    home = _home(connection)
    triggers = connection.kube.scan_if_served(knative.TRIGGERS, home, labels=names.PART_OF_SELECTOR)
    for name in sorted({text(trigger, "spec", "broker") for trigger in triggers}):
        broker = connection.kube.get(knative.BROKERS, home, name)
        if broker is None:
            yield Finding(
                "fail", f"Broker {name} is missing", "Create it, or install without --broker."
            )
            continue
        if not true_condition(broker, "Ready"):
            yield _not_ready(knative.BROKERS, broker)
        notes = annotations_of(broker)
        broker_class = notes.get("eventing.knative.dev/broker.class", "MTChannelBasedBroker")
        has_channel = broker_class == "MTChannelBasedBroker"
        yield _verdict(
            not has_channel or notes.get("messaging.knative.dev/async-handler") == "true",
            f"Broker {name} acknowledges before it delivers",
            f"Broker {name} may deliver synchronously, so that one slow cluster delays all",
            "On an in-memory channel, annotate it with messaging.knative.dev/async-handler=true.",
            "warn",
        )


def _policy_actions(connection: Connection, name: str) -> list[str]:
    bindings = connection.kube.scan_if_served(_BINDINGS, fields=f"metadata.name={name}")
    return strings(next(bindings, None), "spec", "validationActions")


def _policy(connection: Connection) -> Iterator[Finding]:
    actions = _policy_actions(connection, "raywarden-worker-groups")
    yield _verdict(
        "Deny" in actions,
        "worker-group removal is refused",
        "worker-group removal only warns" if actions else "the worker-group policy is missing",
        "Install without --warn-only when you are ready." if actions else REINSTALL,
        "warn" if actions else "fail",
    )


def _uninstaller(connection: Connection) -> Iterator[Finding]:
    found = connection.kube.get(api.DEPLOYMENTS, _home(connection), uninstaller.NAME)
    yield _verdict(
        found,
        "the uninstaller is there",
        "the uninstaller is missing, so removing raywarden would leave its finalizers",
        REINSTALL,
        "warn",
    )


def _fresh_start(connection: Connection) -> Iterator[Finding]:
    kinds = ("raycluster", "rayservice", "rayjob", "redisclaim")
    missing = [
        k for k in kinds if "Deny" not in _policy_actions(connection, f"raywarden-fresh-start-{k}")
    ]
    yield _verdict(
        not missing,
        "heads can be held for a fresh start",
        f"the fresh-start policy is missing for {listing(missing)}",
        REINSTALL,
    )


def _permissions(connection: Connection) -> Iterator[Finding]:
    home, refused = _home(connection), []
    for account, verb, resource in _PERMISSIONS:
        watched = sorted(connection.settings.namespaces) or [""]
        for namespace in [home] if resource is api.CLAIMS else watched:
            group = resource.api_version.rpartition("/")[0]
            asked = {
                "namespace": namespace,
                "verb": verb,
                "group": group,
                "resource": resource.plural,
            }
            user = f"system:serviceaccount:{home}:raywarden-{account}"
            review = connection.kube.request(
                "POST",
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                {"spec": {"user": user, "resourceAttributes": asked}},
            )
            if not review["status"]["allowed"]:
                where = f" in {namespace}" if namespace else ""
                refused.append(f"{account} cannot {verb} {resource.plural}{where}")
    yield _verdict(
        not refused, "the functions have their permissions", listing(refused, 5), REINSTALL
    )


def _sweeping(connection: Connection) -> Iterator[Finding]:
    cutoff, claims = (
        time.time() - _OVERDUE,
        connection.kube.scan_if_served(api.CLAIMS, _home(connection)),
    )
    overdue = [
        each.name
        for each in map(Claim.read, claims)
        if each.status.next_attempt and each.is_due(cutoff)
    ]
    yield _verdict(
        not overdue,
        "no claim is overdue",
        f"claims have been due for over {_OVERDUE} s: {listing(overdue, 3)}",
        "Read the logs of sweep and finalizer-cleanup.",
        "warn",
    )
