"""What Knative's objects mean: a Trigger's filters, a Broker's retries, and a source's events."""

import re
import time
import uuid
from collections.abc import Callable, Mapping

from raywarden.platform.kube.api import Resource
from raywarden.platform.kube.objects import Obj, entries, mapping, name_of, namespace_of, text
from raywarden.platform.times import format_time

_VERBS = {"ADDED": "add", "MODIFIED": "update", "DELETED": "delete"}
_TESTS: dict[str, Callable[[str, str], bool]] = {
    "exact": str.__eq__,
    "prefix": str.startswith,
    "suffix": str.endswith,
}


def matches(expression: Obj, attributes: Mapping[str, str]) -> bool:
    ((dialect, operand),) = expression.items()
    if dialect in ("all", "any"):
        return (all if dialect == "all" else any)(matches(each, attributes) for each in operand)
    if dialect == "not":
        return not matches(operand, attributes)
    if dialect not in _TESTS:
        raise ValueError(f"the filter dialect {dialect} is not known")
    compare = _TESTS[dialect]
    return all(name in attributes and compare(attributes[name], operand[name]) for name in operand)


def attributes_in(headers: Mapping[str, str]) -> dict[str, str]:
    return {name[3:]: value for name, value in headers.items() if name.startswith("ce-")}


def is_retried(status: int) -> bool:
    """Status 0 stands for a timeout."""
    return status in (0, 404, 408, 409, 429) or status >= 500


def seconds(iso_duration: str) -> float:
    match = re.fullmatch(r"PT([0-9.]+)S", iso_duration)
    return float(match[1]) if match else 0.0


def backoff(delivery: Obj, attempt: int) -> float:
    delay = seconds(text(delivery, "backoffDelay"))
    factors = {"exponential": 2**attempt, "linear": attempt}
    return float(delay * factors.get(text(delivery, "backoffPolicy"), 0))


def label_selector(selector: Obj) -> str:
    terms = [f"{key}={value}" for key, value in mapping(selector, "matchLabels").items()]
    for each in entries(selector, "matchExpressions"):
        key, operator = each["key"], each["operator"].lower()
        unary = {"exists": key, "doesnotexist": f"!{key}"}
        terms.append(unary.get(operator) or f"{key} {operator} ({','.join(each['values'])})")
    return ",".join(terms)


def watched_by(source: Obj) -> list[tuple[Resource, str]]:
    """An ApiServerSource's resources, each with its label selector."""
    return [
        (
            Resource(each["apiVersion"], each["kind"], f"{each['kind'].lower()}s"),
            label_selector(mapping(each, "selector")),
        )
        for each in entries(source, "spec", "resources")
    ]


def envelope() -> dict[str, str]:
    now = format_time(time.time(), precise=True)
    return {"specversion": "1.0", "id": str(uuid.uuid4()), "time": now}


def change_attributes(change: str, obj: Obj, origin: str, mode: str = "resource") -> dict[str, str]:
    version, kind = obj["apiVersion"], obj["kind"]
    path = f"{namespace_of(obj)}/{kind.lower()}s/{name_of(obj)}"
    return envelope() | {
        "type": f"dev.knative.apiserver.{mode}.{_VERBS[change]}",
        "source": origin,
        "subject": f"/apis/{version}/namespaces/{path}",
        "apiversion": version,
        "name": name_of(obj),
        "namespace": namespace_of(obj),
        "kind": kind,
    }
