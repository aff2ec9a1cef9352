"""How much of raywarden one Redis server or one tenant may take up. No I/O.

Threads and Jobs are shared out by the same rule. Work that finds no room queues on its claim.

A thread waits for its place only while places change hands within 0.4 s. A sweep revisits one
queued claim for each server, drawn by lot, waiting deletions first, and as much late work as there
is room for. Each claim that then ends calls two more, so a queue empties quickly.

A Job counts against its server for ten minutes at most, so that one tenant's stuck Jobs do not hold
up the others'. Replicas that start Jobs at the same moment can exceed a share by one each.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Work(NamedTuple):
    """`is_late` is for whatever no deletion is waiting on, and for what sleeps."""

    server: str
    namespace: str
    is_late: bool


class Share(NamedTuple):
    """Beyond `spare` there is room only for a deletion on a server that has no other."""

    noun: str
    timely: int
    late: int
    namespace: int
    spare: float = math.inf
    total: float = math.inf


# Of a function's 32. The rest never wait for a Redis.
THREADS = Share("visits", timely=8, late=8, namespace=16, spare=18, total=26)
# A namespace's is below a server's, so that no tenant can take all of a shared one.
JOBS = Share("Jobs", timely=20, late=1, namespace=10)


class Crowd(NamedTuple):
    """What is in the way, by its places in the list of running work."""

    places: list[int]
    cause: str


def crowd(share: Share, running: Sequence[Work], wanted: Work) -> Crowd | None:
    """None if there is room."""
    every = list(range(len(running)))
    lane = (wanted.server, wanted.is_late)
    alike = [at for at in every if (running[at].server, running[at].is_late) == lane]
    neighbours = [at for at in every if running[at].namespace == wanted.namespace]
    for places, most, whose in (
        (neighbours, share.namespace, f"namespace {wanted.namespace}"),
        (alike, share.late if wanted.is_late else share.timely, "that Redis"),
        (every, share.spare if wanted.is_late or alike else share.total, "raywarden"),
    ):
        if len(places) >= most:
            return Crowd(places, f"{whose} already has its share of {share.noun}, {most}")
    return None
