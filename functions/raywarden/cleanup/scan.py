"""Serving `raywarden usage --scan`: every state on one Redis, by the route of a purge."""

import time
from contextlib import suppress

import msgspec

from raywarden.cleanup.apply.jobs import start_scan_job
from raywarden.cleanup.messages import causes
from raywarden.cleanup.model import Claim, Job, Snapshot
from raywarden.cleanup.model.evidence import storage_tag
from raywarden.cleanup.model.jobs import NoJob, Progress
from raywarden.cleanup.model.usage import SCANS, ScanAnswer, needs_a_function, scans_in
from raywarden.cleanup.observe.credentials import sign_in
from raywarden.cleanup.observe.step import read_job
from raywarden.cleanup.routes.direct import DIRECT_FAILURES
from raywarden.platform.context import Context
from raywarden.platform.kube.api import CLAIMS, CONFIG_MAPS, JOBS
from raywarden.platform.kube.objects import uid_of
from raywarden.platform.redis.errors import Busy, Refused
from raywarden.platform.settings import RouteChoice

# Eight answers fit into the ConfigMap.
_ROOM = 100_000
_TELL_EVERY = 2


class Scan:
    def __init__(self, context: Context, name: str) -> None:
        self._context, self._name, self._home = context, name, context.settings.namespace

    def advance(self) -> None:
        kube = self._context.kube
        asked = scans_in(kube.get(CONFIG_MAPS, self._home, SCANS)).get(self._name)
        if not (asked and needs_a_function(*asked, time.time())):
            return
        body = kube.get(CLAIMS, self._home, asked[0].claim)
        if body is None:
            self._answer(ScanAnswer(error="the claim that leads to it has ended"))
            return
        claim, settings = Claim.read(body), self._context.settings
        snapshot = Snapshot(settings, claim.spec.cluster.namespace, claim.spec.cluster.name)
        if asked[1].route == "job" or claim.policy(settings).route is RouteChoice.JOB:
            self._by_job(snapshot, claim, causes.ROUTE_IS_JOB)
            return
        try:
            self._directly(snapshot, claim)
        except Busy:
            self._answer(ScanAnswer())
        except Refused as error:
            self._answer(ScanAnswer("direct", error=f"{error}{causes.password_source(claim)}"))
        except DIRECT_FAILURES as error:
            self._by_job(snapshot, claim, str(error))

    def _tags(self) -> set[str]:
        """On any Redis, since one server may have several addresses."""
        claims = map(Claim.read, self._context.kube.scan(CLAIMS, self._home))
        return {storage_tag(each.spec.storage_namespace) for each in claims}

    def _directly(self, snapshot: Snapshot, claim: Claim) -> None:
        from raywarden.cleanup.routes.probe import take_census
        from raywarden.ray.redis_census import count_keys

        tags, scanned, told_at = self._tags(), 0, 0.0
        with sign_in(self._context, snapshot, claim) as (server, visit), suppress(_CalledOff):
            self._context.visits.linger(visit)
            total = count_keys(server)

            def tell(more: int) -> None:
                nonlocal scanned, told_at
                scanned += more
                if time.time() - told_at >= _TELL_EVERY:
                    told_at = time.time()
                    if not self._answer(ScanAnswer("direct", scanned, total, told_at)):
                        raise _CalledOff

            census = take_census(server, tags, _ROOM, tell)
            self._answer(ScanAnswer("direct", scanned, total, census=census))

    def _by_job(self, snapshot: Snapshot, claim: Claim, because: str) -> None:
        context, name = self._context, f"{SCANS}-{self._name}"
        job = context.kube.get(JOBS, snapshot.namespace, name)
        if job is None:
            made = start_scan_job(context, snapshot, claim, name, sorted(self._tags()))
            error = causes.no_job(because, made) if isinstance(made, NoJob) else ""
            self._answer(ScanAnswer("job", error=error))
            return
        report = read_job(context, Job(name, uid_of(job)), job)
        if report.progress is not Progress.RUNNING:
            census = report.result.census
            self._answer(ScanAnswer("job", census=census, error="" if census else report.message))
            context.kube.delete(JOBS, job)

    def _answer(self, answer: ScanAnswer) -> bool:
        """Whether anybody still asks."""
        kube, data = (
            self._context.kube,
            {f"answer.{self._name}": msgspec.json.encode(answer).decode()},
        )
        path = CONFIG_MAPS.path(self._home, SCANS)
        return not kube.dry_run and self._name in scans_in(
            kube.request("PATCH", path, {"data": data})
        )


class _CalledOff(Exception):
    pass
