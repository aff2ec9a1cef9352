"""Decoding what was posted, within the limits and the process's budget."""

import msgspec

from raywarden.platform.bounds import MIB, Limit, OutOfBounds, TooDeep, cost_of
from raywarden.platform.budget import Budget
from raywarden.platform.eventing.hints import Malformed

# etcd stores at most 1.5 MiB an object, which grows a little as JSON.
EVENT = Limit(8 * MIB, 200_000)
SEND_LESS = "send only the object's kind, namespace and name, since the rest is read again"

# Both fit the smallest pod. They are taken in this order, so that no two requests deadlock.
RECEIVED = Budget("bodies", 24 * MIB, free=MIB // 4)
_DECODED = Budget("bodies", 64 * MIB)


class Oversized(Malformed):
    def __init__(self, cause: OutOfBounds, way_out: str) -> None:
        super().__init__(f"the body {cause}; {way_out}")


class NotJson(Malformed):
    def __init__(self) -> None:
        super().__init__("the body is not JSON")


def decode(body: bytes, limit: Limit = EVENT, way_out: str = SEND_LESS) -> object:
    try:
        _DECODED.take(cost_of(body, limit))
    except TooDeep as error:
        raise Malformed(f"the body {error}") from None
    except OutOfBounds as error:
        raise Oversized(error, way_out) from None
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError):
        raise NotJson from None
