"""Typed values that are kept as JSON in Kubernetes, where a later version may add fields.

msgspec and its types add about 5 ms to a cold start, which is less than dataclasses would.
"""

import msgspec

from raywarden.platform.kube.objects import Obj


class Stored(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    pass


def encode_over(stored: Obj, as_read: Stored | None, value: Stored) -> Obj:
    """`value` as JSON, with the fields of `stored` that reading it into `as_read` passed over."""
    return _merge(stored, msgspec.to_builtins(as_read) or {}, msgspec.to_builtins(value))


def _merge(stored: Obj, known: Obj, new: Obj) -> Obj:
    merged = {key: each for key, each in stored.items() if key not in known} | new
    for key in new.keys() & known.keys():
        if all(isinstance(side.get(key), dict) for side in (stored, known, new)):
            merged[key] = _merge(stored[key], known[key], new[key])
    return merged
