"""serve_config: notices a RayService whose cluster runs other apps than its spec asks for."""

import time
from typing import NamedTuple

from cloudevents.http import CloudEvent

from raywarden.platform import budget, logs, metrics
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.eventing.hints import Cause, Hint, read_hint
from raywarden.platform.eventing.turns import Turns
from raywarden.platform.kube.api import RAY_SERVICES
from raywarden.platform.kube.objects import uid_of
from raywarden.platform.memo import Memo
from raywarden.serve.apply import apply, keep_timer
from raywarden.serve.config import service_digest
from raywarden.serve.decide import Suspect, Version, decide
from raywarden.serve.observe import observe, read_timer
from raywarden.serve.timer import TIMER

_MOST_SUSPECTS = 10_000
# So that an entry has expired when the sweep calls at the end of its time.
_EARLY = 0.9


class _Seen(NamedTuple):
    suspect: Suspect
    at: float
    is_stored: bool


class ServeConfig:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._turns = Turns(self._can_skip)
        settings = context.settings
        # Both by service UID. The cache has the last look that found nothing to follow up.
        self.cache: Memo[Version] = Memo(
            settings.serve_cache_size, _EARLY * settings.serve_cache_expiry
        )
        self._suspects: Memo[_Seen] = Memo(_MOST_SUSPECTS, 4 * settings.serve_grace + 300)

    def __call__(self, event: CloudEvent) -> None:
        hint = read_hint(event.get_attributes(), event.data)
        if not (
            hint and hint.kind == "RayService" and self._context.settings.watches(hint.namespace)
        ):
            logs.debug("not an event for this function")
        elif hint.cause is Cause.DELETE:
            self._forget(uid_of(hint.payload))
        else:
            with logs.bound(service=f"{hint.namespace}/{hint.name}"):
                self._turns.run(
                    (hint.namespace, hint.name),
                    hint,
                    lambda: until_fresh(lambda: self._reconcile(hint)),
                )

    def _forget(self, uid: str) -> None:
        self.cache.drop(uid)
        self._suspects.drop(uid)

    def _can_skip(self, hint: Hint) -> bool:
        """A status update says nothing new. A new head is noticed by the sweep's next revisit."""
        uid = uid_of(hint.payload)
        seen = self._suspects.get(uid)
        known = seen.suspect.version if seen else self.cache.get(uid)
        if known is None or known.service != service_digest(hint.payload):
            return False
        if seen and time.time() - seen.at > self._context.settings.serve_grace / 2:
            return False
        metrics.SERVE_CACHE.labels("hit").inc()
        return True

    @budget.scope()
    def _reconcile(self, hint: Hint) -> None:
        context = self._context
        service = context.kube.get(RAY_SERVICES, hint.namespace, hint.name)
        if service is None:
            logs.debug("the service does not exist")
            return
        uid, timer = uid_of(service), read_timer(context, service)
        cached, seen = None if timer else self.cache.get(uid), self._suspects.get(uid)
        snapshot, dashboard = observe(context, service, cached)
        earlier = seen.suspect if seen and not seen.is_stored else TIMER.read(timer)
        plan = decide(snapshot, earlier, context.settings.serve_grace, time.time())
        is_stored = keep_timer(context, service, timer, plan.suspect)
        if plan.suspect:
            logs.info(f"the apps differ from the spec: {snapshot.drift}")
            self.cache.drop(uid)
            self._suspects.put(uid, _Seen(plan.suspect, time.time(), is_stored))
        else:
            logs.debug("no drift is seen")
            self._suspects.drop(uid)
            # Putting a hit back would keep it from ever expiring.
            if snapshot.version != cached and self.cache.put(uid, snapshot.version):
                metrics.SERVE_CACHE.labels("eviction").inc()
        apply(context, snapshot, dashboard, plan)
