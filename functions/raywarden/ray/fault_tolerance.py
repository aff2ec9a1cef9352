"""Where a RayCluster keeps its GCS state, resolved as KubeRay and Ray resolve it."""

import re
from dataclasses import dataclass, replace

from raywarden.platform import names
from raywarden.platform.addresses import (
    Address,
    BadAddress,
    is_listed,
    is_loopback,
    parse_address,
    qualify,
)
from raywarden.platform.environment import Environment, Lookup, Part, Unreadable, Value, plain
from raywarden.platform.objects import (
    Obj,
    annotations_of,
    dig,
    entries,
    finalizers_of,
    first_container,
    label_of,
    mapping,
    name_of,
    namespace_of,
    owner_of,
    text,
    uid_of,
)
from raywarden.platform.settings import Settings

ADDRESS_VARIABLE = "RAY_REDIS_ADDRESS"
STORAGE_VARIABLE = "RAY_external_storage_namespace"
USERNAME_VARIABLE = "REDIS_USERNAME"
PASSWORD_VARIABLE = "REDIS_PASSWORD"

_OPTIONS = "spec.gcsFaultToleranceOptions"
_OPERATOR = "ray.io/kuberay-operator"
# Ray used this when no password was given, up to 2.2. It is public.
_OLD_DEFAULT_PASSWORD = "5241590000000000"


class CannotStart(Unreadable):
    """Ray refuses the setting, so the cluster has no state."""


@dataclass(frozen=True)
class State:
    """One storage namespace on one Redis. The address is qualified and has no credentials."""

    address: Address
    storage_namespace: str


def options_of(cluster: Obj) -> Obj:
    return mapping(cluster, "spec", "gcsFaultToleranceOptions")


def head_pod_spec(cluster: Obj) -> Obj:
    return mapping(cluster, "spec", "headGroupSpec", "template", "spec")


def uses_redis(cluster: Obj) -> bool:
    if dig(cluster, "spec", "gcsFaultToleranceOptions") is not None:
        return text(options_of(cluster), "backend").lower() != "rocksdb"
    return text(annotations_of(cluster), names.FT_ENABLED_ANNOTATION).strip().lower() == "true"


def is_managed_elsewhere(cluster: Obj) -> bool:
    return text(cluster, "spec", "managedBy") not in ("", _OPERATOR)


def wants_claim(cluster: Obj) -> bool:
    return uses_redis(cluster) and not is_managed_elsewhere(cluster)


def is_our_business(obj: Obj, settings: Settings) -> bool:
    """Our own finalizer is ours to take off wherever it is."""
    is_in_scope = settings.watches(namespace_of(obj)) and not is_managed_elsewhere(obj)
    return is_in_scope or names.FINALIZER in finalizers_of(obj)


def is_inside_head(cluster: Obj, address: Address, settings: Settings) -> bool:
    """Such a Redis cannot be reached from any other pod."""
    if not is_loopback(address.host):
        return False
    pod = head_pod_spec(cluster)
    declared = any(
        port.get("containerPort") == address.port
        for container in entries(pod, "containers") + entries(pod, "initContainers")
        for port in entries(container, "ports")
    )
    return declared or not is_listed(address, settings.direct_hosts, settings.cluster_domain)


def pins_storage(cluster: Obj) -> bool:
    """Whether anything overrides the default storage namespace, which is the cluster's UID."""
    env = entries(first_container(head_pod_spec(cluster)), "env")
    return (
        any(entry.get("name") == STORAGE_VARIABLE for entry in env)
        or bool(options_of(cluster).get("externalStorageNamespace"))
        or names.STORAGE_NAMESPACE_ANNOTATION in annotations_of(cluster)
    )


def cluster_behind(head: Obj) -> Obj:
    """The cluster that a head pod implies, for a head whose real cluster is out of sight."""
    return {
        "metadata": {
            "name": label_of(head, names.RAY_CLUSTER_LABEL) or name_of(head),
            "namespace": namespace_of(head),
            "uid": text(owner_of(head, "RayCluster"), "uid") or uid_of(head),
        },
        "spec": {"headGroupSpec": {"template": head}},
    }


class Head:
    """The Redis settings of a cluster's head. Each method raises `Unreadable` on its own."""

    def __init__(self, cluster: Obj, lookup: Lookup, running: Obj | None = None) -> None:
        self._cluster = cluster
        self._options = options_of(cluster)
        self.lookup = lookup
        self.pod_spec = head_pod_spec(cluster)
        self.container = first_container(self.pod_spec)
        self.environment = self._environment(self.container)
        if running and self._lacks_address():
            # The operator's own default environment is visible only in the pod.
            self.container = first_container(mapping(running, "spec"))
            self.environment = self._environment(self.container)

    def state(self, cluster_domain: str) -> State:
        written = self._address()
        host = qualify(written.host, namespace_of(self._cluster), cluster_domain)
        return State(replace(written, host=host, username="", password=""), self.storage())

    def written_url(self) -> str:
        return self._address().url

    def storage(self) -> str:
        field_name = self._storage_field()
        storage = plain(self.environment.get(STORAGE_VARIABLE) or (), field_name)
        if "@" in storage:
            raise CannotStart(f"{field_name} holds an '@', with which Ray does not start")
        if len(storage) > 1024 or "\0" in storage or re.search("[\ud800-\udfff]", storage):
            raise Unreadable(f"{field_name} is not text of at most 1024 characters")
        return storage

    def credentials(self) -> dict[str, Value]:
        """By the variable in which `raywarden purge` takes each one."""
        found = {
            USERNAME_VARIABLE: self._credential("redisUsername", "redis-username", "USERNAME"),
            PASSWORD_VARIABLE: self._credential("redisPassword", "redis-password", "PASSWORD"),
        }
        written = self._address()
        if written.username or written.password:
            found[ADDRESS_VARIABLE] = self.environment.get(ADDRESS_VARIABLE) or ()
        elif not found[PASSWORD_VARIABLE] and self._predates_empty_password():
            found[PASSWORD_VARIABLE] = (Part(_OLD_DEFAULT_PASSWORD),)
        return {variable: value for variable, value in found.items() if value}

    def _credential(self, option: str, parameter: str, noun: str) -> Value:
        if not isinstance(self._options.get(option) or {}, dict):
            raise Unreadable(f"{_OPTIONS}.{option} must have a value or a valueFrom")
        word = text(self._cluster, "spec", "headGroupSpec", "rayStartParams", parameter)
        if word and not self._options.get(option):
            return self.environment.shell_word(word, f"rayStartParams.{parameter}")
        return self.environment.get(f"REDIS_{noun}") or ()

    def _predates_empty_password(self) -> bool:
        return bool(re.match(r"(1\.|2\.[012](\.|$))", text(self._cluster, "spec", "rayVersion")))

    def _address(self) -> Address:
        in_options = dig(self._cluster, "spec", "gcsFaultToleranceOptions") is not None
        field_name = f"{_OPTIONS}.redisAddress" if in_options else f"env {ADDRESS_VARIABLE}"
        written = plain(self.environment.get(ADDRESS_VARIABLE) or (), field_name)
        if not written.strip():
            raise Unreadable(f"{field_name} is missing or empty")
        try:
            return parse_address(written)
        except BadAddress as error:
            raise Unreadable(f"{field_name} {error}") from None

    def _lacks_address(self) -> bool:
        try:
            return self.environment.get(ADDRESS_VARIABLE) is None
        except Unreadable:
            return False

    def _storage_field(self) -> str:
        if any(entry.get("name") == STORAGE_VARIABLE for entry in entries(self.container, "env")):
            return f"env {STORAGE_VARIABLE}"
        pinned = self._options.get("externalStorageNamespace")
        if pinned is None or pinned == "":
            return f"annotation {names.STORAGE_NAMESPACE_ANNOTATION}"
        if not isinstance(pinned, str):
            raise Unreadable(f"{_OPTIONS}.externalStorageNamespace is not a string")
        return f"{_OPTIONS}.externalStorageNamespace"

    def _environment(self, container: Obj) -> Environment:
        """KubeRay appends its variables after the user's, so they also win over `envFrom`."""
        cluster, options = self._cluster, self._options
        annotated = annotations_of(cluster).get(names.STORAGE_NAMESPACE_ANNOTATION)
        storage = text(options, "externalStorageNamespace") or (
            annotated if isinstance(annotated, str) else uid_of(cluster)
        )
        env = entries(container, "env")
        if all(entry.get("name") != STORAGE_VARIABLE for entry in env):
            env.append({"name": STORAGE_VARIABLE, "value": storage})
        if text(options, "redisAddress"):
            env.append({"name": ADDRESS_VARIABLE, "value": options["redisAddress"]})
        for option, variable in (
            ("redisUsername", USERNAME_VARIABLE),
            ("redisPassword", PASSWORD_VARIABLE),
        ):
            if mapping(options, option):
                env.append(options[option] | {"name": variable})

        template = mapping(cluster, "spec", "headGroupSpec", "template", "metadata")
        metadata = {
            "labels": mapping(template, "labels") | {names.RAY_CLUSTER_LABEL: name_of(cluster)},
            "annotations": mapping(template, "annotations")
            | {names.STORAGE_NAMESPACE_ANNOTATION: storage},
        }
        pod_fields = {"metadata.namespace": namespace_of(cluster)} | {
            f"metadata.{kind}['{key}']": str(value)
            for kind, values in metadata.items()
            for key, value in values.items()
        }
        return Environment(container | {"env": env}, pod_fields, self.lookup)
