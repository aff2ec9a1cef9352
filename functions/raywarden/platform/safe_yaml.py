"""YAML from users, read as Kubernetes' Go library reads it, and within bounds.

Values are built straight from the parser's events. PyYAML's own tree of nodes takes several times
their memory, and is whole before its size can be asked.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from raywarden.platform.bounds import DEEPEST, OutOfBounds, TooDeep, TooMany

_TAG = "tag:yaml.org,2002:"
_SCALARS = {_TAG + kind for kind in ("null", "bool", "int", "float")}
_NOT_JSON = {_TAG + kind for kind in ("binary", "timestamp", "set", "omap", "pairs")}
_MERGE = object()
# libyaml compares each with all before it.
_MOST_DIRECTIVES = 1000
# So much text counts as one more value each time that an alias repeats it.
_TEXT_OF_A_VALUE = 100
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class BadYaml(ValueError):
    """Says where the text is wrong, but never quotes it."""


class _Scalars(yaml.constructor.SafeConstructor, yaml.resolver.BaseResolver):
    """Dates and `1:30` stay text, `1e3` is a number, and `y` and `n` are booleans, as in Go."""

    bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}


_Scalars.yaml_implicit_resolvers = {
    first: [each for each in resolvers if each[0].removeprefix(_TAG) in ("null", "merge", "bool")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _kind, _pattern, _firsts in (
    ("bool", r"[yYnN]", "yYnN"),
    ("int", r"[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F_]+)", "-+0123456789"),
    ("float", r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?", "-+0123456789."),
):
    _Scalars.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), list(_firsts))


def load_documents(source: str, *, most_values: int) -> Iterator[Any]:
    """As JSON values, of which aliases share one copy. Raises `BadYaml` or `OutOfBounds`.

    `most_values` is for all documents together, and counts an alias each time that it is used.
    """
    if source.count("%TAG") > _MOST_DIRECTIVES:
        raise TooMany(_MOST_DIRECTIVES, "%TAG directives")
    try:
        yield from _Builder(source, most_values).documents()
    except (BadYaml, OutOfBounds):
        raise
    except yaml.MarkedYAMLError as error:
        # libyaml puts the end of the text on a line of its own.
        raise _invalid(error.problem_mark, source.count("\n") + 1) from None
    except (yaml.YAMLError, ValueError, LookupError, ArithmeticError):
        raise _invalid(None) from None


def _invalid(mark: Any, last_line: float = math.inf) -> BadYaml:
    where = f" at line {min(mark.line + 1, last_line)}" if mark else ""
    return BadYaml(f"is not valid YAML{where}")


class _Anchored(NamedTuple):
    value: object
    weight: int
    height: int


class _Builder:
    def __init__(self, source: str, most: int) -> None:
        self._next, self._scalars = _Parser(source).get_event, _Scalars()
        self._most = most
        self._anchors: dict[str, _Anchored] = {}
        # As written; with aliases expanded; characters of text; and the greatest depth so far.
        self._written = self._expanded = self._text = self._reached = 0

    def documents(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._value(self._next(), 0)

    def _value(self, event: Any, depth: int) -> Any:
        self._written += 1
        self._expanded += 1
        if self._written > self._most:
            raise TooMany(self._most)
        value = self._node(event, depth)
        if self._expanded > self._most and self._expanded > self._written:
            raise TooMany(self._most, "values once its aliases are expanded")
        if value is _MERGE:
            raise _invalid(event.start_mark)
        return value

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.anchor is None:
            return self._build(event, depth)
        expanded, text, reached = self._expanded, self._text, self._reached
        self._reached = depth
        value = self._build(event, depth)
        weight = self._expanded - expanded + (self._text - text) // _TEXT_OF_A_VALUE
        self._anchors[event.anchor] = _Anchored(value, weight, self._reached - depth)
        self._reached = max(reached, self._reached)
        return value

    def _alias(self, event: Any, depth: int) -> object:
        if event.anchor not in self._anchors:
            raise _invalid(event.start_mark)
        value, weight, height = self._anchors[event.anchor]
        self._expanded += weight
        self._reach(depth + height)
        return value

    def _reach(self, depth: int) -> None:
        self._reached = max(self._reached, depth)
        if depth > DEEPEST:
            raise TooDeep

    def _build(self, event: Any, depth: int) -> object:
        if event.tag in _NOT_JSON:
            raise BadYaml("holds a value that JSON cannot express")
        if isinstance(event, yaml.ScalarEvent):
            return self._scalar(event)
        is_list = isinstance(event, yaml.SequenceStartEvent)
        if event.tag not in (None, "!", _TAG + ("seq" if is_list else "map")):
            raise _invalid(event.start_mark)
        self._reach(depth + 1)
        return self._list(depth + 1) if is_list else self._mapping(depth + 1)

    def _scalar(self, event: Any) -> object:
        tag, scalars = event.tag, self._scalars
        self._text += len(event.value)
        if tag in (None, "!"):
            tag = scalars.resolve(yaml.ScalarNode, event.value, event.implicit)  # type: ignore[no-untyped-call]
        if tag == _TAG + "str":
            return event.value
        if tag == _TAG + "merge":
            return _MERGE
        # Go has no base 60, and PyYAML's takes quadratic time.
        if tag not in _SCALARS or ":" in event.value:
            raise _invalid(event.start_mark)
        return scalars.yaml_constructors[tag](scalars, yaml.ScalarNode(tag, event.value))

    def _list(self, depth: int) -> list[object]:
        items = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if isinstance(event, yaml.CollectionStartEvent):
                raise _invalid(event.start_mark)
            key, value = self._node(event, depth), self._value(self._next(), depth)
            if isinstance(key, list | dict):
                raise _invalid(event.start_mark)
            if key is not _MERGE:
                own[str(key).lower() if isinstance(key, bool) else str(key)] = value
                continue
            for each in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(each, dict):
                    raise _invalid(event.start_mark)
                merged |= each
        return merged | own if merged else own
