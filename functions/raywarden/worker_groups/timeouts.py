"""The annotation that lets a drain delete busy pods: `old=2h` for one drain, `2h` for every one."""

from collections.abc import Iterable

from raywarden.platform.kube.objects import Obj, annotations_of, text
from raywarden.platform.names import Annotation
from raywarden.platform.times import parse_duration
from raywarden.worker_groups.consent import fold

EVERY_GROUP = ""
UNREADABLE = (
    f"{Annotation.DRAIN_TIMEOUT} must be off, or a duration such as 90s or 2h, or a list such as "
    "old-gpus=2h,old-cpus=off. What is none of these counts as off."
)


def parse_timeout(written: str) -> int | None:
    return None if written.strip().lower() == "off" else parse_duration(written)


def written_timeouts(cluster: Obj) -> dict[str, str]:
    entries = text(annotations_of(cluster), Annotation.DRAIN_TIMEOUT).split(",")
    parts = (entry.rpartition("=") for entry in entries if entry.strip())
    return {fold(group.strip()): value.strip() for group, _, value in parts}


def drain_timeout(cluster: Obj, group: str) -> int | None:
    written = written_timeouts(cluster)
    try:
        return parse_timeout(written.get(fold(group), written.get(EVERY_GROUP, "off")))
    except ValueError:
        return None


def is_readable(cluster: Obj) -> bool:
    try:
        for value in written_timeouts(cluster).values():
            parse_timeout(value)
    except ValueError:
        return False
    return True


def with_timeout(cluster: Obj, groups: Iterable[str], timeout: str | None) -> str | None:
    """The annotation's value, with `timeout` for these groups or with none of their own."""
    own = set(map(fold, groups))
    written = {key: value for key, value in written_timeouts(cluster).items() if key not in own}
    written |= {} if timeout is None else dict.fromkeys(sorted(own), timeout.strip())
    return ",".join(f"{key}={value}" if key else value for key, value in written.items()) or None
