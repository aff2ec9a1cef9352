"""The Kubernetes API, as plain JSON over the official client's connection pool.

The typed API classes would double a cold start and add nothing: the rules read plain data.
"""

import json
import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast
from urllib.parse import quote, urlencode

import msgspec
import urllib3

from raywarden.platform import logs
from raywarden.platform.errors import Unavailable
from raywarden.platform.imports import deferring
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    integer,
    name_of,
    namespace_of,
    text,
    uid_of,
    version_of,
)
from raywarden.platform.kube.pages import Page, decoded_items

# A third of a cold start. Only a kubeconfig with an auth-provider needs the first three.
with deferring(
    "kubernetes",
    *("google.auth.transport.requests", "oauthlib.oauth2", "requests_oauthlib", "yaml"),
    *("kubernetes.client.api_client", "kubernetes.dynamic", "kubernetes.stream"),
):
    from kubernetes import config as config
    from kubernetes.client.configuration import Configuration
    from kubernetes.client.rest import RESTClientObject

# It warns of each retry in plain text. A request that fails for good is reported by its caller.
logging.getLogger("urllib3").setLevel(logging.ERROR)

# A page of real RayClusters is 4 MB of JSON, and several times that once it is decoded.
PAGE_SIZE = 100
_SIGNATURE_LASTS = 10
_TIMEOUT = urllib3.Timeout(connect=3, read=20)
# One more try mends a kept-alive connection that the server has just closed. urllib3 repeats no
# POST or PATCH that may have been received.
_RETRIES = urllib3.Retry(total=1, redirect=False, respect_retry_after_header=False)
_JSON = "application/json"
METADATA_ONLY = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# How long after a watch was to end its silence counts as a stall.
WATCH_SLACK = 2


class _PatientRetry(urllib3.Retry):
    """For a command, which has no broker to try again. A 429 changed nothing, for any verb."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code == 429 or (method == "GET" and status_code in (502, 503, 504))


_PATIENT_RETRIES = _PatientRetry(
    total=9,
    connect=1,
    read=1,
    other=0,
    redirect=False,
    backoff_factor=0.5,
    backoff_max=8,
    respect_retry_after_header=False,
    raise_on_status=False,
)


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "/api" if self.api_version == "v1" else "/apis"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}{item}"


RAY_CLUSTERS = Resource("ray.io/v1", "RayCluster", "rayclusters")
RAY_SERVICES = Resource("ray.io/v1", "RayService", "rayservices")
RAY_JOBS = Resource("ray.io/v1", "RayJob", "rayjobs")
CLAIMS = Resource("raywarden.dev/v1alpha1", "RedisClaim", "redisclaims")
VIEWS = Resource("raywarden.dev/v1alpha1", "RedisClaimView", "redisclaimviews")
PODS = Resource("v1", "Pod", "pods")
SERVICES = Resource("v1", "Service", "services")
SECRETS = Resource("v1", "Secret", "secrets")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
EVENTS = Resource("v1", "Event", "events")
JOBS = Resource("batch/v1", "Job", "jobs")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
DEFINITIONS = Resource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"
)
OWNERS = {"RayService": RAY_SERVICES, "RayJob": RAY_JOBS}


class KubeError(Unavailable):
    """`status` is 0 when the API server did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """The same request would get the same answer."""
        return self.status in (400, 403, 404, 422)

    @property
    def is_final(self) -> bool:
        """Reading the object again would not help either."""
        return self.is_refusal and not isinstance(self, Stale)


class Stale(KubeError):
    """The object is not as it was read: changed, already there, or gone."""


class Gone(Stale):
    """The API server says that this very object does not exist."""


class NamespaceGone(KubeError):
    """A write into a namespace that does not exist. One removed by force leaves objects behind."""


class Client(NamedTuple):
    configuration: Configuration
    pool: urllib3.PoolManager


def connect(kubeconfig: str | None = None, context: str | None = None) -> "Kube":
    configuration = Configuration()
    configuration.connection_pool_maxsize = 64
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context):
            config.load_incluster_config(configuration)
        else:
            config.load_kube_config(kubeconfig, context, configuration, persist_config=False)
    except Exception as error:
        # A parser's message quotes the line that it failed on, which may be a token.
        known = isinstance(error, config.ConfigException | OSError)
        cause = error if known else "it is not a valid kubeconfig"
        raise KubeError(0, f"cannot load the Kubernetes configuration: {cause}") from None
    return Kube(Client(configuration, RESTClientObject(configuration).pool_manager))


class Kube:
    def __init__(self, api: Client, *, dry_run: bool = False, is_patient: bool = False) -> None:
        self.api = api
        self._is_patient = is_patient
        self.dry_run = dry_run
        self._signature: tuple[dict[str, str], float] = {}, -math.inf

    def as_dry_run(self) -> "Kube":
        """A client that logs each write in place of making it."""
        return Kube(self.api, dry_run=True, is_patient=self._is_patient)

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: dict[str, str] | None = None,
        headers: dict[str, str] | None = None,
        stream_for: float = 0,
    ) -> urllib3.BaseHTTPResponse:
        """With `stream_for`, the body is left unread, and may be silent for that long."""
        configuration = self.api.configuration
        signed, signed_at = self._signature
        # The client sets itself up anew each time that it is asked. It renews a token early.
        if time.monotonic() - signed_at > _SIGNATURE_LASTS:
            signed = {auth["key"]: auth["value"] for auth in configuration.auth_settings().values()}
            self._signature = signed, time.monotonic()
        try:
            return self.api.pool.request(
                method,
                configuration.host + path + (f"?{urlencode(query)}" if query else ""),
                body=None if body is None else _compact(body),
                headers={"User-Agent": "raywarden"} | (headers or {}) | signed,
                timeout=urllib3.Timeout(connect=3, read=stream_for) if stream_for else _TIMEOUT,
                retries=_PATIENT_RETRIES if self._is_patient else _RETRIES,
                redirect=False,
                preload_content=not stream_for,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", None) or error).__name__
            message = f"the API server at {configuration.host} did not answer ({cause})"
            raise KubeError(0, message) from None

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: dict[str, str] | None = None,
        accept: str = _JSON,
        shape: Any = Any,
    ) -> Obj:
        """A PATCH is a merge patch."""
        content_type = "application/merge-patch+json" if method == "PATCH" else _JSON
        headers = {"Accept": accept, "Content-Type": content_type}
        response = self.send(method, path, body, query=query, headers=headers)
        try:
            answer: Obj = msgspec.json.decode(response.data, type=shape)
        except (msgspec.DecodeError, ValueError):
            answer = {}
        if response.status < 300 and answer:
            return answer
        message = text(answer, "message") or f"{method} {path} answered {response.status}"
        # A 404 without a name is about the resource type. It must not pass for a deleted cluster.
        if response.status == 404 and text(answer, "details", "name"):
            is_write = method not in ("GET", "DELETE")
            is_namespace = text(answer, "details", "kind") == NAMESPACES.plural
            raise (NamespaceGone if is_write and is_namespace else Gone)(404, message)
        raise (Stale if response.status == 409 else KubeError)(response.status, message)

    def get(self, resource: Resource, namespace: str, name: str) -> Obj | None:
        try:
            return self.request("GET", resource.path(namespace, name))
        except Gone:
            return None

    def scan(self, resource: Resource, namespace: str = "", **how: Any) -> Iterator[Obj]:
        """A consistent list, of which only a page is in memory. It takes `pages`' options."""
        for _, items in self.pages(resource, namespace, **how):
            yield from items

    def pages(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> Iterator[tuple[str, Iterator[Obj]]]:
        """The list's resourceVersion, and some items, which are decoded one at a time."""
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(PAGE_SIZE)}
        path, accept = resource.path(namespace), METADATA_ONLY if metadata_only else _JSON
        while True:
            page = self.request("GET", path, query=query, accept=accept, shape=Page)
            query["continue"] = text(page, "metadata", "continue")
            yield version_of(page), decoded_items(page, _identity(resource))
            if not query["continue"]:
                return

    def census(self, resource: Resource, labels: str = "") -> tuple[str, int | None]:
        """The present resourceVersion and, where the API server tells it, the number of objects."""
        query = {"labelSelector": labels, "limit": "1"}
        page = self.request("GET", resource.path(), query=query, accept=METADATA_ONLY)
        others = integer(page, "metadata", "remainingItemCount")
        is_told = others or not text(page, "metadata", "continue")
        return version_of(page), len(entries(page, "items")) + others if is_told else None

    def present(self, resource: Resource, namespace: str) -> int:
        """The present resourceVersion, from a list that can hold nothing."""
        query = {"fieldSelector": "metadata.name=-"}
        return int(version_of(self.request("GET", resource.path(namespace), query=query)))

    def changes(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str,
        since: str,
        seconds: int,
        metadata_only: bool = False,
    ) -> Iterator[tuple[str, Obj]]:
        """One watch, with its bookmarks."""
        query = {"watch": "true", "labelSelector": labels, "resourceVersion": since}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        headers = {"Accept": METADATA_ONLY.replace("List;", ";") if metadata_only else _JSON}
        path, identity = resource.path(namespace), _identity(resource)
        try:
            response = self.send(
                "GET", path, query=query, headers=headers, stream_for=seconds + WATCH_SLACK
            )
            # Its own `with` raises for an answer that has already ended.
            with closing(response):
                if response.status != 200:
                    raise KubeError(response.status, f"the watch was answered {response.status}")
                for event in map(msgspec.json.decode, cast(Iterable[bytes], response)):
                    if event["type"] == "ERROR":
                        raise KubeError(410, text(event, "object", "message"))
                    yield event["type"], event["object"] | identity
        except (urllib3.exceptions.HTTPError, OSError, msgspec.DecodeError) as error:
            raise KubeError(0, f"the watch broke off ({type(error).__name__})") from None

    def scan_if_served(self, resource: Resource, namespace: str = "", **how: Any) -> Iterator[Obj]:
        """Nothing where the resource type is not installed."""
        try:
            yield from self.scan(resource, namespace, **how)
        except KubeError as error:
            if error.status != 404:
                raise

    def cached(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str,
        since: str = "",
        will_do: Callable[[list[Obj]], bool] | None = None,
    ) -> list[Obj]:
        """From the watch cache, and no older than resourceVersion `since` unless it `will_do`.

        The answer's own version shows whether the cache has come that far. Asking the server to
        wait would cost seconds whenever `since` belongs to another resource type.
        """
        query = {"labelSelector": labels, "resourceVersion": "0"}
        page = self.request("GET", resource.path(namespace), query=query)
        reached, items = version_of(page), _items(resource, page)
        is_fresh = since.isdigit() and reached.isdigit() and int(reached) >= int(since)
        if not since or is_fresh or (will_do and will_do(items)):
            return items
        return list(self.scan(resource, namespace, labels=labels))

    def cached_after(
        self,
        resource: Resource,
        written: Obj,
        *,
        labels: str,
        fields: str = "",
        namespace: str = "",
    ) -> list[Obj]:
        """From the watch cache, once that has caught up with `written`, which is of this type."""
        query = {
            "labelSelector": labels,
            "fieldSelector": fields,
            "resourceVersion": version_of(written) or "0",
            "resourceVersionMatch": "NotOlderThan",
        }
        return _items(resource, self.request("GET", resource.path(namespace), query=query))

    def create(self, resource: Resource, obj: Obj) -> Obj:
        if self._skips("create", resource, obj):
            return obj
        return self.request("POST", resource.path(namespace_of(obj)), obj)

    def replace(self, resource: Resource, obj: Obj) -> Obj:
        if self._skips("update", resource, obj):
            return obj
        return self.request("PUT", resource.path(namespace_of(obj), name_of(obj)), obj)

    def patch(self, resource: Resource, obj: Obj, changes: Obj) -> Obj:
        """A merge patch that applies only to the object exactly as it was read."""
        if self._skips("patch", resource, obj):
            return obj
        guard = {"uid": uid_of(obj), "resourceVersion": version_of(obj)}
        body = changes | {"metadata": changes.get("metadata", {}) | guard}
        path = resource.path(namespace_of(obj), name_of(obj))
        return self.request("PATCH", path, body)

    def delete(self, resource: Resource, obj: Obj, *, only_as_read: bool = False) -> None:
        """Deletes this very object, never a namesake. One that is already gone is no error."""
        if self._skips("delete", resource, obj):
            return
        guard = {"uid": uid_of(obj)}
        if only_as_read:
            guard["resourceVersion"] = version_of(obj)
        options = {"preconditions": guard, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", resource.path(namespace_of(obj), name_of(obj)), options)
        except Gone:
            return
        except Stale:
            if uid_of(self.get(resource, namespace_of(obj), name_of(obj))) == uid_of(obj):
                raise

    def delete_named(self, resource: Resource, namespace: str, name: str) -> None:
        """Whichever object has that name, if any does."""
        if not self._skips(
            "delete", resource, {"metadata": {"namespace": namespace, "name": name}}
        ):
            with suppress(Gone):
                self.request("DELETE", resource.path(namespace, name))

    def _skips(self, verb: str, resource: Resource, obj: Obj) -> bool:
        action = f"{verb} {resource.kind} {namespace_of(obj)}/{name_of(obj)}"
        if self.dry_run:
            logs.info(f"dry run: would {action}")
        else:
            logs.debug(action)
        return self.dry_run


def field_is(field: str, value: str) -> str:
    """A field selector, in which the value stays text."""
    return field + "=" + re.sub(r"[\\,=]", r"\\\g<0>", value)


def _compact(body: object) -> bytes:
    """As Go writes it. A ControllerRevision's data is compared byte by byte, so with spaces in it
    the garbage collector could not orphan one, and `--cascade=orphan` would hang."""
    return json.dumps(body, separators=(",", ":")).encode()


def _identity(resource: Resource) -> Obj:
    """The items of a built-in type's list lack their kind."""
    return {"apiVersion": resource.api_version, "kind": resource.kind}


def _items(resource: Resource, page: Obj) -> list[Obj]:
    return [item | _identity(resource) for item in page.get("items") or ()]
