"""Phrases that say why a claim waits and what comes next, for Events and for `explain`."""

from msgspec.structs import replace

from raywarden.cleanup.model import Claim, Job, Need, Policy, Sharer
from raywarden.cleanup.model.history import own_heads
from raywarden.cleanup.model.jobs import NoJob
from raywarden.platform.kube.environment import describe_source
from raywarden.platform.kube.objects import Obj, finalizers_of, is_deleting, listing, name_of
from raywarden.platform.names import Annotation
from raywarden.platform.redis.addresses import ServiceName
from raywarden.platform.settings import Mode
from raywarden.platform.text import format_size, shell_word
from raywarden.platform.times import format_duration, format_time, parse_time
from raywarden.ray.fault_tolerance import PASSWORD_VARIABLE
from raywarden.ray.job_attempts import Attempt
from raywarden.ray.ownership import ownership_options

ROUTE_IS_JOB = f"{Annotation.ROUTE} is job"
NAMESAKE = "another cluster names the same storage namespace, perhaps on the same server"
ABANDONED = "the cluster was released without a purge"
NO_ATTEMPT = "finalizer_cleanup has not finished an attempt"
NEVER_FOUND = "its head was Ready, but no keys were ever found there"
SECRET_CHANGED = "its Secret has changed, and may now be for another Redis"
_LONGEST_COMMAND = 1000
AFTER_THE_HEAD = "the purge, as soon as that pod is gone"
AFTER_THE_RELEASE = "the claim ends with its cluster's release"


def whose(other: Claim, reader: Claim) -> str:
    """A tenant is not told what runs in other namespaces. The claim, for administrators, is."""
    is_neighbour = other.spec.cluster.namespace == reader.spec.cluster.namespace
    return (
        f"RayCluster {other.spec.cluster.name}"
        if is_neighbour
        else "a cluster in another namespace"
    )


def need(claim: Claim, sharer: Sharer, state: str = "the state") -> str:
    """Why the state stays, as the claim's tenant may know it."""
    owner = sharer.claim.spec.owner
    if sharer.need is Need.OWNER and owner and sharer.claim.name == claim.name:
        return (
            f"{state} is still pinned by {owner.kind} {owner.name}, and goes when that is deleted"
        )
    return f"{state} {sharer.need.value} {whose(sharer.claim, claim)}"


def describe_head(pod: Obj) -> str:
    state = "is still Terminating" if is_deleting(pod) else "still exists"
    finalizers = f", with finalizers {listing(finalizers_of(pod))}" if finalizers_of(pod) else ""
    return f"head pod {name_of(pod)} {state}{finalizers}"


def waiting_for_head(claim: Claim, head: Obj) -> str:
    """The same words before and after the pod's deletion, so that the change costs no write."""
    waiting = f"waiting for head pod {name_of(head)} to end"
    return describe_head(head) if claim.status.failed else waiting


def job_progress(job: Job) -> str:
    progress = f"Job {job.name} has not finished: {job.last_seen or 'it has no pod yet'}"
    return "; ".join(filter(None, (job.because, progress)))


def job_outcome(claim: Claim) -> str:
    status = claim.status
    return (
        f"the outcome of Job {claim.spec.cluster.namespace}/{status.job.name}" if status.job else ""
    )


def shown_phase(claim: Claim) -> str:
    return "Lost" if claim.status.lost and claim.is_kept else claim.status.phase


def head_hold(claim: Claim) -> str:
    until = claim.status.waits_until and f", or until {claim.status.waits_until}"
    return (
        claim.status.waits_for
        and f"its head is held until claim {claim.status.waits_for} is purged{until}"
    )


def size(claim: Claim) -> str:
    found = claim.status.size
    why = "" if found.bytes is not None else ", as Redis would not say"
    return f"{format_size(found.bytes)}{why} at {found.at}" if found.at else "not measured yet"


def on_deletion(claim: Claim, policy: Policy) -> str:
    if (
        policy.is_on_failure
        and claim.spec.owner
        and claim.spec.attempt in ("", Attempt.UNKNOWN)
        and policy.mode is Mode.RETAIN
    ):
        return "the keys outlive the cluster, unless its job succeeds or is suspended"
    if policy.mode is Mode.RETAIN or claim.spec.unswitched:
        return "the keys are kept when the cluster is deleted"
    return "the keys are purged when the cluster is deleted, unless another needs them"


def no_job(because: str, obstacle: NoJob) -> str:
    what = "its Job waits for its turn" if obstacle.is_queued else "no Job can run"
    return f"{because}, and {what}: {obstacle.cause}"


def job_failed(job: Job | None, said: str) -> str:
    return said.rstrip(".") + (f" (a Job was used because {job.because})" if job else "")


def password_source(claim: Claim) -> str:
    sources = (part.source for part in claim.spec.access.variables.get(PASSWORD_VARIABLE, ()))
    named = listing(map(describe_source, filter(None, sources)), 2, longest=200)
    return named and f". The password is {named}"


def refusal(claim: Claim, cause: str, *, is_trusted: bool) -> str:
    source = password_source(claim)
    if source and not is_trusted:
        source += f", as it last was for this Redis. To send a newer: raywarden retry {claim.name}"
    return cause[:280].rstrip(".") + source


def no_service(name: ServiceName) -> str:
    return f"its Service {name.namespace}/{name.name} does not exist"


def may_evict(claim: Claim, policy: str) -> str:
    return (
        f"the maxmemory-policy of Redis at {claim.state.address} is "
        f"{policy[:32] or 'hidden from INFO'}, and under a volatile-* policy a TTL would let "
        "Redis evict live keys"
    )


def until_purged(claim: Claim, expires_at: float | None, now: float) -> str:
    command = f"raywarden retry --purge-retained {claim.name}"
    if claim.status.lost:
        return f"nothing, since the state is lost. To drop the claim: raywarden forget {claim.name}"
    if expires_at:
        return f"the keys are purged {at(expires_at, now)}. Sooner: {command}"
    return f"nothing, until: {command}"


def next_attempt(claim: Claim, now: float) -> str:
    when = at(parse_time(claim.status.next_attempt) or 0, now)
    return f"another attempt {when}. Sooner: raywarden retry {claim.name}"


def at(instant: float, now: float) -> str:
    left = f"at {format_time(instant)} (in {format_duration(instant - now)})"
    return left if instant > now else "at the next sweep"


def deleted_by(claim: Claim) -> str:
    if claim.spec.expired:
        return " (its retention expired)"
    return attribution(claim.status.deleted_by) if claim.status.deleted_by else ""


def attribution(user: str) -> str:
    return f" (deleted by {user})"


def purge_command(claim: Claim) -> str:
    own = own_heads(claim)
    latest = replace(own, known=(own.known[0], *own.known[1:][-3:]))
    guard = ownership_options(latest, claim.spec.cluster.name)
    state = (claim.state.address.url, claim.spec.storage_namespace)
    command = "raywarden purge --address={} --storage-namespace={}".format(*map(shell_word, state))
    return " ".join([command, *map(shell_word, guard)])


def by_hand(claim: Claim, lead: str = "To finish by hand") -> str:
    """For the end of an Event. Part of the command could purge what the whole would keep."""
    command = purge_command(claim)
    return f" {lead}: `{command}`" if len(command) <= _LONGEST_COMMAND else ""
