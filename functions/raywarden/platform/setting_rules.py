"""What a setting's value may be. `make rules` writes these into the chart and for deploy.sh.

A pattern is for those two, which refuse a bad value before anything is applied. Python, bash and Go
must read it alike. It may let through what only `parse` can see, such as a malformed IPv6 address.
"""

import math
import re
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from raywarden.platform.redis.addresses import normal_host, parse_host_patterns
from raywarden.platform.times import DAY, parse_duration

Choice = TypeVar("Choice", bound=StrEnum)


class Rule(NamedTuple):
    """A `list` is compared entry by entry, in any case. `schema` is for the chart's typed value."""

    parse: Callable[[str], object]
    pattern: str
    wanted: str
    schema: dict[str, Any]
    comparison: Literal["exact", "any-case", "list"] = "exact"


def parse_choice(kind: type[Choice], value: str) -> Choice:
    try:
        return kind(value.strip().lower())
    except ValueError:
        raise ValueError(f"must be one of {', '.join(kind)}") from None


def parse_timeout(value: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", value.strip()) or int(value.strip()) == 0:
        raise ValueError(f"must be {TIMEOUT.wanted}")
    return int(value.strip())


def parse_retention(value: str) -> int:
    """Zero is for ever."""
    if value.strip().lower() == "off":
        return 0
    if seconds := parse_duration(value):
        return seconds
    raise ValueError("must be off, or a second at least")


def matching(pattern: str, wanted: str, convert: Callable[[str], object] = str) -> Rule:
    def parse(value: str) -> object:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {wanted}")
        return convert(value)

    return Rule(parse, pattern, wanted, {"type": "string", "pattern": f"^({pattern})?$"})


def choice(kind: type[StrEnum]) -> Rule:
    *most, last = values = [each.value for each in kind]
    # YAML reads a bare `off` as false.
    schema = {"enum": [*values, *([False] if "off" in values else [])]}
    wanted = f"{', '.join(most)} or {last}"
    return Rule(partial(parse_choice, kind), "|".join(values), wanted, schema, "any-case")


def seconds(least: float) -> Rule:
    """`least` is 0, 0.1 or 1."""
    wanted = f"a number of seconds from {least:g} to {DAY}"

    def parse(value: str) -> float:
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not least <= number <= DAY:
            raise ValueError(f"must be {wanted}")
        return number

    small = {0: r"0(\.[0-9]*)?|\.[0-9]+|", 0.1: r"\.[1-9][0-9]*|", 1: ""}[least]
    whole = "[1-9][0-9]{0,3}|[1-7][0-9]{4}|8[0-5][0-9]{3}|86[0-3][0-9]{2}"
    pattern = rf"\+?0*({small}({whole})(\.[0-9]*)?|86400(\.0*)?)"
    return Rule(parse, pattern, wanted, {"type": "number", "minimum": least, "maximum": DAY})


_YES, _NO = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_flag = matching("|".join(_YES + _NO), "true or false", _YES.__contains__)
FLAG = _flag._replace(
    parse=lambda value: _flag.parse(value.lower()),
    schema={"type": "boolean"},
    comparison="any-case",
)
TEXT = matching(r"[\s\S]+", "some text")._replace(pattern=".+", schema={"type": "string"})
_POSITIVE = {"type": "integer", "minimum": 1}
COUNT = matching("[1-9][0-9]{0,6}", "a positive whole number", int)._replace(schema=_POSITIVE)
TIMEOUT = Rule(
    parse_timeout, r"\+?0*[1-9][0-9]{0,8}", "a positive whole number of seconds", _POSITIVE
)
_quantity = matching(r"[0-9]+(\.[0-9]+)?(m|[kMG]|[KMG]i)?", "a quantity such as 100m or 128Mi")
QUANTITY = _quantity._replace(schema=_quantity.schema | {"type": ["string", "number"]})

NAMESPACE = matching("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace name")
NAMESPACES = NAMESPACE._replace(
    parse=lambda value: frozenset(
        NAMESPACE.parse(part.strip()) for part in value.split(",") if part.strip()
    ),
    wanted="namespace names",
    comparison="list",
)


def _dns_name(letters: str) -> str:
    label = f"[{letters}]([{letters}-]{{0,61}}[{letters}])?"
    return rf"{label}(\.{label})*\.?"


DOMAIN = Rule(
    lambda value: normal_host(value).rstrip("."),
    _dns_name("a-z0-9_"),
    "a DNS name",
    {"type": "string"},
    "any-case",
)

_BYTE = "(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])"
_IPV4_RANGE = rf"{_BYTE}(\.{_BYTE}){{3}}/([0-9]|[12][0-9]|3[0-2])"
_IPV6 = "[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*(/[0-9]{1,3})?"
_PORT = "[1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]"
HOSTS = Rule(
    parse_host_patterns,
    rf"({_dns_name('a-z0-9_*')}|{_IPV4_RANGE}|\[{_IPV6}])(:(\*|0*({_PORT})))?|{_IPV6}",
    "host[:port] patterns, with no scheme",
    {"type": ["array", "string"], "items": {"type": "string"}},
    "list",
)

_N = r"[0-9]+(\.[0-9]+)?"
_RETENTION = f"[oO][fF][fF]|({_N}[wdhWDH])+({_N}[mM])?({_N}[sS])?|{_N}m({_N}[sS])?|{_N}[sS]"
RETENTION = Rule(
    parse_retention,
    _RETENTION,
    "off, or a plain duration. Write the largest unit first, minutes as 90m, and a month as 30d",
    {"anyOf": [{"type": "string", "pattern": f"^({_RETENTION})$"}, {"const": False}]},
)
