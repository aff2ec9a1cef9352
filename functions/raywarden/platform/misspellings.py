"""Which setting a variable was meant to be."""

import re
from collections.abc import Sequence

# Two slips leave one of these parts whole. It spares a cold start every other variable.
_OURS = re.compile(r"(?=.{10,64}$)(RAY|.{1,5}WAR|.{4,8}DEN)")
# What the kubelet sets for a Service whose name begins with raywarden.
_SERVICE_VARIABLE = re.compile(r"_SERVICE_(HOST|PORT(_\w+)?)$|_PORT(_\d+_\w+)?$")


def is_service_variable(variable: str) -> bool:
    return _SERVICE_VARIABLE.search(variable) is not None


def meant_setting(variable: str, settings: Sequence[str]) -> str | None:
    """None for a name that differs by more than a slip: it may be a later version's setting."""
    words = _words(variable)
    letters = "".join(words)
    if variable in settings or is_service_variable(variable) or not _OURS.match(letters):
        return None
    slips = {}
    for setting in settings:
        right = _words(setting)
        if sorted(words) == sorted(right):
            slips[setting] = 0
        for spelling in {"".join(right), "".join(right).replace("DEFAULT", "")}:
            # Every name has nine letters in common, so a short one is allowed only one slip.
            most = 2 if len(spelling) >= 19 else 1
            if abs(len(spelling) - len(letters)) <= most >= (found := _edits(letters, spelling)):
                slips[setting] = min(found, slips.get(setting, found))
    return min(slips, key=slips.__getitem__, default=None)


def _words(variable: str) -> list[str]:
    return re.findall("[A-Z0-9]+", variable.upper())


def _edits(one: str, other: str) -> int:
    """Letters that are added, dropped, changed or swapped with a neighbour."""
    earlier, above = list[int](), list(range(len(other) + 1))
    for at, letter in enumerate(one):
        row = [at + 1]
        for to, wanted in enumerate(other):
            least = min(row[to] + 1, above[to + 1] + 1, above[to] + (letter != wanted))
            is_swap = at and to and (letter, one[at - 1]) == (other[to - 1], wanted)
            row.append(min(least, earlier[to - 1] + 1) if is_swap else least)
        earlier, above = above, row
    return above[-1]
