"""What JSON will cost, found before it is decoded.

A limit on bytes is no limit on memory: tiny values grow about eighty times.
"""

from array import array
from collections.abc import Iterator
from itertools import accumulate, compress
from typing import NamedTuple

MIB = 2**20
DEEPEST = 100
# The dearest value is an object of one field, with a name that no other has.
VALUE_COST = 240

_CHUNK = 2**16
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]},", b"\x01\x01\xff\xff\x00")
_COMMAS = bytes.maketrans(b"[{]},", b"\x00\x00\x00\x00\x01")


class OutOfBounds(ValueError):
    """Reads on from the input's name: "the body " + "has more than ..."."""


class TooDeep(OutOfBounds):
    def __init__(self) -> None:
        super().__init__(f"is nested more than {DEEPEST} levels deep")


class TooMany(OutOfBounds):
    def __init__(self, most: int, what: str = "values") -> None:
        super().__init__(f"has more than {most:,} {what}")


class TooLong(OutOfBounds):
    def __init__(self, most: int) -> None:
        super().__init__(f"is larger than {most // MIB} MiB")


class Limit(NamedTuple):
    size: int
    values: int


def cost_of(source: bytes, limit: Limit) -> int:
    """The most memory that decoding it can take. Raises `OutOfBounds` as soon as that shows."""
    if len(source) > limit.size:
        raise TooLong(limit.size)
    values = 1
    for marks, depths in _structure(source):
        values += _values_in(marks)
        if max(depths) > DEEPEST:
            raise TooDeep
        if values > limit.values:
            raise TooMany(limit.values)
    # One wide character makes every character of its string four bytes.
    is_narrow = source.isascii() and b"\\u" not in source
    return values * VALUE_COST + len(source) * (1 if is_narrow else 4)


def check_list(source: bytes, *, most_items: int, most_values: int) -> None:
    """For an object that holds a list, whose items will be measured and decoded one at a time."""
    values = items = 1
    for marks, depths in _structure(source):
        values += _values_in(marks)
        items += list(compress(depths, marks.translate(_COMMAS))).count(2)
        if items > most_items:
            raise TooMany(most_items, "entries")
        if values > most_values:
            raise TooMany(most_values)


def _values_in(marks: bytes) -> int:
    """An empty list or object counts twice."""
    return len(marks) - marks.count(b"]") - marks.count(b"}")


def _structure(source: bytes) -> Iterator[tuple[bytes, list[int]]]:
    """Piece by piece: the brackets and commas outside strings, and the depth around each."""
    depth, quotes, is_escaped = 0, 0, False
    for start in range(0, len(source), _CHUNK):
        chunk = source[start + is_escaped : start + _CHUNK].replace(b"\\\\", b"")
        is_escaped = chunk.endswith(b"\\")
        # Most strings hold no mark, and two quotes in a row change nothing.
        kept = chunk.replace(b'\\"', b"").translate(None, _NOT_MARKS).replace(b'""', b"")
        pieces = kept.split(b'"')
        marks = b"".join(pieces[quotes % 2 :: 2])
        quotes += len(pieces) - 1
        depths = list(accumulate(array("b", marks.translate(_STEPS)), initial=depth))
        depth = depths[-1]
        yield marks, depths
        if depth < 0:
            # No decoder reads on from here.
            return
