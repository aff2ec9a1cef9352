"""`raywarden explain`: why a cluster is still there, by the functions' own decision."""

import time

import click

from raywarden.cleanup import steps
from raywarden.cleanup.checks import first_objection, own_head
from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.credentials import read_namespace
from raywarden.cleanup.decide import claim_step
from raywarden.cleanup.kuberay_job import Stage
from raywarden.cleanup.messages import at, describe_head
from raywarden.cleanup.observe import observe, read
from raywarden.cleanup.routes.allowed import NotAllowed
from raywarden.cleanup.routes.direct import Session, direct_entry
from raywarden.cleanup.sharing import strongest
from raywarden.cleanup.snapshot import Snapshot
from raywarden.cleanup.steps import Step, Wait
from raywarden.cli.connection import Connection, with_connection
from raywarden.cli.output import output_option, print_json, printable
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube import NAMESPACES, RAY_CLUSTERS
from raywarden.platform.objects import (
    Obj,
    finalizers_of,
    listing,
    name_of,
    namespace_of,
)
from raywarden.platform.redis_errors import Unreachable
from raywarden.platform.settings import Mode, RouteChoice
from raywarden.ray.fault_tolerance import is_managed_elsewhere, uses_redis

_NEXT: dict[type[Step], str] = {
    steps.TakeLease: "an attempt to purge, at the next sweep",
    steps.Retain: "the keys are kept, and the claim becomes Retained",
    steps.HandOver: "the keys are kept, and the other claim accounts for them",
    steps.CancelJob: "its Job is deleted, since the keys are to stay for now",
    steps.NeedProbe: "a preflight, at the next sweep",
    steps.NeedProbeJob: "the result of a preflight Job",
    steps.Forget: "the claim ends, since somebody has deleted it",
    steps.ClearTTL: "the keys' TTL is cleared",
    steps.WriteOff: "the claim ends, since its Redis Service is gone",
}
_LOOK = "the claim is brought up to date, at the next sweep"


@click.command()
@click.argument("name")
@output_option
@with_connection
def explain(connection: Connection, name: str, output: str) -> None:
    """Say why a cluster is still there, and what comes next.

    NAME is a RayCluster, present or deleted, or a claim. It changes nothing and dials no Redis.

    \b
    Examples:
      raywarden explain -n team-a my-cluster
      raywarden explain -A my-cluster -o json
    """
    context = connection.context(dry_run=True)
    namespace, name = _locate(connection, name)
    snapshot = observe(context, namespace, name)
    why, following = _explain_cluster(context, snapshot)
    claims = [_explain_claim(context, snapshot, claim) for claim in snapshot.claims]
    if output == "json":
        print_json(
            {"namespace": namespace, "name": name, "why": why, "next": following, "claims": claims}
        )
        return
    lines = [
        f"RayCluster {namespace}/{name} {why}",
        *([f"  Next: {following}"] if following else ()),
    ]
    for each in claims:
        lines += ["", f"Claim {each['claim']} is {each['phase']}: {each['state']}"]
        labels = {
            "purgeable": "Purgeable",
            "route": "Route",
            "why": "Why",
            "lastError": "Last error",
            "next": "Next",
        }
        lines += [f"  {label}: {each[key]}" for key, label in labels.items() if each[key]]
    click.echo("\n".join(map(printable, lines)))


def _locate(connection: Connection, name: str) -> tuple[str, str]:
    claims, namespace = connection.claims(), connection.namespace
    for claim in claims:
        if claim.name == name:
            return claim.cluster.namespace, claim.cluster.name
    clusters = connection.kube.scan(RAY_CLUSTERS, namespace, metadata_only=True)
    homes = {namespace_of(each) for each in clusters if name_of(each) == name} | {
        claim.cluster.namespace
        for claim in claims
        if claim.cluster.name == name and namespace in ("", claim.cluster.namespace)
    }
    if len(homes) > 1:
        raise click.ClickException(f"{name} is in several namespaces: {listing(sorted(homes))}")
    if not homes:
        where = f"in namespace {namespace}" if namespace else "anywhere"
        raise click.ClickException(
            f"no cluster or claim is named {name} {where}. Try: raywarden status -A"
        )
    return homes.pop(), name


def _explain_cluster(context: Context, snapshot: Snapshot) -> tuple[str, str]:
    cluster, policy, now = snapshot.cluster, snapshot.policy, time.time()
    if cluster is None:
        return "is gone.", ""
    unreadable = (
        f" Its Redis settings cannot be read: {snapshot.problem}." if snapshot.problem else ""
    )
    if snapshot.is_live and snapshot.own_claims:
        invalid = "".join(f" {each}" for each in policy.problems)
        return f"is not being deleted. Its cleanup mode is {policy.mode}.{unreadable}{invalid}", ""
    if snapshot.is_live:
        return f"is not being deleted, and has no claim.{unreadable or _why_no_claim(snapshot)}", ""
    ours = (names.FINALIZER, names.KUBERAY_FINALIZER) if snapshot.is_waiting else ()
    others = listing(each for each in finalizers_of(cluster) if each not in ours)
    if not snapshot.is_waiting:
        return f"is held only by finalizers that are not raywarden's: {others}.", ""
    if not context.kube.get(NAMESPACES, "", snapshot.namespace):
        return (
            "is being deleted, but Kubernetes refuses to change it while its namespace is missing.",
            f"nothing, until: kubectl create namespace {snapshot.namespace}",
        )
    why = f"is being deleted, and waits for its Redis cleanup.{unreadable}"
    if snapshot.kuberay.stage is Stage.ACTIVE:
        why += f" KubeRay's cleanup Job {name_of(snapshot.kuberay.body)} has not finished."
    why += others and f" Other finalizers hold it too: {others}."
    if policy.mode is Mode.STRICT:
        return (
            why,
            f"it stays until the cleanup succeeds, or {names.Annotation.CLEANUP} is best-effort.",
        )
    return (
        why,
        f"it is released when the cleanup ends, and {at(snapshot.deadline, now)} at the latest.",
    )


def _why_no_claim(snapshot: Snapshot) -> str:
    cluster = snapshot.cluster or {}
    if state := snapshot.manifest and snapshot.manifest.unswitched:
        return f" Its head uses {state}, but fault tolerance is not switched on."
    if not uses_redis(cluster):
        return " It keeps no state in Redis."
    if is_managed_elsewhere(cluster):
        return " Another controller manages it."
    return " Its Redis is inside its head pod."


def _explain_claim(context: Context, snapshot: Snapshot, claim: Claim) -> Obj:
    """Reads what the decision asks for, short of Redis, and skips its bookkeeping."""
    session, now, current = Session(context), time.time(), claim
    step: Step = steps.NeedUsers(claim)
    asked = [steps.NeedSharers(claim)]
    while True:
        if type(step) is steps.Update or type(step) is steps.Wake:
            snapshot = snapshot.with_claim(current := step.claim)
        elif isinstance(
            step, steps.NeedUsers | steps.NeedSharers | steps.NeedPeers | steps.NeedService
        ):
            safe = steps.NeedSharers(current) if isinstance(step, steps.NeedSharers) else step
            snapshot = read(context, session, snapshot, safe) or snapshot
        elif not (isinstance(step, steps.Report) and snapshot.once(step)):
            break
        snapshot = snapshot.after(step)
        step = asked.pop() if asked else claim_step(snapshot, current, now)

    sharers, heads = snapshot.facts(claim).sharers, snapshot.heads_of(claim)
    why = f"the state {strongest(sharers)}." if sharers else ""
    if first_objection(snapshot, current, now) is own_head:
        why = f"{describe_head(heads[0])}."
    return {
        "claim": claim.name,
        "phase": claim.phase if claim.stored else "not written yet",
        "state": claim.describe_state(),
        "purgeable": _purgeable(claim),
        "route": _route(context, snapshot, claim),
        "why": why,
        "lastError": claim.last_error,
        "step": type(step).__name__,
        "next": f"{step.until if isinstance(step, Wait) else _NEXT.get(type(step), _LOOK)}.",
        "nextAttempt": claim.next_attempt or None,
    }


def _purgeable(claim: Claim) -> str:
    found = claim.purgeable
    when = f" at {found.last_probe_time}" if found.last_probe_time else ""
    said = f"{found.status} ({found.reason}{when}): {found.message}"
    return said if found.status and claim.phase is Phase.ACTIVE else ""


def _route(context: Context, snapshot: Snapshot, claim: Claim) -> str:
    if claim.policy(context.settings).route is RouteChoice.JOB:
        return f"a Job, because {names.Annotation.ROUTE} is job"
    try:
        direct_entry(context, snapshot, claim)
    except (NotAllowed, Unreachable) as error:
        return f"{'a Job' if read_namespace(context, claim) else 'none'}, because {error}"
    return "direct"
