"""A head's Redis settings, resolved as KubeRay, the kubelet and the shell resolve them."""

import re
from dataclasses import replace
from functools import partial

from raywarden.platform import names
from raywarden.platform.kube.environment import (
    Environment,
    Lookup,
    Missing,
    Part,
    Unreadable,
    Value,
    plain,
    read_source,
)
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    dig,
    entries,
    first_container,
    integer,
    mapping,
    name_of,
    namespace_of,
    ray_container,
    text,
    uid_of,
)
from raywarden.platform.kube.volumes import Mounted, file_source, mounted_at
from raywarden.platform.redis.addresses import Address, BadAddress, parse_address, qualify
from raywarden.ray.fault_tolerance import (
    ADDRESS_VARIABLE,
    PASSWORD_VARIABLE,
    STORAGE_VARIABLE,
    USERNAME_VARIABLE,
    State,
    head_pod_spec,
    options_of,
    uses_redis,
)

_OPTIONS = "spec.gcsFaultToleranceOptions"
# Ray used this when no password was given, up to 2.2. It is public.
_OLD_DEFAULT_PASSWORD = "5241590000000000"
_RAYS_DEFAULT_STORAGE = (Part("default"),)
_POD_FIELDS = (
    "metadata.name",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.podIP",
)


class CannotStart(Unreadable):
    """Ray refuses the setting, so the cluster has no state."""


class Head:
    """The Redis settings of a cluster's head. Each method raises `Unreadable` on its own."""

    def __init__(
        self, cluster: Obj, lookup: Lookup, running: Obj | None = None, *, spec_wins: bool = False
    ) -> None:
        """A webhook, or the operator's default environment, shows only in the `running` pod."""
        self._cluster, self._running = cluster, running
        self._options = options_of(cluster)
        self.lookup = lookup
        self.template = mapping(cluster, "spec", "headGroupSpec", "template")
        self.pod_spec = head_pod_spec(cluster)
        self.container = self._as_kuberay_completes(first_container(self.pod_spec))
        if running:
            pair = [self.container, ray_container(mapping(running, "spec"))]
            self.container = _filled_in(*(pair if spec_wins else pair[::-1]))
        self.volumes = entries(self.pod_spec, "volumes") + entries(running, "spec", "volumes")
        pod_spec = mapping(running, "spec") if running and not spec_wins else self.pod_spec
        links = pod_spec.get("enableServiceLinks") is not False
        self.environment = Environment(self.container, self._pod_fields(), lookup, links=links)

    @property
    def user(self) -> int:
        """Zero where the image decides."""
        holders = (self.container, mapping(self._running, "spec"), self.pod_spec)
        return next(filter(None, (integer(h, "securityContext", "runAsUser") for h in holders)), 0)

    def names_redis(self) -> bool:
        return self.environment.get(ADDRESS_VARIABLE) is not None

    def mounted_at(self, path: str) -> Mounted:
        return mounted_at(self.container, self.volumes, path)

    def state(self, cluster_domain: str) -> State:
        written = self._by_service_name(self._address())
        host = qualify(written.host, namespace_of(self._cluster), cluster_domain)
        return State(replace(written, host=host, username="", password=""), self.storage())

    def written_url(self) -> str:
        """A Service's name outlasts its IP, but only the cluster's DNS knows it."""
        written = self._address()
        has_cluster_dns = text(self.pod_spec, "dnsPolicy") not in ("Default", "None")
        return (self._by_service_name(written) if has_cluster_dns else written).url

    def storage(self) -> str:
        field_name = self._storage_field()
        value = self.environment.get(STORAGE_VARIABLE)
        storage = plain(_RAYS_DEFAULT_STORAGE if value is None else value, field_name)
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
            field_name = f"rayStartParams.{parameter}"
            return self.environment.shell_word(
                word, field_name, partial(self._read_file, field_name)
            )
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
            if service := self.environment.absent_service(written.rpartition("@")[2]):
                raise Missing(field_name, f"a Service {service!r} with a cluster IP") from None
            raise Unreadable(f"{field_name} {error}") from None

    def _by_service_name(self, address: Address) -> Address:
        name = self.environment.service_at(address.host)
        return (
            replace(address, host=f"{name}.{namespace_of(self._cluster)}.svc") if name else address
        )

    def _storage_field(self) -> str:
        written = entries(first_container(self.pod_spec), "env")
        if not uses_redis(self._cluster) or any(e.get("name") == STORAGE_VARIABLE for e in written):
            return f"env {STORAGE_VARIABLE}"
        pinned = self._options.get("externalStorageNamespace")
        if pinned is None or pinned == "":
            return f"annotation {names.STORAGE_NAMESPACE_ANNOTATION}"
        if not isinstance(pinned, str):
            raise Unreadable(f"{_OPTIONS}.externalStorageNamespace is not a string")
        return f"{_OPTIONS}.externalStorageNamespace"

    def _read_file(self, field_name: str, path: str) -> Part:
        if source := file_source(self.mounted_at(path), self.lookup):
            return Part(read_source(source, self.lookup), source)
        raise Unreadable(f"{field_name} reads a file that is not on a Secret or ConfigMap volume")

    def _kuberays_storage(self) -> str:
        annotated = annotations_of(self._cluster).get(names.STORAGE_NAMESPACE_ANNOTATION)
        return text(self._options, "externalStorageNamespace") or (
            annotated if isinstance(annotated, str) else uid_of(self._cluster)
        )

    def _as_kuberay_completes(self, container: Obj) -> Obj:
        """KubeRay appends its variables after the user's, so they also win over `envFrom`."""
        env, options = entries(container, "env"), self._options
        if not uses_redis(self._cluster):
            return container
        if all(entry.get("name") != STORAGE_VARIABLE for entry in env):
            env.append({"name": STORAGE_VARIABLE, "value": self._kuberays_storage()})
        if text(options, "redisAddress"):
            env.append({"name": ADDRESS_VARIABLE, "value": options["redisAddress"]})
        for option, variable in (
            ("redisUsername", USERNAME_VARIABLE),
            ("redisPassword", PASSWORD_VARIABLE),
        ):
            if mapping(options, option):
                env.append(options[option] | {"name": variable})
        return container | {"env": env}

    def _pod_fields(self) -> dict[str, str]:
        # A template that is a whole pod has its own name and addresses.
        pod = self._running or (self.template if uid_of(self.template) else None)
        kuberays = {
            "labels": {names.RAY_CLUSTER_LABEL: name_of(self._cluster)},
            "annotations": {names.STORAGE_NAMESPACE_ANNOTATION: self._kuberays_storage()},
        }
        fields = {path: value for path in _POD_FIELDS if (value := text(pod, *path.split(".")))}
        for kind, added in kuberays.items():
            values = (
                mapping(self.template, "metadata", kind) | added | mapping(pod, "metadata", kind)
            )
            fields |= {f"metadata.{kind}['{key}']": str(value) for key, value in values.items()}
        return fields | {"metadata.namespace": namespace_of(self._cluster)}


def _filled_in(container: Obj, other: Obj) -> Obj:
    """`container`, with the variables and mounts that only `other` has."""

    def joined(field_name: str, key: str) -> list[Obj]:
        own = entries(container, field_name)
        taken = {text(each, key) for each in own}
        return own + [each for each in entries(other, field_name) if text(each, key) not in taken]

    return container | {
        "env": joined("env", "name"),
        "volumeMounts": joined("volumeMounts", "mountPath"),
        # The last one wins.
        "envFrom": entries(other, "envFrom") + entries(container, "envFrom"),
    }
