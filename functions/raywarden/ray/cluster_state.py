"""What a GCS says of its nodes."""

from msgspec import Struct


class Node(Struct, frozen=True):
    """`pod` is empty before KubeRay 1.1, which does not tell Ray a pod's name."""

    id: str
    pod: str = ""
    ip: str = ""
    is_dead: bool = False
    is_draining: bool = False
    activity: list[str] = []
    actors: list[str] = []
