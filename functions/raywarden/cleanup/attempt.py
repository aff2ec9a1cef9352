"""One attempt to purge a claim's state, once its own head is gone."""

import threading
import time
from contextlib import ExitStack, suppress

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.expiry import clear_expiry
from raywarden.cleanup.ledger import fail, postpone, settle
from raywarden.cleanup.messages import deadline_of
from raywarden.cleanup.purge_pods import read_kuberay_job
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, connect
from raywarden.cleanup.routes.job import NoJob, NoNamespace, cancel_job, start_job
from raywarden.cleanup.routes.job_spec import describe_running
from raywarden.cleanup.sharers import Peers, gather_peers, sharers, wake, warn_of_sharing
from raywarden.cleanup.sharing import Need, Sharer, strongest
from raywarden.cleanup.visit import Visit, save
from raywarden.platform import logs
from raywarden.platform.addresses import is_listed, service_name
from raywarden.platform.kube import NAMESPACES, RAY_CLUSTERS, SERVICES, Stale
from raywarden.platform.names import Annotation, Reason
from raywarden.platform.objects import integer, text, uid_of
from raywarden.platform.redis_errors import Busy, InUse, Refused, Unreachable
from raywarden.platform.settings import Mode, RouteChoice
from raywarden.platform.times import WEEK, format_time, parse_time

# Other replicas leave the claim alone this long. Two purges at once would be wasteful, not wrong.
_LEASE = 5
# How long after it was asked the answer to "who else needs it?" can be trusted. No head gets from
# its cluster's creation to its first write so soon.
_FRESH_FOR = 1
# A watch for writers sleeps. Half of the function's 32 threads stay free for everything else.
_watchers = threading.BoundedSemaphore(16)


def _take_turn_to_linger(stack: ExitStack) -> None:
    if not _watchers.acquire(blocking=False):
        raise Busy("many late purges are under way")
    stack.callback(_watchers.release)


def ends_with_its_server(visit: Visit, claim: Claim) -> bool:
    """Settles a claim whose Redis was a Service that will not come back."""
    service, kube = claim.service, visit.context.kube
    if not service or claim.phase is Phase.CLEANING:
        return False
    label = f"Service {service['namespace']}/{service['name']}"
    if uid_of(kube.get(NAMESPACES, "", service["namespace"])) != service.get("namespaceUID"):
        cause = f"{label} is gone with its namespace"
    elif kube.get(SERVICES, service["namespace"], service["name"]):
        claim.set_status(serviceMissingSince=None)
        return False
    else:
        since = parse_time(text(claim.status, "serviceMissingSince")) or time.time()
        claim.set_status(serviceMissingSince=format_time(since))
        if time.time() - since < WEEK:
            return False
        cause = f"{label} has been missing for a week"
    cancel_job(visit.context, claim)
    settle(visit, claim, Reason.SKIPPED, f"Gave up on {claim.describe_state()}: {cause}.")
    return True


class Attempt:
    def __init__(self, visit: Visit, claim: Claim) -> None:
        self.visit = visit
        self.claim = claim
        self.context = visit.context
        self.policy = claim.policy(self.context.settings)
        cluster = visit.cluster_of(claim)
        self.is_late = (
            cluster is None
            or claim.phase is Phase.OWED
            or time.time() >= deadline_of(cluster, self.policy)
        )
        self._peers = Peers()
        self._asked_at = 0.0

    def run(self) -> None:
        claim = self.claim
        if ends_with_its_server(self.visit, claim):
            return
        claim.set_status(attempts=integer(claim.status, "attempts") + 1)
        if self._stands_down():
            return
        if self.policy.route is RouteChoice.JOB:
            self._use_job(f"{Annotation.ROUTE} is job", may_recover=False)
            return
        try:
            self._purge()
        except Busy as error:
            postpone(claim, claim.last_error or str(error))
        except (Refused, InUse) as error:
            cancel_job(self.context, claim)
            if isinstance(error, InUse):
                clear_expiry(self.visit, claim)
            fail(self.visit, claim, str(error))
        except DIRECT_FAILURES as error:
            self._use_job(str(error), may_recover=isinstance(error, Unreachable))

    def guard_job(self) -> None:
        """Between attempts, and dialling nothing: a Job must not outlast the reasons for it."""
        peers = gather_peers(self.visit, self.claim, consistent=False)
        if sharer := strongest(sharers(self.visit, self.claim, peers, may_dial=False)):
            self._yield_to(sharer)
        else:
            self._fails_for_lack_of_service()

    def _stands_down(self) -> bool:
        """Takes the lease. That write also proves that the claim was read as it now stands."""
        watch = self.context.settings.writer_watch if self.is_late else 0
        self.claim.come_back_at(time.time() + _LEASE + watch)
        self.context.leases.put(self.claim.name, self.claim.next_attempt)
        self._asked_at = time.monotonic()
        self._peers = gather_peers(self.visit, self.claim, consistent=True)
        sharer = strongest(sharers(self.visit, self.claim, self._peers, may_dial=True))
        if sharer:
            self._yield_to(sharer)
        return sharer is not None

    def _yield_to(self, sharer: Sharer) -> None:
        visit, claim, other = self.visit, self.claim, sharer.claim
        cancel_job(self.context, claim)
        if sharer.need is Need.LIVE:
            theirs = self.context.kube.get(RAY_CLUSTERS, other.namespace, other.cluster_name)
            if theirs and uid_of(theirs) == other.cluster_uid:
                warn_of_sharing(self.context, theirs, other, claim)
        # A tenant is not told what runs in other namespaces. The claim, for administrators, is.
        is_neighbour = other.namespace == claim.namespace
        why = sharer if is_neighbour else f"{sharer.need.value} a cluster in another namespace"
        kept = f"Kept {claim.describe_state()}: it {why}"
        regardless = read_kuberay_job(visit).regardless(claim.state)
        if sharer.can_inherit:
            if claim.key_ttl:
                # The heir sets its own again if it wants one, and clears ours if we could not.
                clear_expiry(visit, claim)
                wake(self.context, other, keyTTLSeconds=claim.key_ttl or other.key_ttl)
            handed_over = f"{kept}, whose claim now accounts for it.{regardless}"
            settle(visit, claim, Reason.SKIPPED, handed_over)
            return
        if claim.phase is not Phase.OWED:
            owed = f"{kept}. Claim {claim.name} stays owed.{regardless}"
            visit.report(claim, Reason.SKIPPED, owed, key="shared")
        claim.enter(Phase.OWED, time.time())
        claim.set_status(failed=None)
        postpone(claim, clear_expiry(visit, claim) or f"the state {sharer}")

    def _purge(self) -> None:
        visit, claim = self.visit, self.claim
        with connect(visit, claim) as server:
            from raywarden.ray import redis_state

            found = redis_state.find(server, claim.state.storage_namespace)
            if found.names and (self.is_late or time.monotonic() - self._asked_at > _FRESH_FOR):
                with ExitStack() as stack:
                    if self.is_late:
                        _take_turn_to_linger(stack)
                    # However slow the second answer, a head that it misses shows in the watch.
                    watch = redis_state.WriterWatch(server, found, stack)
                    if self.is_late:
                        watch.linger(self.context.settings.writer_watch)
                    if self._stands_down():
                        return
                    self._require_same_wishes()
                    watch.require_quiet()
            if self.context.kube.dry_run:
                logs.info(f"dry run: would purge {claim.describe_state()}", keys=len(found.names))
            else:
                redis_state.remove(found)
        cancel_job(self.context, claim)
        claim.set_status(route="direct")
        summary = f"Purged {claim.describe_state()}. {found.summary('Removed')}."
        settle(visit, claim, Reason.SUCCEEDED, summary)
        for peer in self._peers.stored:
            if peer.phase is Phase.OWED:
                with suppress(Stale):
                    wake(self.context, peer)

    def _require_same_wishes(self) -> None:
        """`retain` may have been set while the keys were scanned or watched."""
        if not self.visit.cluster_of(self.claim):
            return
        Visit(self.context, self.visit.namespace, self.visit.name).record_annotations(self.claim)
        if self.claim.policy(self.context.settings).mode is Mode.RETAIN:
            save(self.context, self.claim)
            raise Stale(409, "the cluster asked for retain during the attempt")

    def _fails_for_lack_of_service(self) -> bool:
        claim, settings = self.claim, self.context.settings
        name = service_name(claim.state.address.host)
        if name is None:
            return False
        # A short name that was never a Service may yet resolve for a Job, by a DNS search domain.
        is_presumed = (
            claim.phase is Phase.CLEANING
            and not claim.has_failed
            and name.namespace == claim.namespace
            and not is_listed(claim.state.address, settings.direct_hosts, settings.cluster_domain)
        )
        if not (claim.service or is_presumed):
            return False
        if self.context.kube.get(SERVICES, name.namespace, name.name):
            return False
        cancel_job(self.context, claim)
        fail(self.visit, claim, f"its Service {name.namespace}/{name.name} does not exist")
        return True

    def _use_job(self, because: str, *, may_recover: bool) -> None:
        """`may_recover` says that a later direct attempt could work where this one did not."""
        visit, claim = self.visit, self.claim
        if self._fails_for_lack_of_service():
            return
        try:
            if not claim.job.get("uid"):
                start_job(visit, claim, because, timeout=self.policy.timeout, late=self.is_late)
        except NoJob as error:
            cause = f"{because}, and no Job can run: {error}"
            # A Redis in a namespace that is being deleted has already lost its pods.
            is_at_home = claim.service.get("namespace") == claim.namespace
            is_doomed = is_at_home and isinstance(error, NoNamespace)
            if claim.phase is Phase.OWED or (error.is_final and (is_doomed or not may_recover)):
                fail(visit, claim, cause)
            else:
                postpone(claim, cause)
            return
        claim.set_status(job=claim.job | {"because": because})
        postpone(claim, describe_running(claim.job))
