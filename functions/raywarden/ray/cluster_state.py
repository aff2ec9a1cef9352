"""What Ray says of its nodes."""

from enum import Enum, auto

from msgspec import Struct

from raywarden.platform.kube.stored import Stored

# In bytes. What Ray says is cut to this.
LONGEST_TEXT = 253


class Owners(Enum):
    """Whether a node's idle workers own an object or an actor, which would end with them."""

    NOT_ASKED = auto()
    NO_ANSWER = auto()
    NONE = auto()
    SOME = auto()


class Work(Stored, frozen=True):
    """A task or an actor. `namespace` is Ray's, and is given only where it can be found by name."""

    kind: str
    name: str
    job: str = ""
    started: float = 0
    is_detached: bool = False
    namespace: str = ""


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
    work: list[Work] = []


def hold_key(node_id: str) -> str:
    """All that it takes to find a node's hold again. Node IDs are random."""
    return node_id[:16]
