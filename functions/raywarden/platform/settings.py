"""The RAYWARDEN_* settings. Each field is read from the variable of the same name."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar

from raywarden.platform import names
from raywarden.platform.misspellings import is_service_variable, meant_setting
from raywarden.platform.redis.addresses import HostPattern, normal_host, parse_host_patterns
from raywarden.platform.times import parse_duration

PREFIX = "RAYWARDEN_"


Choice = TypeVar("Choice", bound=StrEnum)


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


def parse_choice(kind: type[Choice], value: str) -> Choice:
    try:
        return kind(value.strip().lower())
    except ValueError:
        raise ValueError(f"must be one of {', '.join(kind)}") from None


def parse_timeout(value: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", value.strip()) or int(value.strip()) == 0:
        raise ValueError("must be a positive whole number of seconds")
    return int(value.strip())


def parse_retention(value: str) -> int:
    """Zero is for ever."""
    if value.strip().lower() == "off":
        return 0
    if seconds := parse_duration(value):
        return seconds
    raise ValueError("must be off, or a second at least")


class BadSettings(ValueError):
    """Lists every variable that is wrong, so that one run finds them all."""


def _flag(value: str) -> bool:
    if value.lower() not in ("true", "false", "1", "0", "yes", "no", "on", "off"):
        raise ValueError("must be true or false")
    return value.lower() in ("true", "1", "yes", "on")


def _seconds(value: str, *, least: float = 0) -> float:
    try:
        seconds = float(value)
    except ValueError:
        seconds = math.nan
    if not least <= seconds <= 86_400:
        raise ValueError(f"must be a number of seconds from {least:g} to 86400")
    return seconds


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def parse(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {expected}")
        return value

    return parse


_NAMESPACE = _matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace name")
_QUANTITY = _matching(r"[0-9]+(\.[0-9]+)?(m|[kMG]|[KMG]i)?", "a quantity such as 100m or 128Mi")
_COUNT = _matching(r"[1-9][0-9]{0,6}", "a positive whole number")


def _namespaces(value: str) -> frozenset[str]:
    return frozenset(_NAMESPACE(part.strip()) for part in value.split(",") if part.strip())


def _setting(default: Any, parse: Callable[[str], object] = str) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True, repr=False)
class Settings:
    namespace: str = _setting(names.SYSTEM_NAMESPACE, _NAMESPACE)
    namespaces: frozenset[str] = _setting(frozenset(), _namespaces)
    dry_run: bool = _setting(False, _flag)
    log_level: str = _setting("info", _matching("(?i)debug|info|warning", "debug, info or warning"))

    direct_hosts: tuple[HostPattern, ...] = _setting((), parse_host_patterns)
    cluster_domain: str = _setting("cluster.local", lambda value: normal_host(value).rstrip("."))
    take_over: bool = _setting(False, _flag)
    copy_credentials: bool = _setting(True, _flag)
    redis_timeout: float = _setting(3.0, partial(_seconds, least=0.1))
    writer_watch: float = _setting(6.0, partial(_seconds, least=1))
    preflight: Preflight = _setting(Preflight.ALL, partial(parse_choice, Preflight))
    restore_grace: float = _setting(1800.0, _seconds)
    default_cleanup: Mode = _setting(Mode.BEST_EFFORT, partial(parse_choice, Mode))
    default_next_start: NextStart = _setting(NextStart.FRESH, partial(parse_choice, NextStart))
    default_retain_for: int = _setting(0, parse_retention)
    default_timeout: int = _setting(300, parse_timeout)
    default_route: RouteChoice = _setting(RouteChoice.AUTO, partial(parse_choice, RouteChoice))

    image: str = _setting("raywarden", _matching(r"\S+", "an image reference"))
    job_cpu: str = _setting("100m", _QUANTITY)
    job_memory: str = _setting("128Mi", _QUANTITY)

    default_serve_config: ServeMode = _setting(ServeMode.REPORT, partial(parse_choice, ServeMode))
    serve_grace: float = _setting(60.0, _seconds)
    serve_cache_size: int = _setting(1000, lambda value: int(_COUNT(value)))
    serve_cache_expiry: float = _setting(60.0, partial(_seconds, least=0.1))

    outcome_sink: str = _setting("", _matching(r"https?://[^\s/@]+(/\S*)?", "a URL without a user"))

    audit_token: str = _setting("")
    push_audience: str = _setting("")
    push_service_account: str = _setting("", _matching(r"\S+@\S+", "an email address"))
    push_certs_url: str = _setting(
        "https://www.googleapis.com/oauth2/v1/certs", _matching(r"https?://\S+", "a URL")
    )
    gke_cluster: str = _setting("", _matching(r"[^/]+/[^/]+/[^/]+", "PROJECT/LOCATION/NAME"))
    pubsub_subscription: str = _setting(
        "", _matching(r"projects/[^/]+/subscriptions/[^/]+", "projects/P/subscriptions/S")
    )
    pubsub_topic: str = _setting(
        "", _matching(r"projects/[^/]+/topics/[^/]+", "projects/P/topics/T")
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
                values[each.name] = each.metadata["parse"](written)
            except ValueError as error:
                problems.append(f"{variable} {error}")
    if not problems:
        for name, needed in (
            ("push_audience", "push_service_account"),
            ("push_service_account", "push_audience"),
            ("push_audience", "gke_cluster"),
            ("pubsub_subscription", "gke_cluster"),
        ):
            if name in values and needed not in values:
                problems.append(f"{PREFIX}{name.upper()} needs {PREFIX}{needed.upper()} too")
    if problems:
        raise BadSettings("; ".join(problems))
    return Settings(**values)


def unknown_variables(variables: Mapping[str, str]) -> list[str]:
    """Unless they are near misses they only warn, so that a rollback survives a newer ConfigMap."""
    ours = {name for name in variables if name.startswith(PREFIX) and not is_service_variable(name)}
    return sorted(ours - set(variable_names()))
