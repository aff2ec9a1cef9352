"""A container's environment, resolved as the kubelet and then the shell would resolve it.

A value remembers where each of its parts came from. A claim can then refer to a password, and a
Job receive it, without either holding text that was read from a Secret.
"""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field

from raywarden.platform.kube.objects import Obj, entries, mapping, text
from raywarden.platform.kube.service_links import host_variable, services_behind

# Gives the data of a "Secret" or "ConfigMap" in the pod's namespace, or the variables of a
# "Service" there. None if there is none.
Lookup = Callable[[str, str], dict[str, str] | None]

KEY_REFS = {"secretKeyRef": "Secret", "configMapKeyRef": "ConfigMap"}
_WHOLE_REFS = {"secretRef": "secretKeyRef", "configMapRef": "configMapKeyRef"}
_KUBELET_TOKEN = re.compile(r"\$\$|\$\(([^()$]*)\)")
_SHELL_TOKEN = re.compile(
    r"""\$\{(?P<braced>\w+)\} | \$(?P<bare>[A-Za-z_]\w*)
    | (?:\$\(|`) \s* (?:cat\s|<) \s* (?P<q>['"]?) (?P<file>/[\w./+=:@-]+) (?P=q) \s* [)`]
    | (?P<code>\$[({\d$@*\#?!-]|`) | \\. | [^$\\'"`]+ | .""",
    re.DOTALL | re.VERBOSE,
)
# Outside quotes, these end the word or the command.
_SHELL_SYNTAX = re.compile(r"[;&|<>()]|\S\s+\S")
_MOST_PARTS = 32
_LONGEST = 16_384
_MOST_STEPS = 20_000
_DEEPEST = 16
_MOST_SERVICES = 16


class Unreadable(ValueError):
    """Names a field and says what is wrong with it, without repeating its value."""


class Missing(Unreadable):
    """It may pass without an edit of the cluster."""

    def __init__(self, field_name: str, what: str) -> None:
        super().__init__(f"{field_name} needs {what}, which is missing")


@dataclass(frozen=True)
class Part:
    """`text` is None when the object that `source` names cannot be read just now."""

    text: str | None = field(repr=False)
    source: Obj | None = None


Value = tuple[Part, ...]


def describe_source(source: Obj) -> str:
    field_name = next(name for name in KEY_REFS if name in source)
    ref = source[field_name]
    return f"key {ref['key']!r} of {KEY_REFS[field_name]} {ref['name']!r}"


def read_source(source: Obj, lookup: Lookup) -> str | None:
    for field_name, kind in KEY_REFS.items():
        if ref := mapping(source, field_name):
            return (lookup(kind, text(ref, "name")) or {}).get(text(ref, "key"))
    return None


def plain(value: Value, field_name: str) -> str:
    for part in value:
        if part.text is None and part.source:
            raise Missing(field_name, describe_source(part.source))
    return "".join(part.text or "" for part in value)


def escape_for_kubelet(value: str) -> str:
    return value.replace("$", "$$")


def _joined(parts: list[Part], field_name: str) -> Value:
    merged: list[Part] = []
    for part in parts:
        if part.source is None and merged and merged[-1].source is None:
            merged[-1] = Part(f"{merged[-1].text}{part.text}")
        elif part.source or part.text:
            merged.append(part)
        if len(merged) > _MOST_PARTS or sum(len(each.text or "") for each in merged) > _LONGEST:
            raise Unreadable(f"{field_name} expands to something too long")
    return tuple(merged)


class Environment:
    """Resolves on demand, so that only the Secrets that matter are ever read."""

    def __init__(
        self, container: Obj, pod_fields: dict[str, str], lookup: Lookup, *, links: bool = False
    ) -> None:
        """`links` is the pod's `enableServiceLinks`."""
        self._has_links = links
        self._services: dict[str, dict[str, str]] = {}
        self._env = entries(container, "env")
        self._env_from = entries(container, "envFrom")
        self._pod_fields = pod_fields
        self._lookup = lookup
        self._steps = 0
        self._resolved: dict[int, Value] = {}
        self._positions: dict[str, list[int]] = {}
        for position, entry in enumerate(self._env):
            self._positions.setdefault(text(entry, "name"), []).append(position)

    def get(self, name: str) -> Value | None:
        return self._before(name, len(self._env), 0)

    def service_at(self, ip: str) -> str | None:
        """Among those whose variables have been used so far."""
        found = self._services.items()
        return next((name for name, given in found if given.get(host_variable(name)) == ip), None)

    def absent_service(self, expanded: str) -> str | None:
        """One that would give a `$(VAR)` which is left in that text, if it existed."""
        left = (match[1] or "" for match in _KUBELET_TOKEN.finditer(expanded))
        wanted = (name for variable in left for name in services_behind(variable))
        return next((name for name in wanted if self._services.get(name) == {}), None)

    def expand(self, template: str, field_name: str) -> Value:
        """A container's argument: the kubelet replaces `$(VAR)` in it."""
        return self._expand(template, field_name, len(self._env), 0)

    def shell_word(self, word: str, field_name: str, read_file: Callable[[str], Part]) -> Value:
        """A start parameter: KubeRay puts it into a bash command line as it stands."""
        parts: list[Part] = []
        quote = ""
        for piece in self.expand(word, field_name):
            if piece.source:
                parts.append(piece)
                continue
            written, position = piece.text or "", 0
            while match := _SHELL_TOKEN.match(written, position):
                # Within single quotes nothing is a token but the next quote.
                token = written[position] if quote == "'" else match[0]
                position += len(token)
                if token in ("'", '"') and quote in ("", token):
                    quote = "" if quote else token
                elif quote == "'":
                    parts.append(Part(token))
                elif variable := match["braced"] or match["bare"]:
                    value = self.get(variable)
                    if value is None:
                        raise Unreadable(f"{field_name} uses a $VARIABLE that the head lacks")
                    parts.extend(value)
                elif match["file"]:
                    parts.append(read_file(match["file"]))
                elif len(token) == 2 and token[0] == "\\" and (not quote or token[1] in '$`"\\'):
                    parts.append(Part(token[1]))
                elif match["code"] or (not quote and _SHELL_SYNTAX.search(token)):
                    raise Unreadable(f"{field_name} has shell syntax that only the head can run")
                else:
                    parts.append(Part(token))
        return _joined(parts, field_name)

    def _before(self, name: str, limit: int, depth: int) -> Value | None:
        """The last definition wins, and an entry sees only those above it, then `envFrom`, then
        the Services."""
        positions = self._positions.get(name, ())
        if not (above := bisect_left(positions, limit)):
            self._spend(len(self._env_from))
            return self._imported(name) or self._linked(name)
        position = positions[above - 1]
        if position not in self._resolved:
            self._resolved[position] = self._entry(position, depth)
        return self._resolved[position]

    def _spend(self, steps: int) -> None:
        """The sweep resolves every head's, and must not be held up by one."""
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise Unreadable("env refers to too many variables")

    def _entry(self, position: int, depth: int) -> Value:
        entry = self._env[position]
        field_name = f"env {text(entry, 'name')[:64]}"
        if depth > _DEEPEST:
            raise Unreadable(f"{field_name} nests variables too deeply")
        if not isinstance(entry.get("value") or "", str):
            raise Unreadable(f"{field_name} is not a string")
        value_from = mapping(entry, "valueFrom")
        if text(entry, "value") or not value_from:
            return self._expand(text(entry, "value"), field_name, position, depth + 1)
        for ref_name in KEY_REFS:
            if ref := mapping(value_from, ref_name):
                source: Obj = {ref_name: {"name": text(ref, "name"), "key": text(ref, "key")}}
                if ref.get("optional") is True:
                    source[ref_name]["optional"] = True
                return (Part(read_source(source, self._lookup), source),)
        path = text(value_from, "fieldRef", "fieldPath")
        if path in self._pod_fields:
            return (Part(self._pod_fields[path]),)
        raise Unreadable(f"{field_name} has a valueFrom that only a running pod can resolve")

    def _imported(self, name: str) -> Value | None:
        for entry in reversed(self._env_from):
            prefix = text(entry, "prefix")
            for whole, single in _WHOLE_REFS.items():
                ref = mapping(entry, whole)
                if not ref or not name.startswith(prefix):
                    continue
                kind, holder, key = KEY_REFS[single], text(ref, "name"), name[len(prefix) :]
                data = self._lookup(kind, holder)
                if data is None and ref.get("optional") is not True:
                    raise Missing("envFrom", f"{kind} {holder!r}")
                if data and key in data:
                    return (Part(data[key], {single: {"name": holder, "key": key}}),)
        return None

    def _linked(self, name: str) -> Value | None:
        for service in services_behind(name) if self._has_links else ():
            if service not in self._services:
                if len(self._services) >= _MOST_SERVICES:
                    raise Unreadable(f"env uses the variables of over {_MOST_SERVICES} Services")
                self._services[service] = self._lookup("Service", service) or {}
            if name in self._services[service]:
                return (Part(self._services[service][name]),)
        return None

    def _expand(self, template: str, field_name: str, limit: int, depth: int) -> Value:
        if len(template) > _LONGEST:
            raise Unreadable(f"{field_name} is too long")
        parts: list[Part] = []
        done = 0
        for match in _KUBELET_TOKEN.finditer(template):
            parts.append(Part(template[done : match.start()]))
            done = match.end()
            self._spend(1)
            if match[1] is None:
                parts.append(Part("$"))
            else:
                value = self._before(match[1], limit, depth)
                parts.extend((Part(match[0]),) if value is None else value)
                self._spend(len(value or ()))
        return _joined([*parts, Part(template[done:])], field_name)
