"""The whole sandbox: what starts, in which order, and that all of it stops."""

import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from raywarden.adapters.knative import KNATIVE
from raywarden.adapters.kube import DEFINITIONS, SERVICE_ACCOUNTS, Kube
from raywarden.rules import names
from raywarden.rules.objects import Obj, name_of, text, true_condition
from raywarden.rules.settings import PREFIX, BadSettings, parse_settings
from raywarden.sandbox.broker import Broker
from raywarden.sandbox.control_plane import ControlPlane
from raywarden.sandbox.crds import RAY, small_crd
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.knative import Knative, Tuning
from raywarden.sandbox.node import Node
from raywarden.sandbox.processes import LOOPBACK, SandboxError, wait_for
from raywarden.sandbox.redis import RedisServer

_TOKEN_VARIABLE = "RAYWARDEN_AUDIT_TOKEN"


@dataclass(frozen=True)
class Sandbox:
    directory: Path
    plane: ControlPlane
    redis: RedisServer
    broker: Broker
    knative: Knative
    node: Node
    audit_token: str

    @property
    def kube(self) -> Kube:
        """With the administrator's rights."""
        return self.plane.kube

    @property
    def broker_url(self) -> str:
        return self.broker.url(names.SYSTEM_NAMESPACE, "raywarden")

    def describe(self) -> Obj:
        return {
            "kubeconfig": str(self.plane.kubeconfig),
            "kubectl": str(self.plane.kubectl_path),
            "redis": f"redis://{self.redis.address}",
            "broker": self.broker_url,
            "functions": {name: each.urls[0] for name, each in self.knative.functions.items()},
            "auditToken": self.audit_token,
        }


@contextmanager
def open_sandbox(
    directory: Path,
    *,
    crds: Path | None = None,
    variables: Mapping[str, str] | None = None,
    tuning: Tuning | None = None,
    without: frozenset[str] = frozenset(),
) -> Iterator[Sandbox]:
    """`without` names kinds or objects of `infra/` to leave out. `variables` holds the settings."""
    directory = directory.resolve()
    settings = _settings(variables or {})
    token = settings.pop(_TOKEN_VARIABLE, "") or secrets.token_hex(16)
    with ExitStack() as stack:
        state, logs = stack.enter_context(_claim_directory(directory))
        scratch = state / "scratch"
        scratch.mkdir()
        broker = Broker()
        stack.callback(broker.stop)
        plane = ControlPlane(state, logs, directory / "kubeconfig", broker.audit_url, token)
        stack.callback(plane.stop)
        redis = RedisServer(state / "redis")
        stack.callback(redis.stop)
        node = Node(plane, logs, scratch, settings)
        stack.callback(node.stop)
        defaults = settings | {_TOKEN_VARIABLE: token}
        knative = Knative(plane, broker, logs, scratch, defaults, tuning or Tuning())
        stack.callback(knative.stop)

        broker.start(plane.serving_pem)
        redis.start()
        plane.start_api_server()
        manifests = [
            each for each in _render(plane, settings) if not {each["kind"], name_of(each)} & without
        ]
        _install_crds(
            plane, crds, [m for m in manifests if m["kind"] == "CustomResourceDefinition"]
        )
        # After the CRDs: its garbage collector looks for new ones only every 30 s.
        plane.controller_manager.start()
        plane.apply(manifests)
        node.start()
        knative.start()
        wait_for(lambda: knative.is_ready, f"the functions to start; see {logs}", 180)
        plane.controller_manager.wait_until(lambda: _has_default_account(plane))

        sandbox = Sandbox(directory, plane, redis, broker, knative, node, token)
        draft = state / "sandbox.json"
        draft.touch(mode=0o600)
        draft.write_text(json.dumps(sandbox.describe(), indent=2) + "\n")
        stack.callback(draft.replace(directory / "sandbox.json").unlink, missing_ok=True)
        yield sandbox


def _settings(variables: Mapping[str, str]) -> dict[str, str]:
    settings = {name: value for name, value in variables.items() if name.startswith(PREFIX)}
    listed = filter(None, (LOOPBACK, settings.get("RAYWARDEN_DIRECT_HOSTS")))
    settings["RAYWARDEN_DIRECT_HOSTS"] = ",".join(listed)
    try:
        parsed = parse_settings(settings)
    except BadSettings as error:
        raise SandboxError(f"bad settings: {error}") from None
    if parsed.namespace != names.SYSTEM_NAMESPACE:
        raise SandboxError("unset RAYWARDEN_NAMESPACE; to move raywarden, run deploy.sh afterwards")
    if parsed.pubsub_topic and not os.environ.get("PUBSUB_EMULATOR_HOST"):
        raise SandboxError("RAYWARDEN_PUBSUB_TOPIC needs PUBSUB_EMULATOR_HOST in the sandbox")
    return settings


@contextmanager
def _claim_directory(directory: Path) -> Iterator[tuple[Path, Path]]:
    """Starts afresh in a folder that an earlier sandbox used, and never clears any other."""
    state, logs, marker = directory / "state", directory / "logs", directory / ".raywarden-sandbox"
    ours = (state, logs, directory / "kubeconfig", directory / "sandbox.json")
    if not marker.exists() and (taken := [path.name for path in ours if path.exists()]):
        raise SandboxError(f"{directory} already holds {', '.join(taken)}; choose another --dir")
    directory.mkdir(parents=True, exist_ok=True)
    with marker.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"another sandbox is running in {directory}") from None
        (directory / "sandbox.json").unlink(missing_ok=True)
        for folder in (state, logs):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(mode=0o700)
        yield state, logs


def _render(plane: ControlPlane, settings: dict[str, str]) -> list[Obj]:
    rendered = plane.kubectl("kustomize", ROOT / "infra/overlays/sandbox")
    manifests: list[Obj] = list(yaml.safe_load_all(rendered))
    for each in manifests:
        if (each["kind"], name_of(each)) == ("ConfigMap", "raywarden"):
            each["data"] |= settings
    return manifests


def _install_crds(plane: ControlPlane, folder: Path | None, ours: list[Obj]) -> None:
    given = []
    for file in sorted(folder.iterdir()) if folder else ():
        if file.suffix in (".yaml", ".yml", ".json"):
            loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            try:
                documents = list(yaml.load_all(file.read_bytes(), loader))
            except yaml.YAMLError as error:
                raise SandboxError(f"cannot read {file}: {error}") from None
            given += [d for d in documents if text(d, "kind") == "CustomResourceDefinition"]
    if folder and not given:
        raise SandboxError(f"{folder} holds no CustomResourceDefinition")
    for crd in given:
        # No conversion webhook runs here.
        crd["spec"].pop("conversion", None)
    small = [small_crd(resource) for resource in (*RAY, *KNATIVE)]
    plane.apply(list({name_of(crd): crd for crd in (*small, *given, *ours)}.values()))

    def are_established() -> bool:
        return all(true_condition(crd, "Established") for crd in plane.kube.scan(DEFINITIONS))

    wait_for(are_established, "the CRDs to be established")


def _has_default_account(plane: ControlPlane) -> bool:
    return plane.kube.get(SERVICE_ACCOUNTS, "default", "default") is not None
