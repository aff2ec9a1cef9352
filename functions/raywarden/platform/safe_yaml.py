"""YAML from users, read as Kubernetes' Go library reads it, and within bounds."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

_DEEPEST = 100
_TAG = "tag:yaml.org,2002:"


class BadYaml(ValueError):
    """Says where the text is wrong, but never quotes it."""


class _Loader(yaml.SafeLoader):
    """Dates and `1:30` stay text, `1e3` is a number, and `y` and `n` are booleans, as in Go."""

    bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}


_Loader.yaml_implicit_resolvers = {
    first: [each for each in resolvers if each[0].removeprefix(_TAG) in ("null", "merge", "bool")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _kind, _pattern, _firsts in (
    ("bool", r"[yYnN]", "yYnN"),
    ("int", r"[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F_]+)", "-+0123456789"),
    ("float", r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?", "-+0123456789."),
):
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), list(_firsts))


def load_documents(source: str, *, most_nodes: int) -> Iterator[Any]:
    """As JSON values. `most_nodes` counts an alias each time that it is used."""
    try:
        loader = _Loader(source)
        while loader.check_node():
            node = loader.get_node()
            if node is not None:
                _check_size(node, most_nodes)
                yield _as_json(loader.construct_document(node))
    except BadYaml:
        raise
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadYaml(f"is not valid YAML{where}") from None
    except RecursionError:
        raise BadYaml("is nested too deeply") from None
    except (yaml.YAMLError, ValueError, LookupError, ArithmeticError, AttributeError, TypeError):
        raise BadYaml("is not valid YAML") from None


def _check_size(root: yaml.Node, most_nodes: int) -> None:
    """Before anything is built, since merge keys copy what their aliases name."""
    size, pending = 0, [(root, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > _DEEPEST:
            raise BadYaml("is nested too deeply")
        if isinstance(node, yaml.ScalarNode):
            size += len(node.value) // 100
            children = []
        elif isinstance(node, yaml.MappingNode):
            children = [each for pair in node.value for each in pair]
        else:
            children = node.value
        size += len(children)
        if size > most_nodes:
            raise BadYaml("is too large once its aliases are expanded")
        pending += [(child, depth + 1) for child in children]


def _as_json(value: object) -> Any:
    if isinstance(value, dict):
        return {
            str(key).lower() if isinstance(key, bool) else str(key): _as_json(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise BadYaml("holds a value that JSON cannot express")
