"""sweep: finds what is out of line, and sends a revisit for each.

It dials no Redis and writes nothing. As the one function that stays warm, it is also where dead
letters are logged and counted.

It reads the claims and their clusters first, so that no deadline waits for the list of the fleet.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cloudevents.http import CloudEvent

from raywarden.cleanup.model import Phase
from raywarden.cleanup.model.usage import SCANS
from raywarden.platform import logs, metrics, names
from raywarden.platform.context import Context
from raywarden.platform.eventing.bus import BusError, revisit_event
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import Obj
from raywarden.platform.memo import Memo
from raywarden.platform.settings import Mode
from raywarden.platform.times import HOUR, growing_interval
from raywarden.sweep.decide import Revisit, Survey, Urgency

_SENDERS = 8
# Shorter than the PingSource's period, so that resting never costs a sweep.
_LONGEST_REST = 10
# A drift is timed in serve_config's memory, and Serving stops a pod that is idle for this long.
_SERVING_WINDOW = 60
_LONGEST_PACE = 120


class Sweep:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._running = threading.Lock()
        self._rest_until = 0.0
        # When each paced revisit was first and last sent.
        self._sent: Memo[tuple[float, float]] = Memo(50_000, HOUR)

    def __call__(self, event: CloudEvent) -> None:
        if event.get("knativeerrordest") or event.get("knativeerrorcode"):
            _note_dead_letter(event)
        elif event["type"] != names.PING_TYPE:
            logs.debug("not an event for this function")
        # Anyone may send a ping, and a sweep lists the whole fleet. Most of the time goes unspent.
        elif time.monotonic() >= self._rest_until and self._running.acquire(blocking=False):
            started = time.monotonic()
            try:
                self.sweep()
                took = time.monotonic() - started
                self._rest_until = started + min(5 * took, _LONGEST_REST)
            finally:
                self._running.release()

    def sweep(self) -> int:
        """Returns how many revisits were due."""
        started = time.time()
        survey = Survey(self._context.settings, started)
        with ThreadPoolExecutor(_SENDERS) as senders:
            # On their way while the rest of the fleet is listed, however long that takes.
            sent = {each: senders.submit(self._send, each) for each in self._overdue(survey)}
            sizes = survey.sizes()
            self._survey(survey)
            for each in survey.finish():
                if each not in sent and self._is_due(each, started):
                    sent[each] = senders.submit(self._send, each)
        revisits, failures = list(sent), [error for s in sent.values() if (error := s.result())]

        if survey.first_crash:
            logs.crash(survey.first_crash)
        for phase in Phase:
            metrics.CLAIMS.labels(phase).set(survey.tally.claims[phase])
            metrics.STATE_BYTES.labels(phase).set(sizes[phase])
            metrics.OLDEST_CLAIM.labels(phase).set(survey.tally.oldest.get(phase, 0))
        for mode in (each for each in Mode if each is not Mode.RETAIN_ON_FAILURE):
            metrics.STUCK_CLUSTERS.labels(mode).set(survey.tally.stuck[mode])
        metrics.KEY_TTL_FAILURES.labels("sweep").set(survey.tally.key_ttl_failures)
        metrics.AT_RISK.labels("sweep").set(survey.tally.at_risk)
        metrics.LOST.labels("sweep").set(survey.tally.lost)
        metrics.DRAINING.labels("sweep").set(survey.tally.draining)
        if failures:
            # The next sweep is the retry.
            logs.warning(
                f"{len(failures)} of {len(revisits)} revisits were not sent: {failures[0]}"
            )
            return len(revisits)
        metrics.LAST_SWEEP.labels("sweep").set(time.time())
        metrics.SWEEP_SECONDS.labels("sweep").set(time.time() - started)
        logs.debug("swept", revisits=len(revisits))
        return len(revisits)

    def _overdue(self, survey: Survey) -> Iterator[Revisit]:
        kube = self._context.kube
        for body in kube.scan(api.CLAIMS, self._context.settings.namespace):
            survey.add_claim(body)
        claimed = kube.scan(api.RAY_CLUSTERS, labels=names.CLAIMED_LABEL, metadata_only=True)
        return filter(None, map(survey.overdue, claimed))

    def _survey(self, survey: Survey) -> None:
        # None of these may keep the other deadlines from being found.
        self._try(survey.add_baseline, api.REVISIONS, names.BASELINE_LABEL)
        self._try(survey.add_request, api.VIEWS, names.REQUEST_LABEL)
        self._try(survey.add_head, api.PODS, names.HEAD_SELECTOR)
        self._try(survey.add_owner, api.RAY_SERVICES)
        self._try(survey.add_owner, api.RAY_JOBS)
        with suppress(api.KubeError):
            home = self._context.settings.namespace
            survey.add_scans(self._context.kube.get(api.CONFIG_MAPS, home, SCANS) or {})
        for cluster in self._context.kube.scan(api.RAY_CLUSTERS):
            survey.add_cluster(cluster)

    def _try(self, add: Callable[[Obj], None], resource: api.Resource, labels: str = "") -> None:
        needs_spec = resource is api.RAY_SERVICES
        try:
            for obj in self._context.kube.scan(
                resource, labels=labels, metadata_only=not needs_spec
            ):
                add(obj)
        except api.KubeError as error:
            logs.warning(f"swept without the {resource.plural}: {error}")

    def _is_due(self, revisit: Revisit, now: float) -> bool:
        if revisit.urgency < Urgency.UNCLAIMED:
            return True
        settings = self._context.settings
        key = _pace_key(revisit)
        first, last = self._sent.get(key) or (now, 0)
        if revisit.urgency is Urgency.SERVE:
            interval = min(settings.serve_grace, settings.serve_cache_expiry, _SERVING_WINDOW) / 3
        else:
            interval = growing_interval(last - first, least=0, most=_LONGEST_PACE)
        if now - last < interval:
            return False
        self._sent.put(key, (first, now))
        return True

    def _send(self, revisit: Revisit) -> BusError | None:
        target = (revisit.kind, revisit.namespace, revisit.name)
        try:
            self._context.bus.send(revisit_event(revisit.function, *target))
        except BusError as error:
            self._sent.drop(_pace_key(revisit))
            return error
        return None


def _pace_key(revisit: Revisit) -> Revisit:
    """A service's status changes all the time, and is no reason to look sooner."""
    return revisit._replace(version="") if revisit.urgency is Urgency.SERVE else revisit


def _note_dead_letter(event: CloudEvent) -> None:
    """Attributes only: the data is a whole object, and may hold a password."""
    shown = ("type", "subject", "name", "namespace", "knativeerrordest", "knativeerrorcode")
    logs.warning("dead letter", **{key: str(event[key])[:300] for key in shown if event.get(key)})
    metrics.DEAD_LETTERS.inc()
