"""What the cleanup annotations ask for. In doubt, the answer is the one that destroys least."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from raywarden.cleanup.model.wishes import asks_to_retain, lookalikes
from raywarden.platform.names import Annotation
from raywarden.platform.setting_rules import parse_choice, parse_retention, parse_timeout
from raywarden.platform.settings import Mode, NextStart, RouteChoice, Settings
from raywarden.platform.times import HOUR, parse_duration
from raywarden.ray.job_attempts import Attempt

T = TypeVar("T")
_Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Policy:
    mode: Mode = Mode.BEST_EFFORT
    timeout: int = 300
    route: RouteChoice = RouteChoice.AUTO
    key_ttl: int = 0
    problems: tuple[str, ...] = ()
    next_start: NextStart = NextStart.FRESH
    retain_for: int = 0
    # Somebody asked for it. A misspelling and the fleet's default retain too, but do not say so.
    is_retain_explicit: bool = False
    # `mode` is what `retain-on-failure` comes to for this cluster.
    is_on_failure: bool = False

    @property
    def named_mode(self) -> Mode:
        return Mode.RETAIN_ON_FAILURE if self.is_on_failure else self.mode

    @property
    def keeps_for(self) -> float:
        """Seconds for which a deleted cluster's state stays."""
        return (self.retain_for or math.inf) if self.mode is Mode.RETAIN else 0


def _parse_key_ttl(value: str) -> int:
    if value.strip().lower() == "off":
        return 0
    seconds = parse_duration(value)
    if seconds < HOUR:
        raise ValueError("must be an hour at least")
    return seconds


def decide_policy(
    cluster: dict[str, str],
    owner: dict[str, str],
    settings: Settings,
    *,
    owner_gone: bool = False,
    attempt: str = Attempt.UNKNOWN,
) -> Policy:
    return _policy(tuple(cluster.items()), tuple(owner.items()), settings, owner_gone, attempt)


# One cleanup asks fifty times.
@lru_cache(256)
def _policy(
    of_cluster: _Pairs, of_owner: _Pairs, settings: Settings, owner_gone: bool, attempt: str
) -> Policy:
    cluster, owner, problems = dict(of_cluster), dict(of_owner), list[str]()

    def read(key: Annotation, parse: Callable[[str], T], fallback: T, consequence: str) -> list[T]:
        values = []
        for written in (source[key] for source in (cluster, owner) if key in source):
            try:
                values.append(parse(written))
            except ValueError as error:
                problems.append(f"Annotation {key} is {written[:64]!r}, but {error}. {consequence}")
                values.append(fallback)
        return values

    modes = read(
        Annotation.CLEANUP,
        lambda value: parse_choice(Mode, value),
        Mode.RETAIN,
        "The Redis state will be retained.",
    )
    if owner_gone and modes == [Mode.BEST_EFFORT, Mode.STRICT]:
        # Nobody can edit an owner that is gone, so its `strict` must not hold the cluster for ever.
        modes = [Mode.BEST_EFFORT]
    modes += [
        Mode.RETAIN
        for each in (cluster, owner)
        if asks_to_retain(each) and Annotation.CLEANUP not in each
    ]
    for key in lookalikes(cluster | owner):
        problems.append(
            f"{key[:100]!r} is not one of raywarden's annotations. The Redis state is retained "
            f"until it is removed. To ask for that, annotate with {Annotation.CLEANUP}=retain."
        )
        modes.append(Mode.RETAIN)
    mode = max(modes, key=list(Mode).index, default=settings.default_cleanup)
    if is_on_failure := mode is Mode.RETAIN_ON_FAILURE:
        if modes and attempt == Attempt.NONE:
            problems.append(
                f"Annotation {Annotation.CLEANUP} is {mode}, but no RayJob owns this cluster, so "
                "nothing tells whether it failed. The Redis state will be retained."
            )
        is_fine = attempt in (Attempt.SUCCEEDED, Attempt.SUSPENDED) or not (modes or attempt)
        otherwise = Mode.STRICT if Mode.STRICT in modes and not owner_gone else Mode.BEST_EFFORT
        mode = otherwise if is_fine else Mode.RETAIN
    timeouts = read(
        Annotation.TIMEOUT,
        parse_timeout,
        settings.default_timeout,
        f"{settings.default_timeout} applies.",
    )
    routes = read(
        Annotation.ROUTE,
        lambda value: parse_choice(RouteChoice, value),
        RouteChoice.JOB,
        "A Job will be used.",
    )
    ttls = read(Annotation.KEY_TTL, _parse_key_ttl, 0, "The keys will not expire.")
    starts = read(
        Annotation.NEXT_START,
        lambda value: parse_choice(NextStart, value),
        NextStart.RESUME,
        "No head will be held.",
    )
    spans = read(Annotation.RETAIN_FOR, parse_retention, 0, "Retained state will not expire.")
    return Policy(
        next_start=max(starts, key=list(NextStart).index, default=settings.default_next_start),
        retain_for=max(spans, default=settings.default_retain_for) if all(spans) else 0,
        mode=mode,
        is_on_failure=is_on_failure,
        timeout=max(timeouts, default=settings.default_timeout),
        route=max(routes, key=list(RouteChoice).index, default=settings.default_route),
        key_ttl=max(ttls) if ttls and all(ttls) else 0,
        problems=tuple(dict.fromkeys(problems)),
        is_retain_explicit=any(
            asks_to_retain(each)
            and each.get(Annotation.CLEANUP, Mode.RETAIN).strip().lower() == Mode.RETAIN
            for each in (cluster, owner)
        ),
    )
