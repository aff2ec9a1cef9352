"""Whether a RayService's cluster runs the Serve applications that its spec asks for."""

import json
from contextlib import suppress
from dataclasses import dataclass

from raywarden.platform.bounds import MIB, VALUE_COST, Limit, OutOfBounds, TooLong, cost_of
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    dig,
    digest,
    entries,
    first_container,
    generation_of,
    integer,
    is_deleting,
    listing,
    mapping,
    ray_container,
    text,
    true_condition,
)
from raywarden.platform.names import Annotation
from raywarden.platform.safe_yaml import BadYaml, load_documents
from raywarden.platform.setting_rules import parse_choice
from raywarden.platform.settings import ServeMode

DEFAULT_DASHBOARD_PORT = 8265
# etcd stores no object of that size.
CONFIG = Limit(2 * MIB, 100_000)

# Ray drops the fields that it does not know, so their absence from its report is no difference.
# None stands for a value that Ray keeps whole. Any other goes through its schema, which may respell
# it; so does a field that is not listed here.
_LOGGING = dict.fromkeys(("encoding", "log_level", "logs_dir", "enable_access_log"))
_ACTOR_OPTIONS = dict.fromkeys(
    ("runtime_env", "num_cpus", "num_gpus", "memory", "resources", "accelerator_type")
)
_DEPLOYMENT: Obj = dict.fromkeys(
    (
        "name",
        "num_replicas",
        "max_ongoing_requests",
        "max_queued_requests",
        "user_config",
        "autoscaling_config",
        "graceful_shutdown_wait_loop_s",
        "graceful_shutdown_timeout_s",
        "health_check_period_s",
        "health_check_timeout_s",
        "placement_group_strategy",
        "max_replicas_per_node",
    )
) | {"ray_actor_options": _ACTOR_OPTIONS, "logging_config": _LOGGING, "placement_group_bundles": {}}
_APPLICATION: Obj = dict.fromkeys(("route_prefix", "import_path", "runtime_env", "args")) | {
    "deployments": _DEPLOYMENT,
    "logging_config": _LOGGING,
}
_SPELLINGS = {
    True: ("1", "on", "t", "true", "y", "yes"),
    False: ("0", "off", "f", "false", "n", "no"),
}


class BadServeConfig(ValueError):
    """Never quotes the config: `env_vars` and `user_config` often hold secrets."""


@dataclass(frozen=True)
class Drift:
    missing: tuple[str, ...] = ()
    unexpected: tuple[str, ...] = ()
    different: tuple[str, ...] = ()
    # Deployed from code with `serve.run`. Submitting a config does not remove these.
    imperative: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.missing or self.unexpected or self.different)

    def __str__(self) -> str:
        kinds = {
            "missing": self.missing,
            "unexpected": self.unexpected,
            "different": self.different,
        }
        return "; ".join(f"{kind}: {listing(apps)}" for kind, apps in kinds.items() if apps)

    @property
    def can_be_repaired(self) -> bool:
        return bool(self.missing or self.different or set(self.unexpected) - set(self.imperative))


def serve_mode(service: Obj, default: ServeMode) -> tuple[ServeMode, str]:
    """The mode, and what is wrong with the annotation if anything is."""
    written = annotations_of(service).get(Annotation.SERVE_CONFIG)
    if not isinstance(written, str):
        return default, ""
    try:
        return parse_choice(ServeMode, written), ""
    except ValueError as error:
        problem = f"Annotation {Annotation.SERVE_CONFIG} is {written[:64]!r}, but {error}."
        return ServeMode.REPORT, f"{problem} Drift will only be reported."


def active_cluster(service: Obj) -> str:
    return text(service, "status", "activeServiceStatus", "rayClusterName")


def has_seen_spec(service: Obj) -> bool:
    return integer(service, "status", "observedGeneration") == generation_of(service)


def unsettled_because(service: Obj) -> str:
    """Why the operator may still be changing what the service runs; nothing if it is done."""
    if is_deleting(service):
        return "it is being deleted"
    if text(service, "spec", "managedBy") not in ("", "ray.io/kuberay-operator"):
        return "another controller manages it"
    if (
        dig(service, "spec", "suspend")
        or dig(service, "spec", "rayClusterConfig", "suspend")
        or true_condition(service, "Suspending", "Suspended")
    ):
        return "it is suspended"
    # Before 1.3 KubeRay wrote no conditions, and recorded a generation only along with other news.
    if not has_seen_spec(service) and entries(service, "status", "conditions"):
        return "the operator has not seen its latest spec"
    if text(service, "status", "pendingServiceStatus", "rayClusterName") or true_condition(
        service, "UpgradeInProgress", "RollbackInProgress"
    ):
        return "an upgrade or a rollback is under way"
    return "" if active_cluster(service) else "it has no active cluster"


def service_digest(service: Obj) -> str:
    """Changes with anything on the service that could change the verdict."""
    return digest(
        dig(service, "spec", "serveConfigV2"),
        annotations_of(service).get(Annotation.SERVE_CONFIG),
        active_cluster(service),
        unsettled_because(service),
        has_seen_spec(service),
    )


def parse_config(written: object) -> Obj:
    if not isinstance(written, str):
        raise BadServeConfig("is not a string")
    try:
        config = _parse_json_or_yaml(written)
    except BadYaml as error:
        raise BadServeConfig(str(error)) from None
    except OutOfBounds as error:
        raise BadServeConfig(f"{error} (keep bulky data in a file that the app loads)") from None
    applications = dig(config, "applications")
    if not isinstance(config, dict) or not isinstance(applications, list):
        raise BadServeConfig("has no list of applications")
    for position, app in enumerate(applications):
        if not text(app, "import_path") or not isinstance(app.get("name", ""), str):
            raise BadServeConfig(
                f"lacks import_path, or a name that is text, in applications[{position}]"
            )
    if len(wanted_apps(config)) != len(applications):
        raise BadServeConfig("gives two applications the same name")
    return config


def _parse_json_or_yaml(written: str) -> object:
    if len(written) > CONFIG.size:
        raise TooLong(CONFIG.size)
    # JSON that is indented with tabs, or escapes a surrogate pair, is not YAML to PyYAML.
    if written.lstrip().startswith("{"):
        with suppress(ValueError):
            # Past a limit it is left to the YAML parser, which knows where its own strings end.
            cost_of(written.encode(errors="replace"), Limit(CONFIG.size, 2 * CONFIG.values))
            written = json.dumps(json.loads(written), ensure_ascii=False)
    return next(load_documents(written, most_values=CONFIG.values), None)


def config_cost(written: object) -> int:
    """The most memory that `parse_config` can take. A value needs two characters."""
    size = len(written) if isinstance(written, str) else 0
    return min(size // 2, 2 * CONFIG.values) * VALUE_COST + 8 * size


def wanted_apps(config: Obj) -> dict[str, Obj]:
    shared = {"logging_config": config["logging_config"]} if config.get("logging_config") else {}
    return {
        app.get("name", "default"): app | shared if app.get("logging_config") is None else app
        for app in entries(config, "applications")
    }


def compare(config: Obj, report: Obj) -> Drift:
    """`report` is the dashboard's answer. An app that failed to start with the right config is the
    operator's to report, and one that is being deleted is as good as gone."""
    wanted = wanted_apps(config)
    running = {
        name: mapping(app, "deployed_app_config")
        for name, app in mapping(report, "applications").items()
        if text(app, "status") != "DELETING"
    }
    unexpected = sorted(running.keys() - wanted.keys())
    return Drift(
        missing=tuple(sorted(wanted.keys() - running.keys())),
        unexpected=tuple(unexpected),
        different=tuple(
            name
            for name in sorted(wanted.keys() & running.keys())
            if not _same(
                wanted[name] | {"name": name}, running[name] | {"name": name}, _APPLICATION
            )
        ),
        imperative=tuple(name for name in unexpected if not running[name]),
    )


def _same(wanted: object, running: object, schema: Obj | None) -> bool:
    if isinstance(wanted, list) and isinstance(running, list):
        if schema is not None:
            wanted, running = (
                sorted(each, key=lambda d: text(d, "name")) for each in (wanted, running)
            )
        return len(wanted) == len(running) and all(
            _same(one, other, schema) for one, other in zip(wanted, running, strict=True)
        )
    if not (isinstance(wanted, dict) and isinstance(running, dict)):
        return wanted == running or (schema is not None and not wanted and not running)
    if schema is None:
        return wanted == running
    for key in running.keys() | (wanted.keys() & schema.keys()):
        one, other = wanted.get(key), running.get(key)
        is_unset = one in (None, {}, []) and other in (None, {}, [])
        if not (is_unset or _same(one, other, schema.get(key, {})) or _coerces(key, one, other)):
            return False
    return True


def _coerces(key: str, wanted: object, running: object) -> bool:
    """Ray's schema fills in the default route, makes a set of a list, and converts scalars."""
    if key == "additional_log_standard_attrs" and isinstance(wanted, list):
        return isinstance(running, list) and set(map(str, wanted)) == set(map(str, running))
    if isinstance(running, bool):
        return str(wanted).lower() in _SPELLINGS[running]
    if key == "route_prefix":
        return (wanted, running) in ((None, "/"), ("/", None))
    if key == "log_level":
        levels = {"10": "DEBUG", "20": "INFO", "30": "WARNING", "40": "ERROR", "50": "CRITICAL"}
        return levels.get(str(wanted), wanted) == running
    try:
        return isinstance(wanted, str) and float(wanted) == running
    except ValueError:
        return False


def dashboard_port(cluster: Obj, head: Obj) -> int:
    template = mapping(cluster, "spec", "headGroupSpec", "template", "spec")
    for container in (ray_container(mapping(head, "spec")), first_container(template)):
        for port in entries(container, "ports"):
            if port.get("name") == "dashboard" and 0 < integer(port, "containerPort") < 65536:
                return integer(port, "containerPort")
    written = text(cluster, "spec", "headGroupSpec", "rayStartParams", "dashboard-port")
    is_port = written.isascii() and written.isdigit() and len(written) < 6 and int(written) < 65536
    return int(written) if is_port else DEFAULT_DASHBOARD_PORT
