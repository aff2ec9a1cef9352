"""The tasks and actors that a draining pod waits for, and how to end those that never would."""

import json
import shlex
import time

from raywarden.platform.kube.objects import Obj, mapping, name_of, namespace_of, ray_container
from raywarden.platform.times import format_duration, format_time
from raywarden.ray.cluster_state import LONGEST_TEXT, Work

NEVER_ENDS = "a detached actor never ends by itself"
# A tenant can write any number there.
_LAST_DATE = 2**35


def as_time(instant: float) -> str | None:
    return format_time(instant) if 0 < instant < _LAST_DATE else None


def work_row(work: Work, head: Obj | None) -> Obj:
    started = as_time(work.started)
    return {
        "kind": work.kind,
        "name": work.name,
        "job": work.job,
        "started": started,
        "age": format_duration(time.time() - work.started) if started else None,
        "detached": work.is_detached,
        "endWith": _command_to_end(work, head) if work.is_detached and head else None,
    }


def _command_to_end(work: Work, head: Obj) -> str | None:
    """None where the names may not be whole: a part of one could be another actor's."""
    texts = (work.name, work.namespace)
    if not all(
        0 < len(each.encode(errors="replace")) < LONGEST_TEXT
        and each.isprintable()
        and "\N{REPLACEMENT CHARACTER}" not in each
        for each in texts
    ):
        return None
    name, namespace = (json.dumps(each, ensure_ascii=False) for each in texts)
    code = f"import ray; ray.kill(ray.get_actor({name}, namespace={namespace}))"
    container = str(ray_container(mapping(head, "spec")).get("name"))
    where = ("-n", namespace_of(head), name_of(head), "-c", container)
    return shlex.join(("kubectl", "exec", *where, "--", "python", "-c", code))


def describe_work(row: Obj) -> str:
    what = f"Detached {row['kind']}" if row["detached"] else row["kind"].capitalize()
    job = f" of job {row['job']}" if row["job"] else ""
    said = f"{what} {row['name']}{job} " + (f"has run for {row['age']}." if row["age"] else "runs.")
    if row["endWith"]:
        return f"{said} It never ends by itself. To end it: {row['endWith']}"
    if row["detached"]:
        return (
            f"{said} It never ends by itself: call ray.kill on it, or give the drain a --timeout."
        )
    return said
