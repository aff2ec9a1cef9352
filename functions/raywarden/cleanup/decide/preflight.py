"""The steps of the preflight, which tries the way to the keys and changes none."""

from msgspec.structs import replace

from raywarden.cleanup.decide import kept
from raywarden.cleanup.messages import findings
from raywarden.cleanup.model import Claim, Finding, Phase, Probe, Snapshot, Step, steps
from raywarden.cleanup.model.claim import PURGEABLE
from raywarden.cleanup.model.claim_parts import Condition, Size
from raywarden.cleanup.model.evidence import storage_tag
from raywarden.cleanup.model.history import seen_on
from raywarden.cleanup.model.jobs import JobReport, Progress
from raywarden.platform.kube.environment import Missing
from raywarden.platform.kube.objects import created_at, digest, text, true_condition, uid_of
from raywarden.platform.settings import Preflight, RouteChoice
from raywarden.platform.times import format_time, growing_interval, parse_time

# Less than the hourly re-read's shortest interval.
_RESULT_LASTS = 2400
_SOONEST_RETRY, _LATEST_RETRY = 5, 300
# A Redis or a Secret in the cluster's own manifest may take minutes to come up.
_GRACE_WHILE_STARTING = 300
_GRACE_FOR_A_RESTART = 20
_GRACE_FOR_FIRST_WRITES = 10
_MAY_BE_STARTING = (Finding.UNREACHABLE, Finding.MISSING_SECRET, Finding.NO_JOB)
_ABSENCES = (Finding.NO_KEYS, Finding.SERVER_CHANGED)
_NO_VERDICT = (Finding.CHECKING, Finding.NOT_CHECKED)


def is_due(snapshot: Snapshot, claim: Claim, now: float) -> bool:
    if snapshot.settings.preflight is Preflight.OFF:
        return bool(claim.purgeable.status)
    is_settled = claim.purgeable.status == "True" and now - _probed_at(claim) < _RESULT_LASTS
    is_settled = is_settled and kept.interval(claim, _probed_at(claim)) >= _RESULT_LASTS
    return claim.status.probed != _occasion(snapshot, claim) or (
        claim.is_due(now) and not is_settled
    )


def interval(snapshot: Snapshot, claim: Claim, now: float, usual: float) -> float:
    """Until the next look. The sweep cannot see a head turn Ready, or a Secret being mended."""
    condition = claim.purgeable
    if not condition.status or condition.reason == Finding.NOT_CHECKED:
        return usual
    usual = min(usual, kept.interval(claim, now))
    if condition.status != "True" or not claim.status.probed:
        lasted = now - (parse_time(condition.last_transition_time) or now)
        return growing_interval(lasted, least=_SOONEST_RETRY, most=min(usual, _LATEST_RETRY))
    for head in (each for each in snapshot.heads_of(claim) if not true_condition(each, "Ready")):
        return growing_interval(now - created_at(head), least=_SOONEST_RETRY, most=usual)
    return usual


def interval_while_kept(snapshot: Snapshot, claim: Claim, now: float) -> float:
    is_job_running = snapshot.facts(claim).probe_job and not claim.status.probed
    return _SOONEST_RETRY if is_job_running else kept.interval(claim, now)


def next_step(snapshot: Snapshot, claim: Claim, now: float) -> Step | None:
    if not snapshot.once(steps.Probed(claim)):
        return None
    facts, mode, problem = snapshot.facts(claim), snapshot.settings.preflight, snapshot.problem
    if mode is Preflight.OFF:
        return steps.Probed(_with_condition(claim, None).having(probed=""))
    if problem and snapshot.manifest and snapshot.manifest.claim == claim.name:
        finding = Finding.MISSING_SECRET if isinstance(problem, Missing) else Finding.BAD_SETTINGS
        return _conclude(snapshot, claim, Probe(finding, str(problem)), now, now)

    probe = Probe(Finding.NOT_CHECKED, "the cleanup route is job")
    if claim.policy(snapshot.settings).route is RouteChoice.AUTO:
        if facts.probe is None:
            return steps.NeedProbe(claim)
        probe = facts.probe
    if mode is Preflight.ALL and _is_for_a_job(snapshot, claim, probe, now):
        return _by_job(snapshot, claim, now)
    return _conclude(snapshot, claim, probe, now, now)


def _is_for_a_job(snapshot: Snapshot, claim: Claim, direct: Probe, now: float) -> bool:
    """A purge would fall back on one, and it might fare better."""
    if direct.finding is Finding.UNTRUSTED:
        return any(file.in_image for file in claim.spec.access.files.values())
    if direct.finding is Finding.UNREACHABLE:
        return bool(snapshot.ready_head(claim)) or claim.time_in_phase(now) >= _GRACE_WHILE_STARTING
    return direct.finding is Finding.NOT_CHECKED


def _by_job(snapshot: Snapshot, claim: Claim, now: float) -> Step:
    facts = snapshot.facts(claim)
    if facts.no_job:
        finding = Finding.CHECKING if facts.no_job.lacks_namespace else Finding.NO_JOB
        return _conclude(
            snapshot, claim, Probe(finding, f"no Job can run: {facts.no_job.cause}"), now, now
        )
    if facts.probe_job is None:
        return steps.NeedProbeJob(claim)
    report, asked_at = facts.probe_job.report, created_at(facts.probe_job.body)
    if report is None:
        return steps.StartProbeJob(claim)
    probe = Probe(Finding.CHECKING, "a Job is trying the way to Redis")
    if report.progress is not Progress.RUNNING:
        answer = _answer(snapshot, claim, report, asked_at, now)
        if (report.lingers or not answer) and (step := snapshot.once(steps.DeleteProbeJob(claim))):
            return step
        if not answer and (step := snapshot.once(steps.StartProbeJob(claim))):
            return step
        probe = answer or probe
    return _conclude(snapshot, claim, probe, asked_at, now)


def _answer(
    snapshot: Snapshot, claim: Claim, report: JobReport, asked_at: float, now: float
) -> Probe | None:
    """None if the Job, which may have been another cluster's, tells nothing new of this one."""
    probes = report.result.probes or (Probe(Finding.NO_JOB, report.message),)
    tag = storage_tag(claim.spec.storage_namespace)
    own = next((each for each in probes if tag in each.storages), None)
    own = own and replace(own, size=dict(zip(own.storages, own.sizes, strict=False)).get(tag))
    probe, head = own or probes[0], snapshot.ready_head(claim)
    is_older = asked_at <= _probed_at(claim) or asked_at < int(
        parse_time(claim.status.kept_at) or 0
    )
    if is_older or now - asked_at > _RESULT_LASTS / 2:
        return None
    if not probe.has_signed_in:
        is_about_us = own or not probe.storages
        return probe if is_about_us and asked_at >= created_at(claim.stored) else None
    if head is None and not claim.spec.server:
        return own or replace(probe, finding=Finding.SIGNED_IN, has_nodes=None, size=None)
    ready_at = parse_time(text(true_condition(head, "Ready"), "lastTransitionTime")) or created_at(
        head
    )
    return own if probe.finding is Finding.KEYS_FOUND or asked_at >= ready_at else None


def _conclude(snapshot: Snapshot, claim: Claim, probe: Probe, asked_at: float, now: float) -> Step:
    earlier, head = claim.purgeable, snapshot.ready_head(claim)
    if probe.finding is Finding.CHECKING and earlier.status:
        return steps.Probed(claim.having(probed=""))
    finding, reports = probe.finding, list[steps.Report]()
    if finding is Finding.SIGNED_IN and probe.server:
        has_moved = claim.spec.server and claim.spec.server.has_changed_to(probe.server)
        finding = Finding.SERVER_CHANGED if has_moved else Finding.NO_KEYS if head else finding
    is_empty = finding is Finding.SIGNED_IN
    said = findings.finding(claim, finding, probe)
    was_lost, claim = claim.status.lost, kept.judged(claim, probe)
    reports += [findings.lost(claim)] if claim.status.lost and not was_lost else []
    if finding is Finding.KEYS_FOUND and probe.server and not claim.status.lost:
        reports += findings.left_behind(claim, probe.server)
        claim = seen_on(claim, probe.server)

    status = "True" if finding in (Finding.KEYS_FOUND, Finding.SIGNED_IN) else "Unknown"
    if claim.status.lost and status == "True":
        finding, said = Finding.STATE_LOST, f"{claim.status.lost}."
    if status != "True" and finding not in _NO_VERDICT:
        is_ongoing = earlier.status == "Unknown" and earlier.reason not in _NO_VERDICT
        lasted = now - (parse_time(earlier.last_transition_time) or now) if is_ongoing else 0
        is_certain = earlier.status == "False" or lasted >= _grace(finding, is_ready=bool(head))
        status = "False" if is_certain else "Unknown"
    is_same = status == earlier.status and (finding in _NO_VERDICT) == (
        earlier.reason in _NO_VERDICT
    )
    since = earlier.last_transition_time if is_same else format_time(now)
    if status == "False" and claim.status.phase is Phase.ACTIVE:
        reports.append(findings.at_risk(claim, said, finding))
    is_answer = finding is not Finding.CHECKING
    condition = Condition(
        PURGEABLE, status, finding, said, since, format_time(asked_at) if is_answer else ""
    )
    if probe.has_signed_in:
        claim = claim.having(size=Size(format_time(asked_at), probe.size, probe.memory))
    noted = claim.having(probed=_occasion(snapshot, claim) if is_answer else "")
    return steps.Probed(_with_condition(noted, condition), tuple(reports), is_empty=is_empty)


def _grace(finding: Finding, *, is_ready: bool) -> float:
    if finding in _MAY_BE_STARTING:
        return _GRACE_FOR_A_RESTART if is_ready else _GRACE_WHILE_STARTING
    return _GRACE_FOR_FIRST_WRITES if finding in _ABSENCES else 0


def _occasion(snapshot: Snapshot, claim: Claim) -> str:
    """Changes whenever there is something new to try."""
    route, edited = claim.policy(snapshot.settings).route, claim.status.observed_head
    head = uid_of(snapshot.ready_head(claim))
    return digest(claim.settings_digest, route, edited, head, bool(snapshot.problem), length=12)


def _probed_at(claim: Claim) -> float:
    return parse_time(claim.purgeable.last_probe_time) or 0


def _with_condition(claim: Claim, condition: Condition | None) -> Claim:
    others = (each for each in claim.status.conditions if each.type != PURGEABLE)
    return claim.having(conditions=(*others, *filter(None, [condition])))
