"""The real Knative Eventing and Serving, built once, with their own manifests."""

import sys
from dataclasses import dataclass
from pathlib import Path

import trustme
import yaml

from raywarden.platform.context import secret_fields
from raywarden.platform.kube.objects import Obj, first_container, mapping, name_of, text
from raywarden.sandbox.real.go import build_module, copy_manifests, download
from raywarden.sandbox.real.tools import cached_once, find_tool

EVENTING, SERVING = "knative-eventing", "knative-serving"
VERSION = "1.22"
# Serving would ask any other registry for an image's digest, and none can be reached.
REGISTRY = "registry.example"
_IMAGE_PREFIX = "ko://knative.dev/"
# Its ConfigMaps are linked from config/, and a Go module holds no links.
_INTEGRATIONS = "third_party/eventing-integrations-latest"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class _Module:
    name: str
    patch: int
    programs: tuple[str, ...]
    manifests: tuple[str, ...]
    # The modules whose manifests its repository links to.
    linked: tuple[str, ...] = ()


_MODULES = (
    _Module(
        "eventing",
        2,
        (
            *("controller", "webhook", "mtping", "apiserver_receive_adapter"),
            *("mtchannel_broker", "broker/ingress", "broker/filter"),
            *("in_memory/channel_controller", "in_memory/channel_dispatcher"),
        ),
        (
            *("config/core/**/*", f"{_INTEGRATIONS}/*-images"),
            *("config/brokers/mt-channel-broker*/**/*", "config/channels/in-memory-channel*/**/*"),
        ),
    ),
    _Module(
        "serving",
        1,
        ("webhook", "controller", "autoscaler", "activator", "queue"),
        (
            *("config/core/[12]*", "config/core/200-roles/*", "config/core/300-resources/*"),
            *("config/core/configmaps/*", "config/core/webhooks/*"),
            *("config/core/deployments/*", "networking/config/*", "caching/config/image"),
        ),
        ("networking", "caching"),
    ),
)


@dataclass(frozen=True)
class KnativeRelease:
    folder: Path
    bubblewrap: Path

    def program(self, pod_spec: Obj) -> Path | None:
        """The one that the pod's image holds, if it was built."""
        image = text(first_container(pod_spec), "image")
        for module in _MODULES:
            for path in module.programs:
                if image == f"{_IMAGE_PREFIX}{module.name}/cmd/{path}":
                    return self.folder / module.name / path.rpartition("/")[2]
        return None

    def manifests(self) -> list[Obj]:
        """In the order to apply. Each Certificate is replaced by the Secret that it asks for."""
        authority = trustme.CA()
        found = [
            _issue(each, authority) if each["kind"] == "Certificate" else each
            for module in _MODULES
            for each in self._read(module)
            if self._can_run(each)
        ]
        (deployments,) = (each for each in found if name_of(each) == "config-deployment")
        deployments["data"]["registries-skipping-tag-resolving"] = REGISTRY
        return sorted(
            found, key=lambda each: {"Namespace": 0, "Deployment": 2}.get(each["kind"], 1)
        )

    def _read(self, module: _Module) -> list[Obj]:
        root = self.folder / module.name
        documents: list[Obj] = []
        for file in sorted(f for each in module.manifests for f in root.glob(f"{each}.yaml")):
            # As Knative's release script does.
            content = file.read_text().replace(
                "app.kubernetes.io/version: devel",
                f"app.kubernetes.io/version: {VERSION}.{module.patch}",
            )
            documents += filter(None, yaml.load_all(content, _LOADER))
        return documents

    def _can_run(self, manifest: Obj) -> bool:
        if manifest["kind"] in ("Deployment", "StatefulSet"):
            return self.program(mapping(manifest, "spec", "template", "spec")) is not None
        return True


def _issue(certificate: Obj, authority: trustme.CA) -> Obj:
    """What cert-manager would."""
    issued = authority.issue_cert(*certificate["spec"]["dnsNames"])
    files = {
        "ca.crt": authority.cert_pem,
        "tls.crt": issued.cert_chain_pems[0],
        "tls.key": issued.private_key_pem,
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": certificate["spec"]["secretName"], "namespace": EVENTING},
        "data": secret_fields({name: pem.bytes().decode() for name, pem in files.items()}),
    }


def build_knative() -> KnativeRelease:
    def build(folder: Path) -> None:
        print(f"Building Knative {VERSION} into {folder}, once. It takes minutes.", file=sys.stderr)
        for module in _MODULES:
            target = folder / module.name
            programs = (f"./cmd/{each}" for each in module.programs)
            source = f"knative.dev/{module.name}@v0.49.{module.patch}"
            build_module(
                source,
                target,
                "-o",
                f"{target}/",
                *programs,
                manifests=("config", _INTEGRATIONS),
                inline=False,
            )
            for name in module.linked:
                linked = download(f"knative.dev/{name}", download(source, folder))
                copy_manifests(linked, target / name)

    patches = "-".join(str(module.patch) for module in _MODULES)
    folder = cached_once(
        f"knative-{VERSION}-{patches}-{sum(len(m.programs) for m in _MODULES)}", build
    )
    return KnativeRelease(folder, find_tool("bwrap", ("bubblewrap",)))
