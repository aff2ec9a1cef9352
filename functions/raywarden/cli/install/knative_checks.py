"""For `raywarden check`: Knative, and the objects and accounts of an install on it."""

import re
from collections.abc import Iterator

from raywarden.cli.install.finding import REINSTALL, Finding, installed, verdict
from raywarden.cli.shared.connection import Connection
from raywarden.platform import names
from raywarden.platform.kube import api, knative
from raywarden.platform.kube.api import Resource
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    entries,
    label_of,
    listing,
    name_of,
    namespace_of,
    text,
    true_condition,
)
from raywarden.standalone.rights import is_served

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
# The first whose in-memory channel can acknowledge an event before it delivers it.
_OLDEST_EVENTING = (1, 17)


def prerequisites(connection: Connection) -> Iterator[Finding]:
    if is_served(connection.kube, api.CLAIMS) and connection.workload is None:
        # Raises for a user who cannot see whether the install is standalone, and needs no Knative.
        connection.kube.census(api.DEPLOYMENTS, names.PART_OF_SELECTOR)
    instead = "Or do without: raywarden check --pre --standalone"
    yield installed(
        connection.kube,
        "Knative Serving",
        knative.KNATIVE[:1],
        f"Install Knative Serving and a networking layer. {instead}",
    )
    yield installed(
        connection.kube,
        "Knative Eventing",
        knative.KNATIVE[1:],
        "Install Knative Eventing, with the in-memory channel and the MT broker.",
    )


def eventing_version(connection: Connection) -> Iterator[Finding]:
    definition = connection.kube.get(api.DEFINITIONS, "", "brokers.eventing.knative.dev")
    if definition is None:
        return
    version, oldest = label_of(definition, knative.VERSION_LABEL), "{}.{}".format(*_OLDEST_EVENTING)
    if numbers := re.match(r"v?([0-9]+)\.([0-9]+)", version):
        yield verdict(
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


def wiring(connection: Connection) -> Iterator[Finding]:
    home = connection.home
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
    remedy = f"See: kubectl -n {namespace_of(obj)} describe {kind} {name_of(obj)}"
    if "failed to resolve image to digest" in reason:
        remedy = f"If Serving cannot reach the registry, set image.digest. {remedy}"
    return Finding("fail", f"{resource.kind} {name_of(obj)} is not ready: {reason}", remedy)


def broker(connection: Connection) -> Iterator[Finding]:
    home = connection.home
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
        yield verdict(
            not has_channel or notes.get("messaging.knative.dev/async-handler") == "true",
            f"Broker {name} acknowledges before it delivers",
            f"Broker {name} may deliver synchronously, so that one slow cluster delays all",
            "On an in-memory channel, annotate it with messaging.knative.dev/async-handler=true.",
            "warn",
        )


def permissions(connection: Connection) -> Iterator[Finding]:
    home, refused = connection.home, []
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
    yield verdict(
        not refused, "the functions have their permissions", listing(refused, 5), REINSTALL
    )
