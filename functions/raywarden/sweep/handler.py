"""sweep: finds what is out of line, and sends a revisit for each.

It dials no Redis and changes nobody's object. As the one function that stays warm, it watches the
fleet for the others, and it is where dead letters are logged and counted.
"""

import threading
import time
import weakref
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from cloudevents.http import CloudEvent

from raywarden.cleanup.model import Phase
from raywarden.platform import logs, metrics, names
from raywarden.platform.context import Context
from raywarden.platform.eventing.bus import BusError, revisit_event
from raywarden.platform.eventing.probes import Probe, read_probe
from raywarden.platform.kube.api import KubeError
from raywarden.platform.settings import Mode
from raywarden.sweep.decide import Resting, Revisit, Survey, Tally
from raywarden.sweep.observe import Watched, if_readable
from raywarden.sweep.pace import Backlog, Pace
from raywarden.sweep.rests import Rests

_SENDERS = 8


class Sweep:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.watched = Watched(context, partial(_after_a_stall, weakref.ref(self)))
        self._pace, self._backlog = Pace(context.settings), Backlog()
        self._resting: Resting = {}
        self._running = threading.Lock()
        self._rests = Rests()

    def __call__(self, event: CloudEvent) -> None:
        if event.get("knativeerrordest") or event.get("knativeerrorcode"):
            _note_dead_letter(event)
        elif probe := read_probe(event):
            self._backlog.passed(probe.reached, int(probe.request or "0", 16))
        elif event["type"] != names.PING_TYPE:
            logs.debug("not an event for this function")
        else:
            self._rests.ping(self._sweep_alone)

    def catch_up(self) -> None:
        """What a stalled watch has hidden does not wait for the next ping too."""
        try:
            self._sweep_alone()
        except KubeError as error:
            logs.info(f"will be retried: {error}")

    def _sweep_alone(self) -> None:
        with self._running:
            self.sweep()

    def sweep(self) -> int:
        """Returns how many revisits were sent."""
        started, watched = time.time(), self.watched
        sent: dict[Revisit, Future[BusError | None]] = {}
        with ThreadPoolExecutor(_SENDERS) as senders:

            def send(revisit: Revisit | None) -> None:
                is_new = revisit and revisit not in sent and not self._backlog.has(revisit)
                if revisit and is_new and self._pace.is_due(revisit, started):
                    sent[revisit] = senders.submit(self._send, revisit)

            if not watched.are_all_live:
                # On their way while anything is listed, however long that takes.
                early = Survey(self._context.settings, started)
                early.add(claims=watched.claims.summaries())
                for cluster in watched.claimed_clusters():
                    send(early.overdue(cluster))
            survey = self._survey()
            for each in survey.finish():
                send(each)
        self._resting = survey.resting
        failures = [error for each in sent.values() if (error := each.result())]
        self._send_probes([revisit for revisit, each in sent.items() if not each.result()])

        if survey.first_crash:
            logs.crash(survey.first_crash)
        _publish(survey.tally, survey.sizes())
        watched.dismiss_importers()
        watched.audit()
        if failures:
            # The next sweep is the retry.
            logs.warning(f"{len(failures)} of {len(sent)} revisits were not sent: {failures[0]}")
            return len(sent)
        metrics.LAST_SWEEP.labels("sweep").set(time.time())
        metrics.SWEEP_SECONDS.labels("sweep").set(time.time() - started)
        logs.debug("swept", revisits=len(sent))
        return len(sent)

    def _survey(self) -> Survey:
        watched = self.watched
        # First, since any list of theirs is the longest, and the rest would grow old meanwhile.
        watched.clusters.summaries()
        heads = if_readable(watched.heads)
        owners = if_readable(watched.services) + if_readable(watched.jobs)
        baselines, timers = if_readable(watched.baselines), if_readable(watched.timers)
        survey = Survey(self._context.settings, time.time(), self._resting)
        survey.add(claims=watched.claims.summaries(), heads=heads, baselines=baselines)
        survey.add_owners(owners, timers)
        survey.add_requests(if_readable(watched.requests), watched.scans())
        for cluster in watched.clusters.summaries():
            survey.add_cluster(cluster)
        return survey

    def _send(self, revisit: Revisit) -> BusError | None:
        try:
            self._context.bus.send(revisit_event(*revisit.target))
        except BusError as error:
            self._pace.forget(revisit)
            return error
        return None

    def _send_probes(self, sent: list[Revisit]) -> None:
        home = self._context.settings.namespace
        for function, number in self._backlog.follow(sent, time.time()):
            # The next sweep sends another.
            with suppress(BusError):
                self._context.bus.send(Probe(f"{number:016x}").to(function, home))


def _after_a_stall(find_sweep: "weakref.ref[Sweep]") -> None:
    if sweep := find_sweep():
        sweep.catch_up()


def _publish(tally: Tally, sizes: Counter[Phase]) -> None:
    for phase in Phase:
        metrics.CLAIMS.labels(phase).set(tally.claims[phase])
        metrics.STATE_BYTES.labels(phase).set(sizes[phase])
        metrics.OLDEST_CLAIM.labels(phase).set(tally.oldest.get(phase, 0))
    for mode in (each for each in Mode if each is not Mode.RETAIN_ON_FAILURE):
        metrics.STUCK_CLUSTERS.labels(mode).set(tally.stuck[mode])
    metrics.KEY_TTL_FAILURES.labels("sweep").set(tally.key_ttl_failures)
    metrics.AT_RISK.labels("sweep").set(tally.at_risk)
    metrics.LOST.labels("sweep").set(tally.lost)
    metrics.DRAINING.labels("sweep").set(tally.draining)


def _note_dead_letter(event: CloudEvent) -> None:
    """Attributes only: the data is a whole object, and may hold a password."""
    shown = ("type", "subject", "name", "namespace", "knativeerrordest", "knativeerrorcode")
    logs.warning("dead letter", **{key: str(event[key])[:300] for key in shown if event.get(key)})
    metrics.DEAD_LETTERS.inc()
