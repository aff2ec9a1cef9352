"""One page of a list, whose items are decoded only as they are used."""

from collections.abc import Iterator
from typing import Any, TypedDict

import msgspec

from raywarden.platform.kube.objects import Obj


class Page(TypedDict, total=False):
    metadata: dict[str, Any]
    items: list[msgspec.Raw] | None
    # Of a Status, which comes in a page's place.
    message: str
    details: dict[str, Any]


def decoded_items(page: Obj, identity: Obj) -> Iterator[Obj]:
    """Good for one pass, at whose end the page's bytes are let go."""
    for item in page.pop("items", None) or ():
        yield msgspec.json.decode(item) | identity
