"""The kubectl options, and raywarden's settings as the cluster holds them."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import click
import msgspec

from raywarden.cleanup.model.claim import Claim
from raywarden.platform import logs, names
from raywarden.platform.context import Context
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.kube.api import (
    CLAIMS,
    CONFIG_MAPS,
    DEPLOYMENTS,
    VIEWS,
    Kube,
    KubeError,
    config,
    connect,
)
from raywarden.platform.kube.knative import KNATIVE_SERVICES
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    first_container,
    is_deleting,
    mapping,
    namespace_of,
    text,
)
from raywarden.platform.settings import BadSettings, Settings, parse_settings


class NotAllowedToSee(click.ClickException):
    pass


@dataclass
class Connection:
    kubeconfig: str | None
    context_name: str | None
    chosen_namespace: str | None
    all_namespaces: bool

    @cached_property
    def kube(self) -> Kube:
        return Kube(connect(self.kubeconfig, self.context_name).api, is_patient=True)

    @cached_property
    def namespace(self) -> str:
        """Empty for all of them."""
        if self.all_namespaces or self.chosen_namespace:
            return "" if self.all_namespaces else self.chosen_namespace or ""
        try:
            contexts, current = config.list_kube_config_contexts(self.kubeconfig)
        except config.ConfigException:
            return "default"
        named = next((each for each in contexts if each["name"] == self.context_name), current)
        return text(named, "context", "namespace") or "default"

    @cached_property
    def config_map(self) -> Obj | None:
        """raywarden's, wherever it is installed. None too if the user may not see it."""
        try:
            return self.read_config_map()
        except KubeError as error:
            if error.status != 403:
                raise
            return None

    @cached_property
    def workload(self) -> Obj | None:
        """What sweeps: a Knative Service, or the standalone Deployment. None if it is not seen."""
        home = os.environ.get("RAYWARDEN_NAMESPACE", "")
        for resource, name in ((KNATIVE_SERVICES, "sweep"), (DEPLOYMENTS, names.STANDALONE)):
            how = {"labels": names.PART_OF_SELECTOR, "fields": f"metadata.name={name}"}
            with suppress(KubeError):
                for found in self.kube.scan_if_served(resource, home, **how):
                    if not is_deleting(found):
                        return found
        return None

    @property
    def is_standalone(self) -> bool:
        return text(self.workload, "kind") == DEPLOYMENTS.kind

    @property
    def home(self) -> str:
        """raywarden's namespace. Raises if the user may not find out."""
        return namespace_of(self.config_map or self.read_config_map()) or names.SYSTEM_NAMESPACE

    def read_config_map(self) -> Obj | None:
        home = os.environ.get("RAYWARDEN_NAMESPACE") or namespace_of(self.workload)
        # Kustomize gives it a new name with each change, so the one in use is the sweep's.
        container = first_container(mapping(self.workload, "spec", "template", "spec"))
        with suppress(KubeError):
            for source in entries(container, "envFrom"):
                name = text(source, "configMapRef", "name")
                return self.kube.get(CONFIG_MAPS, namespace_of(self.workload), name)
        found = self.kube.get(CONFIG_MAPS, home or names.SYSTEM_NAMESPACE, "raywarden")
        if found or home:
            return found
        fields = "metadata.name=raywarden"
        return next(self.kube.scan(CONFIG_MAPS, labels=names.PART_OF_SELECTOR, fields=fields), None)

    @cached_property
    def is_tenant(self) -> bool:
        """Whether the user may not read the claims, and so gets their views."""
        try:
            self.kube.request("GET", CLAIMS.path(self.settings.namespace), query={"limit": "1"})
        except KubeError as error:
            if error.status not in (403, 404):
                raise
            return error.status == 403
        return False

    def require_administrator(self) -> None:
        if self.is_tenant:
            raise click.ClickException(
                f"you are not allowed to see the claims in namespace {self.settings.namespace}, "
                "which this command needs. Ask whoever runs raywarden"
            )

    @cached_property
    def settings(self) -> Settings:
        """The environment wins over the ConfigMap."""
        home = {"RAYWARDEN_NAMESPACE": namespace_of(self.config_map)}
        try:
            return parse_settings(mapping(self.config_map, "data") | home | dict(os.environ))
        except BadSettings as error:
            raise click.ClickException(f"bad settings: {error}") from None

    def context(self, *, dry_run: bool, bus: Bus | None = None) -> Context:
        kube = self.kube.as_dry_run() if dry_run else self.kube
        return Context(replace(self.settings, dry_run=dry_run), kube, bus or Bus({}))

    def claims(self) -> list[Claim]:
        """In every namespace; a tenant's, in their own. None where raywarden is not installed."""
        source = (VIEWS, self.namespace) if self.is_tenant else (CLAIMS, self.settings.namespace)
        try:
            return list(map(Claim.read, self.kube.scan_if_served(*source)))
        except msgspec.ValidationError as error:
            raise click.ClickException(
                f"a {source[0].kind} has been damaged by hand: {error}"
            ) from None
        except KubeError as error:
            if error.status != 403:
                raise
            where = f"namespace {self.namespace}" if self.namespace else "all namespaces"
            raise NotAllowedToSee(
                f"you are not allowed to see the claims of {where}. Name your own with -n"
            ) from None


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the usual options, and passes them on as the first argument."""

    @click.option("--kubeconfig", type=click.Path(), help="The kubeconfig file.")
    @click.option("--context", help="The kubeconfig context.")
    @click.option("-n", "--namespace", help="The namespace of the Ray clusters.")
    @click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
    @functools.wraps(command)
    def run(
        kubeconfig: str | None,
        context: str | None,
        namespace: str | None,
        all_namespaces: bool,
        **options: Any,
    ) -> None:
        logs.silence()
        command(Connection(kubeconfig, context, namespace, all_namespaces), **options)

    return run
