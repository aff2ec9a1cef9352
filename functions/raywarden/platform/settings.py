"""The RAYWARDEN_* settings. Each field is read from the variable of the same name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from raywarden.platform import names
from raywarden.platform import setting_rules as rules
from raywarden.platform.misspellings import is_service_variable, meant_setting
from raywarden.platform.redis.addresses import HostPattern

PREFIX = "RAYWARDEN_"


class Mode(StrEnum):
    """In order of how much they keep."""

    BEST_EFFORT = "best-effort"
    STRICT = "strict"
    RETAIN_ON_FAILURE = "retain-on-failure"
    RETAIN = "retain"


class RouteChoice(StrEnum):
    AUTO = "auto"
    JOB = "job"


class NextStart(StrEnum):
    RESUME = "resume"
    FRESH = "fresh"


class Preflight(StrEnum):
    ALL = "all"
    DIRECT = "direct"
    OFF = "off"


class ServeMode(StrEnum):
    REPORT = "report"
    REPAIR = "repair"
    OFF = "off"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


class BadSettings(ValueError):
    """Lists every variable that is wrong, so that one run finds them all."""


def _setting(default: Any, rule: rules.Rule, *needs: str) -> Any:
    """`needs` are the settings that must be given with it."""
    return field(default=default, metadata={"rule": rule, "needs": needs})


@dataclass(frozen=True, repr=False)
class Settings:
    namespace: str = _setting(names.SYSTEM_NAMESPACE, rules.NAMESPACE)
    namespaces: frozenset[str] = _setting(frozenset(), rules.NAMESPACES)
    dry_run: bool = _setting(False, rules.FLAG)
    log_level: str = _setting("info", rules.choice(LogLevel))

    direct_hosts: tuple[HostPattern, ...] = _setting((), rules.HOSTS)
    cluster_domain: str = _setting("cluster.local", rules.DOMAIN)
    take_over: bool = _setting(False, rules.FLAG)
    copy_credentials: bool = _setting(True, rules.FLAG)
    redis_timeout: float = _setting(3.0, rules.seconds(0.1))
    writer_watch: float = _setting(6.0, rules.seconds(1))
    preflight: Preflight = _setting(Preflight.ALL, rules.choice(Preflight))
    restore_grace: float = _setting(1800.0, rules.seconds(0))
    default_cleanup: Mode = _setting(Mode.BEST_EFFORT, rules.choice(Mode))
    default_next_start: NextStart = _setting(NextStart.FRESH, rules.choice(NextStart))
    default_retain_for: int = _setting(0, rules.RETENTION)
    default_timeout: int = _setting(300, rules.TIMEOUT)
    default_route: RouteChoice = _setting(RouteChoice.AUTO, rules.choice(RouteChoice))

    image: str = _setting("raywarden", rules.matching(r"\S+", "an image reference"))
    job_cpu: str = _setting("100m", rules.QUANTITY)
    job_memory: str = _setting("128Mi", rules.QUANTITY)

    default_serve_config: ServeMode = _setting(ServeMode.REPORT, rules.choice(ServeMode))
    serve_grace: float = _setting(60.0, rules.seconds(0))
    serve_cache_size: int = _setting(1000, rules.COUNT)
    serve_cache_expiry: float = _setting(600.0, rules.seconds(0.1))

    outcome_sink: str = _setting(
        "", rules.matching(r"https?://[^\s/@]+(/\S*)?", "a URL without a user")
    )

    audit_token: str = _setting("", rules.TEXT)
    push_audience: str = _setting("", rules.TEXT, "push_service_account", "gke_cluster")
    push_service_account: str = _setting(
        "", rules.matching(r"\S+@\S+", "an email address"), "push_audience"
    )
    push_certs_url: str = _setting(
        "https://www.googleapis.com/oauth2/v1/certs", rules.matching(r"https?://\S+", "a URL")
    )
    gke_cluster: str = _setting("", rules.matching(r"[^/]+/[^/]+/[^/]+", "PROJECT/LOCATION/NAME"))
    pubsub_subscription: str = _setting(
        "",
        rules.matching(r"projects/[^/]+/subscriptions/[^/]+", "projects/P/subscriptions/S"),
        "gke_cluster",
    )
    pubsub_topic: str = _setting(
        "", rules.matching(r"projects/[^/]+/topics/[^/]+", "projects/P/topics/T")
    )

    def watches(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces


def variable_names() -> list[str]:
    return [PREFIX + each.name.upper() for each in fields(Settings)]


def parse_settings(variables: Mapping[str, str]) -> Settings:
    values: dict[str, Any] = {}
    known = variable_names()
    problems = [
        f"{variable} is not a setting: write {meant}"
        for variable, value in variables.items()
        if value and (meant := meant_setting(variable, known))
    ]
    for variable, each in zip(known, fields(Settings), strict=True):
        if written := variables.get(variable, "").strip():
            try:
                values[each.name] = each.metadata["rule"].parse(written)
            except ValueError as error:
                problems.append(f"{variable} {error}")
    problems = problems or [
        f"{PREFIX}{each.name.upper()} needs {PREFIX}{needed.upper()} too"
        for each in fields(Settings)
        for needed in each.metadata["needs"]
        if each.name in values and needed not in values
    ]
    if problems:
        raise BadSettings("; ".join(problems))
    return Settings(**values)


def unknown_variables(variables: Mapping[str, str]) -> list[str]:
    """Unless they are near misses they only warn, so that a rollback survives a newer ConfigMap."""
    ours = {name for name in variables if name.startswith(PREFIX) and not is_service_variable(name)}
    return sorted(ours - set(variable_names()))
