"""What the cleanup annotations ask for. In doubt, the answer is the one that destroys least."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from raywarden.platform import names
from raywarden.platform.names import Annotation
from raywarden.platform.objects import Obj, annotations_of
from raywarden.platform.settings import (
    Mode,
    NextStart,
    RouteChoice,
    Settings,
    parse_choice,
    parse_retention,
    parse_timeout,
)
from raywarden.platform.times import HOUR, parse_duration

T = TypeVar("T")
_Pairs = tuple[tuple[str, str], ...]

_RECORDED = (
    Annotation.CLEANUP,
    Annotation.TIMEOUT,
    Annotation.ROUTE,
    Annotation.KEY_TTL,
    Annotation.NEXT_START,
    Annotation.RETAIN_FOR,
    names.FT_ENABLED_ANNOTATION,
    names.STORAGE_NAMESPACE_ANNOTATION,
)


@dataclass(frozen=True)
class Policy:
    mode: Mode = Mode.BEST_EFFORT
    timeout: int = 300
    route: RouteChoice = RouteChoice.AUTO
    key_ttl: int = 0
    problems: tuple[str, ...] = ()
    next_start: NextStart = NextStart.RESUME
    retain_for: int = 0
    # Somebody wrote `retain`. A misspelling and the fleet's default retain too, but do not say so.
    is_retain_explicit: bool = False


def _parse_key_ttl(value: str) -> int:
    if value.strip().lower() == "off":
        return 0
    seconds = parse_duration(value)
    if seconds < HOUR:
        raise ValueError("must be an hour at least")
    return seconds


def recorded_annotations(obj: Obj | None) -> dict[str, str]:
    """The annotations that a claim keeps, because they must outlive the object."""
    present = annotations_of(obj)
    return {
        str(key): present[key].strip()[:256]
        for key in _RECORDED
        if isinstance(present.get(key), str)
    }


def lost_annotations(
    recorded: dict[str, str], present: dict[str, str], owner: dict[str, str]
) -> dict[str, str]:
    """What a RayService's cluster asked for until KubeRay copied the owner's annotations over it.

    A value that is not the owner's was set since. A TTL is not worth bringing back: it destroys.
    """
    choices = [
        Annotation.CLEANUP,
        Annotation.TIMEOUT,
        Annotation.ROUTE,
        Annotation.NEXT_START,
        Annotation.RETAIN_FOR,
    ]
    choices += [Annotation.KEY_TTL] if recorded.get(Annotation.KEY_TTL, "").lower() == "off" else []
    return {
        str(key): recorded[key]
        for key in choices
        if key in recorded and recorded[key] != present.get(key) == owner.get(key)
    }


def decide_policy(
    cluster: dict[str, str], owner: dict[str, str], settings: Settings, *, owner_gone: bool = False
) -> Policy:
    return _policy(tuple(cluster.items()), tuple(owner.items()), settings, owner_gone)


# One cleanup asks fifty times.
@lru_cache(256)
def _policy(of_cluster: _Pairs, of_owner: _Pairs, settings: Settings, owner_gone: bool) -> Policy:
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
        mode=max(modes, key=list(Mode).index, default=settings.default_cleanup),
        timeout=max(timeouts, default=settings.default_timeout),
        route=max(routes, key=list(RouteChoice).index, default=settings.default_route),
        key_ttl=max(ttls) if ttls and all(ttls) else 0,
        problems=tuple(dict.fromkeys(problems)),
        is_retain_explicit=any(
            each.get(Annotation.CLEANUP, "").strip().lower() == Mode.RETAIN
            for each in (cluster, owner)
        ),
    )
