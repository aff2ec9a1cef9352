"""serve_config: notices a RayService whose cluster runs other apps than its spec asks for."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from cloudevents.http import CloudEvent

from raywarden.platform import logs, metrics
from raywarden.platform.context import Context
from raywarden.platform.environment import Environment, Unreadable, plain
from raywarden.platform.hints import Cause, Hint, read_hint
from raywarden.platform.kube import RAY_CLUSTERS, RAY_SERVICES
from raywarden.platform.memo import Memo
from raywarden.platform.names import Annotation, Reason, is_object_name
from raywarden.platform.objects import (
    Obj,
    dig,
    digest,
    entries,
    first_container,
    integer,
    is_deleting,
    is_head,
    is_owned_by,
    mapping,
    name_of,
    namespace_of,
    reference,
    text,
    uid_of,
)
from raywarden.platform.settings import ServeMode
from raywarden.platform.times import HOUR
from raywarden.platform.turns import Turns
from raywarden.ray.pods import list_pods
from raywarden.serve import config as serve
from raywarden.serve.dashboard import Dashboard, DashboardError

# Apart from the cache, so that a fleet larger than the cache cannot push a drift out unreported.
_MOST_SUSPECTS = 10_000


class _Checked(NamedTuple):
    """The last look at a service that found nothing to follow up."""

    service: str
    head: str


@dataclass
class _Suspect:
    """A difference that is being timed. Any change of service or head starts the clock anew."""

    checked: _Checked
    since: float
    looked_at: float = 0
    repairs: int = 0
    next_repair: float = 0


class ServeConfig:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._turns = Turns(self._can_skip)
        settings = context.settings
        # Both by service UID.
        self.cache: Memo[_Checked] = Memo(settings.serve_cache_size, settings.serve_cache_expiry)
        self._suspects: Memo[_Suspect] = Memo(_MOST_SUSPECTS, 4 * settings.serve_grace + 300)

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
                self._turns.run((hint.namespace, hint.name), hint, lambda: self._visit(hint))

    def _forget(self, uid: str) -> None:
        self.cache.drop(uid)
        self._suspects.drop(uid)

    def _can_skip(self, hint: Hint) -> bool:
        """A status update says nothing new. A new head is noticed by the sweep's next revisit."""
        uid = uid_of(hint.payload)
        suspect = self._suspects.get(uid)
        known = suspect.checked if suspect else self.cache.get(uid)
        if known is None or known.service != serve.service_digest(hint.payload):
            return False
        if suspect and time.time() - suspect.looked_at > self._context.settings.serve_grace / 2:
            return False
        metrics.SERVE_CACHE.labels("hit").inc()
        return True

    def _visit(self, hint: Hint) -> None:
        service = self._context.kube.get(RAY_SERVICES, hint.namespace, hint.name)
        if service is None:
            logs.debug("the service does not exist")
            return
        uid = uid_of(service)
        mode, problem = serve.serve_mode(service, self._context.settings.default_serve_config)
        if problem:
            self._report(service, Reason.INVALID_SETTING, problem, key=problem)
        config = self._read_config(service) if mode is not ServeMode.OFF else None
        unsettled = serve.unsettled_because(service)
        found = self._find_head(service) if config and not unsettled else None
        if config is None or found is None:
            logs.debug(f"not judged: {unsettled or 'it is off, or has no config or running head'}")
            self._suspects.drop(uid)
            self._remember(uid, _Checked(serve.service_digest(service), ""))
            return

        cluster, head = found
        restarts = sum(
            integer(c, "restartCount") for c in entries(head, "status", "containerStatuses")
        )
        checked = _Checked(serve.service_digest(service), f"{uid_of(head)} {restarts}")
        if self.cache.get(uid) == checked:
            metrics.SERVE_CACHE.labels("hit").inc()
            return
        metrics.SERVE_CACHE.labels("miss").inc()
        try:
            dashboard = self._dashboard(cluster, head)
            drift = serve.compare(config, dashboard.applications())
        except (DashboardError, Unreadable) as error:
            # No drift, and no health either. What was being timed was not seen to last.
            logs.warning(f"cannot check the Serve config: {error}")
            self._suspects.drop(uid)
            self._remember(uid, checked._replace(head=""))
            return
        if not drift:
            logs.debug("the cluster runs what the spec asks for")
            self._suspects.drop(uid)
            self._remember(uid, checked)
            return
        self.cache.drop(uid)
        if suspect := self._has_lasted(service, checked, drift, mode):
            self._repair(service, config, dashboard, drift, suspect)

    def _remember(self, uid: str, checked: _Checked) -> None:
        if self.cache.put(uid, checked):
            metrics.SERVE_CACHE.labels("eviction").inc()

    def _read_config(self, service: Obj) -> Obj | None:
        written = dig(service, "spec", "serveConfigV2")
        if not written:
            return None
        try:
            return serve.parse_config(written)
        except serve.BadServeConfig as error:
            message = f"spec.serveConfigV2 {error}, so it is not compared with what runs."
            self._report(service, Reason.INVALID_SETTING, message, key=message)
            return None

    def _find_head(self, service: Obj) -> tuple[Obj, Obj] | None:
        """Only a pod of the service's own cluster is ever dialled."""
        namespace, name = namespace_of(service), serve.active_cluster(service)
        cluster = (
            self._context.kube.get(RAY_CLUSTERS, namespace, name) if is_object_name(name) else None
        )
        if not cluster or not is_owned_by(cluster, uid_of(service)):
            return None
        if is_deleting(cluster) or dig(cluster, "spec", "suspend"):
            return None
        for pod in list_pods(self._context, namespace, name, ""):
            is_up = text(pod, "status", "phase") == "Running" and text(pod, "status", "podIP")
            if (
                is_head(pod)
                and is_owned_by(pod, uid_of(cluster))
                and is_up
                and not is_deleting(pod)
            ):
                return cluster, pod
        return None

    def _dashboard(self, cluster: Obj, head: Obj) -> Dashboard:
        lookup = self._context.lookup(namespace_of(cluster))
        container = first_container(mapping(head, "spec"))
        value = Environment(container, {}, lookup).get("RAY_AUTH_TOKEN")
        token = plain(value or (), "env RAY_AUTH_TOKEN")
        options = mapping(cluster, "spec", "authOptions")
        if not token and options.get("mode") == "token":
            secret = lookup("Secret", text(options, "secretName") or name_of(cluster))
            token = (secret or {}).get("auth_token", "")
        port = serve.dashboard_port(cluster, head)
        return Dashboard(text(head, "status", "podIP"), port, token.strip())

    def _has_lasted(
        self, service: Obj, checked: _Checked, drift: serve.Drift, mode: ServeMode
    ) -> _Suspect | None:
        """Reports a drift that has lasted. Returns its record if a repair is due too."""
        now, uid = time.time(), uid_of(service)
        earlier = self._suspects.get(uid)
        suspect = earlier if earlier and earlier.checked == checked else _Suspect(checked, now)
        suspect.looked_at = now
        self._suspects.put(uid, suspect)
        # One look is never enough, whatever the grace: a miss costs a read, never a write.
        if suspect is not earlier or now - suspect.since < self._context.settings.serve_grace:
            logs.info(f"the apps differ from the spec, not yet for long: {drift}")
            return None
        message = (
            f"RayCluster {serve.active_cluster(service)} does not run what spec.serveConfigV2 asks "
            f"for. Applications {drift}."
        )
        if mode is ServeMode.REPORT:
            message += (
                f" To have the spec submitted again, set {Annotation.SERVE_CONFIG} to repair."
            )
        elif not serve.has_seen_spec(service):
            # The spec may be meant for a new cluster that the operator has yet to make.
            message += " It is not repaired until the operator records that it has seen this spec."
        self._report(service, Reason.SERVE_DRIFT, message, key=digest(checked, str(drift)))
        is_due = mode is ServeMode.REPAIR and drift.can_be_repaired and now >= suspect.next_repair
        return suspect if is_due and serve.has_seen_spec(service) else None

    def _repair(
        self, service: Obj, config: Obj, dashboard: Dashboard, drift: serve.Drift, suspect: _Suspect
    ) -> None:
        kube = self._context.kube
        # The dashboard may have been slow to answer, and an upgrade may have begun meanwhile.
        latest = kube.get(RAY_SERVICES, namespace_of(service), name_of(service)) or {}
        if (
            uid_of(latest) != uid_of(service)
            or serve.service_digest(latest) != suspect.checked.service
        ):
            return
        suspect.repairs += 1
        wait = max(self._context.settings.serve_grace, 5) * 2 ** min(suspect.repairs, 10)
        suspect.next_repair = time.time() + min(wait, HOUR)
        try:
            if not kube.dry_run:
                dashboard.submit(config)
        except DashboardError as error:
            logs.warning(f"cannot submit the Serve config: {error}")
            return
        message = (
            f"Submitted spec.serveConfigV2 to RayCluster {serve.active_cluster(service)}. "
            f"Applications were {drift}."
        )
        self._report(
            service, Reason.SERVE_REPAIRED, message, key=f"{suspect.since} {suspect.repairs}"
        )

    def _report(self, service: Obj, reason: Reason, message: str, *, key: str) -> None:
        self._context.recorder.record(reference(service), reason, message, key=key)
