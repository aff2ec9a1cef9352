"""What `raywarden run` needs of the API server, taken from the manifests that grant it."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from raywarden.platform import bundle, logs
from raywarden.platform.kube.api import CLAIMS, Kube, KubeError, Resource
from raywarden.platform.kube.objects import Obj, entries, label_of, listing, name_of, text
from raywarden.platform.settings import Settings
from raywarden.standalone.manifests import read_wiring

_REVIEWS = "/apis/authorization.k8s.io/v1"
_READS = ("get", "list", "watch")
_TRIES = 5


class CannotStart(Exception):
    pass


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    name: str
    namespace: str
    # In one of the chosen namespaces, whose owner may have deleted it or its bindings.
    is_tenants: bool

    def __str__(self) -> str:
        kind = f"{self.resource}.{self.group}".rstrip(".")
        where = self.namespace and f"in {self.namespace}"
        return " ".join(filter(None, (self.verb, kind, self.name, where)))


def needed_rights(
    settings: Settings, *, with_lease: bool = True, only_reads: bool = False
) -> list[Right]:
    found = bundle.manifests("base")
    found += bundle.manifests("components/standalone") if with_lease else []
    rules = {(each["kind"], name_of(each)): entries(each, "rules") for each in found}
    rights: list[Right] = []
    granting = Counter(right for role in rules.values() for right in set(_rights(role, "")))
    for binding in found:
        if "roleRef" not in binding or label_of(binding, "raywarden.dev/keep"):
            continue
        role = rules.get((text(binding, "roleRef", "kind"), text(binding, "roleRef", "name")), [])
        home = settings.namespace if binding["kind"] == "RoleBinding" else ""
        granted = [each for each in _rights(role, home) if each.verb in _READS or not only_reads]
        if settings.namespaces and label_of(binding, "raywarden.dev/scope") == "tenant":
            # There may be hundreds of namespaces. Its rarest right shows that the role is bound.
            granted.sort(key=granting.__getitem__)
            granted = [
                each._replace(namespace=namespace, is_tenants=True)
                for namespace, each in product(sorted(settings.namespaces), granted[:1])
            ]
        rights += granted
    return list(dict.fromkeys(rights))


def _rights(rules: list[Obj], namespace: str) -> Iterator[Right]:
    for rule in rules:
        fields = (rule["verbs"], rule["apiGroups"], rule["resources"])
        for verb, group, resource, name in product(*fields, rule.get("resourceNames", [""])):
            yield Right(verb, group, resource, name, namespace, is_tenants=False)


def is_allowed(kube: Kube, right: Right, user: str = "") -> bool:
    """For the caller, unless `user` is given. A review stores nothing."""
    resource, _, subresource = right.resource.partition("/")
    asked = {"verb": right.verb, "group": right.group, "resource": resource, "name": right.name}
    asked |= {"subresource": subresource, "namespace": right.namespace}
    spec: Obj = {"resourceAttributes": asked} | ({"user": user} if user else {})
    path = f"{_REVIEWS}/{'' if user else 'self'}subjectaccessreviews"
    return bool(_ask(kube, "POST", path, {"spec": spec})["status"]["allowed"])


def is_served(kube: Kube, resource: Resource) -> bool:
    root = "/api" if resource.api_version == "v1" else "/apis"
    try:
        listed = _ask(kube, "GET", f"{root}/{resource.api_version}")
    except KubeError as error:
        if error.status != 404:
            raise
        return False
    return any(each.get("name") == resource.plural for each in entries(listed, "resources"))


def _ask(kube: Kube, method: str, path: str, body: Obj | None = None) -> Obj:
    """One of a hundred questions may well meet a busy server."""
    for attempt in range(_TRIES - 1):
        try:
            return kube.request(method, path, body)
        except KubeError as error:
            if error.is_refusal or error.status in (0, 401):
                raise
            time.sleep(0.05 * 2**attempt)
    return kube.request(method, path, body)


def check_start(kube: Kube, settings: Settings, *, with_lease: bool, only_reads: bool) -> None:
    resources = dict.fromkeys([CLAIMS, *(each for each, _ in read_wiring().watched)])
    if missing := [each for each in resources if not is_served(kube, each)]:
        crds = listing(f"{each.plural}.{each.api_version.partition('/')[0]}" for each in missing)
        raise CannotStart(
            f"the cluster lacks the CRDs {crds}. Install KubeRay, then raywarden with "
            "./deploy.sh --standalone. `raywarden run --dry-run --once` needs none of raywarden's"
        )
    rights = needed_rights(settings, with_lease=with_lease, only_reads=only_reads)
    lacking = [each for each in rights if not is_allowed(kube, each)]
    if essential := [str(each) for each in lacking if not each.is_tenants]:
        raise CannotStart(
            f"this account may not {listing(essential, 8)}. "
            "./deploy.sh --standalone grants what it needs"
        )
    if tenants := sorted({each.namespace for each in lacking}):
        logs.warning(
            f"raywarden's RoleBindings are missing in {listing(tenants)}, "
            "so clusters there may not be cleaned. Install it again"
        )
