"""What keeps a server that is down, or a backlog, from holding up every other deletion."""

import random
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from raywarden.cleanup.model import Claim
from raywarden.cleanup.model.claim_body import HAS_JOB_LABEL
from raywarden.platform.context import Context
from raywarden.platform.kube.api import CLAIMS
from raywarden.platform.kube.objects import Obj
from raywarden.platform.memo import Memo
from raywarden.platform.redis.addresses import Address
from raywarden.platform.redis.errors import Busy, Unreachable
from raywarden.platform.times import parse_time

# Half of the function's 32 threads stay free for deletions that are in good time.
SPARE_THREADS = 16
# A namespace's limit is below a server's, so that no tenant can take all of a shared one.
JOBS_IN_A_NAMESPACE, JOBS_ON_A_SERVER = 10, 20
# A tenant chooses how long its Jobs may take, but not how long they hold up other tenants'.
_JOB_COUNTS_FOR = 600

_MOST_UNANSWERED, _PATIENCE = 4, 0.5
# A connection that is refused at once costs nothing to try again.
_SLOW_FAILURE = 0.9
_REST = (5, 10)

_spare = threading.BoundedSemaphore(SPARE_THREADS)
_starting_a_job = threading.Lock()
# By server: when each connection that has had no answer yet was opened.
_unanswered: dict[str, list[float]] = {}
_answered = threading.Condition()
# By server: until when it is not dialled, and why.
_silent: Memo[tuple[float, str]] = Memo(10_000, 300)


@contextmanager
def spare_thread() -> Iterator[None]:
    """For work that no deletion waits for, and for a watch for writers, which sleeps."""
    if not _spare.acquire(blocking=False):
        raise Busy("many late purges and preflights are under way")
    try:
        yield
    finally:
        _spare.release()


@contextmanager
def until_first_answer(address: Address) -> Iterator[None]:
    """A Redis that never answers gets a few connections, and from then on one at a time."""
    server = address.url
    with _answered:
        silence = _silent.get(server)
        if silence and time.monotonic() < silence[0]:
            raise Unreachable(silence[1])
        while len(waiting := _unanswered.get(server, [])) >= (1 if silence else _MOST_UNANSWERED):
            patience = waiting[0] + _PATIENCE - time.monotonic()
            if patience <= 0:
                raise Busy(f"Redis at {address} has not answered earlier connections")
            _answered.wait(patience)
            silence = _silent.get(server)
        started = time.monotonic()
        _unanswered.setdefault(server, []).append(started)
    try:
        yield
    except Unreachable as error:
        if time.monotonic() - started >= _SLOW_FAILURE:
            _silent.put(server, (time.monotonic() + random.uniform(*_REST), str(error)))
        raise
    else:
        _silent.drop(server)
    finally:
        with _answered:
            _unanswered[server].remove(started)
            if not _unanswered[server]:
                del _unanswered[server]
            _answered.notify_all()


@contextmanager
def turn_for_a_job(context: Context, claim: Claim) -> Iterator[str]:
    """Why the claim's new Job must wait. Otherwise the claim is to be stored before this ends."""
    kube, namespace = context.kube, context.settings.namespace
    if crowd := _crowd(claim, kube.cached(CLAIMS, namespace, labels=HAS_JOB_LABEL)):
        yield crowd
        return
    with _starting_a_job:
        yield _crowd(claim, kube.scan(CLAIMS, namespace, labels=HAS_JOB_LABEL))


def _crowd(claim: Claim, with_jobs: Iterable[Obj]) -> str:
    neighbours, on_server, recently = 0, list[bool](), time.time() - _JOB_COUNTS_FOR
    for other in map(Claim.read, with_jobs):
        if other.status.job and other.name != claim.name:
            neighbours += other.spec.namespace_uid == claim.spec.namespace_uid
            if (
                other.spec.redis == claim.spec.redis
                and (parse_time(other.status.job.started_at) or 0) > recently
            ):
                on_server.append(other.status.job.late)
    if neighbours >= JOBS_IN_A_NAMESPACE:
        return f"{JOBS_IN_A_NAMESPACE} already run in namespace {claim.spec.cluster.namespace}"
    if claim.status.job and claim.status.job.late and any(on_server):
        return "another late purge is trying that Redis"
    is_full = len(on_server) >= JOBS_ON_A_SERVER
    return f"{JOBS_ON_A_SERVER} already run for that Redis" if is_full else ""
