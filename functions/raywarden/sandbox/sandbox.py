"""The whole sandbox: what starts, in which order, and that all of it stops."""

import fcntl
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from raywarden.platform import names
from raywarden.platform.kube.api import DEFINITIONS, SERVICE_ACCOUNTS, Kube
from raywarden.platform.kube.knative import EVENT_POLICIES, KNATIVE
from raywarden.platform.kube.objects import Obj, name_of, text, true_condition
from raywarden.platform.settings import PREFIX, BadSettings, parse_settings
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.isolation import enter_command, publish
from raywarden.sandbox.node.knative_pod import KnativeRuntime
from raywarden.sandbox.node.kubelet import Node
from raywarden.sandbox.node.pod_network import NODE_IP, PodNetwork
from raywarden.sandbox.node.ray_image import RayImage
from raywarden.sandbox.node.ray_pod import RayRuntime
from raywarden.sandbox.node.real_pod import Runtime
from raywarden.sandbox.processes import LOOPBACK, SandboxError, wait_for
from raywarden.sandbox.real.control_plane import ControlPlane
from raywarden.sandbox.real.knative_release import REGISTRY, KnativeRelease
from raywarden.sandbox.real.kuberay import KubeRay
from raywarden.sandbox.real.redis import RedisServer
from raywarden.sandbox.standins.broker import Broker
from raywarden.sandbox.standins.crds import RAY, small_crd
from raywarden.sandbox.standins.endpoint_slices import EndpointSlices
from raywarden.sandbox.standins.knative import Knative, Tuning
from raywarden.sandbox.standins.real_knative import RealKnative

_TOKEN_VARIABLE = "RAYWARDEN_AUDIT_TOKEN"
_CRD = "CustomResourceDefinition"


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
        return self.knative.broker_url(names.SYSTEM_NAMESPACE, "raywarden")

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
    kuberay: KubeRay | None = None,
    ray: RayImage | None = None,
    real_knative: KnativeRelease | None = None,
    published: bool = False,
    installed: bool = True,
    standalone: bool = False,
) -> Iterator[Sandbox]:
    """`without` names kinds or objects of `infra/` to leave out. `variables` holds the settings.

    `ray` and `real_knative` need an isolated network. `published` makes the addresses work outside
    that too. Unless `installed`, nothing of raywarden is applied. `standalone` has no Knative CRD.
    """
    directory = directory.resolve()
    variables, host = variables or {}, NODE_IP if ray or real_knative else LOOPBACK
    settings = _settings(variables, host)
    token = settings.pop(_TOKEN_VARIABLE, "") or secrets.token_hex(16)
    with ExitStack() as stack:
        state, logs = stack.enter_context(_claim_directory(directory))
        scratch = state / "scratch"
        scratch.mkdir()
        broker = Broker()
        stack.callback(broker.stop)
        plane = ControlPlane(
            state,
            logs,
            directory / "kubeconfig",
            broker.audit_url,
            token,
            host,
            with_endpoints=bool(real_knative),
        )
        stack.callback(plane.stop)
        # A function's pod has no loopback address.
        is_open = ("--protected-mode", "no") if real_knative else ()
        redis = RedisServer(state / "redis", *is_open, host=host)
        stack.callback(redis.stop)
        network = None
        defaults = settings | {_TOKEN_VARIABLE: token}
        runtimes: list[Runtime] = [KnativeRuntime(real_knative, defaults)] if real_knative else []
        if ray:
            (directory / "ray-home").mkdir(exist_ok=True)
            runtimes.append(RayRuntime(ray, directory / "ray-home"))
        if runtimes:
            network = PodNetwork(plane.kube, state)
            network.start()
            stack.callback(network.stop)
        node = Node(plane, logs, scratch, settings, kuberay, network, runtimes)
        stack.callback(node.stop)
        kind = RealKnative if real_knative else Knative
        knative = kind(plane, broker, logs, scratch, defaults, tuning or Tuning())
        stack.callback(knative.stop)

        broker.start(plane.serving_pem)
        redis.start()
        plane.start_api_server()
        manifests = [
            each
            for each in _render(
                plane, settings, standalone=standalone, is_served=bool(real_knative)
            )
            if installed and not {each["kind"], name_of(each)} & without
        ]
        given = [*_read_crds(crds), *_read_crds(kuberay.crds if kuberay else None)]
        upstream = real_knative.manifests() if real_knative else []
        small = list(map(small_crd, RAY if standalone else (*RAY, *KNATIVE, EVENT_POLICIES)))
        own = [each for each in (*upstream, *manifests) if each["kind"] == _CRD]
        _install_crds(plane, small + given + own)
        # After the CRDs: its garbage collector looks for new ones only every 30 s.
        plane.controller_manager.start()
        node.start()
        if isinstance(knative, RealKnative):
            knative.install([each for each in upstream if each["kind"] != _CRD])
        if manifests:
            plane.apply(manifests)
        if kuberay:
            plane.apply(kuberay.manifests(variables.get(names.KUBERAY_CLEANUP_VARIABLE)))
        if kuberay and ray:
            stack.callback(EndpointSlices(plane.kube).stop)
        knative.start()
        wait_for(lambda: knative.is_ready, f"the functions to start; see {logs}", 180)
        plane.controller_manager.wait_until(lambda: _has_default_account(plane))
        if any(name_of(each) == "raywarden-keep" for each in manifests):
            wait_for(lambda: _enforces_policies(plane), "the admission policies")

        sandbox = Sandbox(directory, plane, redis, broker, knative, node, token)
        description = sandbox.describe()
        if published:
            urls = [plane.url, description["redis"], sandbox.broker_url]
            places = map(urlsplit, [*urls, *description["functions"].values()])
            publish([*dict.fromkeys((place.hostname or "", place.port or 0) for place in places)])
            description["enter"] = enter_command()
        draft = state / "sandbox.json"
        draft.touch(mode=0o600)
        draft.write_text(json.dumps(description, indent=2) + "\n")
        stack.callback(draft.replace(directory / "sandbox.json").unlink, missing_ok=True)
        yield sandbox


def _settings(variables: Mapping[str, str], host: str) -> dict[str, str]:
    settings = {name: value for name, value in variables.items() if name.startswith(PREFIX)}
    listed = filter(
        None, (*dict.fromkeys((LOOPBACK, host)), settings.get("RAYWARDEN_DIRECT_HOSTS"))
    )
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


def _render(
    plane: ControlPlane, settings: dict[str, str], *, standalone: bool, is_served: bool
) -> list[Obj]:
    overlay = "sandbox-standalone" if standalone else "sandbox"
    rendered = plane.kubectl("kustomize", ROOT / "infra/overlays" / overlay)
    named = re.sub(r"(?mi)(image: )raywarden$", rf"\1{REGISTRY}/raywarden", rendered)
    manifests: list[Obj] = list(yaml.safe_load_all(named if is_served else rendered))
    for each in manifests:
        if (each["kind"], name_of(each)) == ("ConfigMap", "raywarden"):
            each["data"] |= settings
    # As every way of installing does, so that nothing is held where no function would lift it.
    parsed, kind = parse_settings(settings), "ValidatingAdmissionPolicyBinding"
    hold = next(m for m in manifests if (m["kind"], name_of(m)) == (kind, names.KUBERAY_JOB_POLICY))
    if parsed.namespaces:
        among = {"key": "kubernetes.io/metadata.name", "operator": "In"}
        selector = {"matchExpressions": [among | {"values": sorted(parsed.namespaces)}]}
        hold["spec"]["matchResources"] = {"namespaceSelector": selector}
    return [each for each in manifests if not (each is hold and parsed.dry_run)]


def _read_crds(folder: Path | None) -> list[Obj]:
    given = []
    for file in sorted(folder.iterdir()) if folder else ():
        if file.suffix in (".yaml", ".yml", ".json"):
            loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            try:
                documents = list(yaml.load_all(file.read_bytes(), loader))
            except yaml.YAMLError as error:
                raise SandboxError(f"cannot read {file}: {error}") from None
            given += [d for d in documents if text(d, "kind") == _CRD]
    if folder and not given:
        raise SandboxError(f"{folder} holds no CustomResourceDefinition")
    for crd in given:
        # No conversion webhook runs here.
        crd["spec"].pop("conversion", None)
    return given


def _install_crds(plane: ControlPlane, given: list[Obj]) -> None:
    plane.apply(list({name_of(crd): crd for crd in given}.values()))

    def are_established() -> bool:
        return all(true_condition(crd, "Established") for crd in plane.kube.scan(DEFINITIONS))

    wait_for(are_established, "the CRDs to be established")


def _has_default_account(plane: ControlPlane) -> bool:
    return plane.kube.get(SERVICE_ACCOUNTS, "default", "default") is not None


def _enforces_policies(plane: ControlPlane) -> bool:
    """The API server takes a while to load them, and says so only by refusing something."""
    path = SERVICE_ACCOUNTS.path(names.SYSTEM_NAMESPACE, "raywarden-uninstaller")
    return plane.kube.send("DELETE", path, query={"dryRun": "All"}).status == 403
