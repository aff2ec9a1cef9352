"""How an attempt on a claim ends: settled, to be tried again, or failed."""

import time

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.messages import deleted_by, give_up_message
from raywarden.cleanup.purge_pods import read_kuberay_job
from raywarden.cleanup.routes.job import read_job
from raywarden.cleanup.routes.job_spec import Progress, describe_running
from raywarden.cleanup.visit import Visit
from raywarden.platform import logs
from raywarden.platform.names import Reason
from raywarden.platform.objects import text
from raywarden.platform.times import HOUR, growing_interval

# While a cluster waits for its deadline, every sweep is worth another attempt.
_LONGEST_WAIT_WHILE_CLEANING = 15
_SHORTEST_WAIT_AFTER_FAILURE = 5


def settle(visit: Visit, claim: Claim, reason: Reason, message: str) -> None:
    visit.report(claim, reason, message + deleted_by(claim), key="settled")
    claim.set_status(settled=True, failed=None, lastError=None, job=None, nextAttempt=None)


def postpone(claim: Claim, cause: str, *, least: float = 1) -> None:
    now = time.time()
    is_urgent = claim.phase is Phase.CLEANING and not claim.has_failed
    most = _LONGEST_WAIT_WHILE_CLEANING if is_urgent else HOUR
    if cause != claim.last_error:
        logs.info(f"not finished: {cause}", claim=claim.name)
    claim.set_error(cause)
    claim.come_back_at(now + growing_interval(claim.time_in_phase(now), least=least, most=most))


def fail(visit: Visit, claim: Claim, cause: str) -> None:
    """For what waiting cannot mend. A cluster that is still held is now cleanup_deadline's."""
    is_news = claim.set_status(failed=True)
    postpone(claim, cause, least=_SHORTEST_WAIT_AFTER_FAILURE)
    if is_news and not visit.holds(claim):
        policy = claim.policy(visit.context.settings)
        visit.report(claim, Reason.FAILED, give_up_message(claim, policy, Reason.FAILED))


def retain(visit: Visit, claim: Claim) -> None:
    if claim.phase is Phase.RETAINED:
        return
    message = (
        f"Kept {claim.describe_state()}, because the cleanup mode is retain. Claim {claim.name} "
        f"lists it; to purge it later: raywarden retry --purge-retained {claim.name}"
    )
    if regardless := read_kuberay_job(visit).regardless(claim.state):
        message += f".{regardless}"
    visit.report(claim, Reason.SKIPPED, message + deleted_by(claim), key="retained")
    claim.enter(Phase.RETAINED, time.time())
    claim.set_status(failed=None, lastError=None, deadline=None)


def follow_job(visit: Visit, claim: Claim) -> None:
    """Takes the outcome of the claim's Job, or notes how far it has come."""
    if not claim.job.get("uid") or claim.job.get("cancelled"):
        return
    report = read_job(visit.context, claim)
    if report.progress is Progress.SUCCEEDED:
        settle(visit, claim, Reason.SUCCEEDED, f"Purged {claim.describe_state()}. {report.message}")
    elif report.progress is Progress.FAILED:
        because = text(claim.job, "because")
        claim.set_status(job=None)
        fail(visit, claim, f"{report.message.rstrip('.')} (a Job was used because {because})")
    else:
        claim.set_status(job=claim.job | {"lastSeen": report.message})
        claim.set_error(describe_running(claim.job))
