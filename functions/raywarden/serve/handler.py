"""serve_config: notices a RayService whose cluster runs other apps than its spec asks for."""

import time

from cloudevents.http import CloudEvent

from raywarden.platform import budget, logs, metrics
from raywarden.platform.context import Context
from raywarden.platform.eventing.hints import Cause, Hint, read_hint
from raywarden.platform.eventing.turns import Turns
from raywarden.platform.kube.api import RAY_SERVICES
from raywarden.platform.kube.objects import uid_of
from raywarden.platform.memo import Memo
from raywarden.serve.apply import apply
from raywarden.serve.config import service_digest
from raywarden.serve.decide import Suspect, Version, decide
from raywarden.serve.observe import observe

# Apart from the cache, so that a fleet larger than the cache cannot push a drift out unreported.
_MOST_SUSPECTS = 10_000


class ServeConfig:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._turns = Turns(self._can_skip)
        settings = context.settings
        # Both by service UID. The cache has the last look that found nothing to follow up.
        self.cache: Memo[Version] = Memo(settings.serve_cache_size, settings.serve_cache_expiry)
        self._suspects: Memo[Suspect] = Memo(_MOST_SUSPECTS, 4 * settings.serve_grace + 300)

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
                self._turns.run((hint.namespace, hint.name), hint, lambda: self._reconcile(hint))

    def _forget(self, uid: str) -> None:
        self.cache.drop(uid)
        self._suspects.drop(uid)

    def _can_skip(self, hint: Hint) -> bool:
        """A status update says nothing new. A new head is noticed by the sweep's next revisit."""
        uid = uid_of(hint.payload)
        suspect = self._suspects.get(uid)
        known = suspect.version if suspect else self.cache.get(uid)
        if known is None or known.service != service_digest(hint.payload):
            return False
        if suspect and time.time() - suspect.looked_at > self._context.settings.serve_grace / 2:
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
        uid, cached = uid_of(service), self.cache.get(uid_of(service))
        snapshot, dashboard = observe(context, service, cached)
        plan = decide(snapshot, self._suspects.get(uid), context.settings.serve_grace, time.time())
        if plan.suspect:
            logs.info(f"the apps differ from the spec: {snapshot.drift}")
            self.cache.drop(uid)
            self._suspects.put(uid, plan.suspect)
        else:
            logs.debug("no drift is seen")
            self._suspects.drop(uid)
            # Putting a hit back would keep it from ever expiring.
            if snapshot.version != cached and self.cache.put(uid, snapshot.version):
                metrics.SERVE_CACHE.labels("eviction").inc()
        apply(context, snapshot, dashboard, plan)
