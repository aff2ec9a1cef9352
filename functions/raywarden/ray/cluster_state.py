"""What Ray says of its nodes."""

from enum import Enum, auto

from msgspec import Struct


class Owners(Enum):
    """Whether a node's idle workers own an object or an actor, which would end with them."""

    NOT_ASKED = auto()
    NO_ANSWER = auto()
    NONE = auto()
    SOME = auto()


class Node(Struct, frozen=True):
    """`pod` is empty before KubeRay 1.1, which does not tell Ray a pod's name.

    `is_quiet` says that Ray keeps the node for raywarden's hold and for nothing else.
    """

    id: str
    pod: str = ""
    ip: str = ""
    is_dead: bool = False
    is_draining: bool = False
    is_held: bool = False
    is_quiet: bool = False
    owners: Owners = Owners.NOT_ASKED
    activity: list[str] = []
    actors: list[str] = []
    tasks: list[str] = []


def hold_key(node_id: str) -> str:
    """All that it takes to find a node's hold again. Node IDs are random."""
    return node_id[:16]
