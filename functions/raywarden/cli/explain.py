"""`raywarden explain`: why a cluster is still there, from the rules that the functions use."""

import time

import click

from raywarden.cleanup.claim import Claim, Phase
from raywarden.cleanup.derive import refresh_claims
from raywarden.cleanup.messages import deadline_of, describe_head
from raywarden.cleanup.routes.allowed import NotAllowed
from raywarden.cleanup.routes.direct import direct_entry
from raywarden.cleanup.sharers import gather_peers, sharers
from raywarden.cleanup.sharing import strongest
from raywarden.cleanup.visit import Visit
from raywarden.cli.connection import Connection, with_connection
from raywarden.cli.output import output_option, print_json, printable
from raywarden.platform import names
from raywarden.platform.kube import NAMESPACES, RAY_CLUSTERS
from raywarden.platform.objects import (
    Obj,
    finalizers_of,
    is_deleting,
    is_held,
    listing,
    name_of,
    namespace_of,
    uid_of,
)
from raywarden.platform.redis_errors import Unreachable
from raywarden.platform.settings import Mode, RouteChoice
from raywarden.platform.times import format_duration, format_time
from raywarden.ray.fault_tolerance import is_managed_elsewhere, uses_redis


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
    context = connection.context(rehearse=True)
    namespace, name = _locate(connection, name)
    visit = Visit(context, namespace, name)
    problem = refresh_claims(visit)
    why, following = _explain_cluster(visit, problem)
    claims = [_explain_claim(visit, claim) for claim in visit.claims]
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
        labels = {"route": "Route", "why": "Why", "lastError": "Last error", "next": "Next"}
        lines += [f"  {label}: {each[key]}" for key, label in labels.items() if each[key]]
    click.echo("\n".join(map(printable, lines)))


def _locate(connection: Connection, name: str) -> tuple[str, str]:
    claims, namespace = connection.claims(), connection.namespace
    for claim in claims:
        if claim.name == name:
            return claim.namespace, claim.cluster_name
    clusters = connection.kube.scan(RAY_CLUSTERS, namespace, metadata_only=True)
    homes = {namespace_of(each) for each in clusters if name_of(each) == name} | {
        claim.namespace
        for claim in claims
        if claim.cluster_name == name and namespace in ("", claim.namespace)
    }
    if len(homes) > 1:
        raise click.ClickException(f"{name} is in several namespaces: {listing(sorted(homes))}")
    if not homes:
        where = f"in namespace {namespace}" if namespace else "anywhere"
        raise click.ClickException(
            f"no cluster or claim is named {name} {where}. Try: raywarden status -A"
        )
    return homes.pop(), name


def _at(instant: float) -> str:
    left = instant - time.time()
    return (
        f"at {format_time(instant)} (in {format_duration(left)})"
        if left > 0
        else "at the next sweep"
    )


def _explain_cluster(visit: Visit, problem: str) -> tuple[str, str]:
    cluster = visit.cluster
    if cluster is None:
        return "is gone.", ""
    policy, unreadable = visit.policy, problem and f" Its Redis settings cannot be read: {problem}."
    if not is_deleting(cluster):
        if visit.own_claims:
            invalid = "".join(f" {each}" for each in policy.problems)
            return (
                f"is not being deleted. Its cleanup mode is {policy.mode}.{unreadable}{invalid}",
                "",
            )
        return f"is not being deleted, and has no claim.{unreadable or _why_no_claim(cluster)}", ""
    ours = (names.FINALIZER, names.KUBERAY_FINALIZER)
    others = listing(each for each in finalizers_of(cluster) if each not in ours)
    if not is_held(cluster):
        return f"is held only by finalizers that are not raywarden's: {others}.", ""
    why = f"is being deleted, and waits for its Redis cleanup.{unreadable}"
    why += others and f" Other finalizers hold it too: {others}."
    if not visit.context.kube.get(NAMESPACES, "", visit.namespace):
        return (
            "is being deleted, but Kubernetes refuses to change it while its namespace is missing.",
            f"nothing, until: kubectl create namespace {visit.namespace}",
        )
    if policy.mode is Mode.STRICT:
        return (
            why,
            f"it stays until the cleanup succeeds, or {names.Annotation.CLEANUP} is best-effort.",
        )
    is_ripe = policy.mode is Mode.RETAIN or any(claim.has_failed for claim in visit.own_claims)
    latest = _at(0 if is_ripe else deadline_of(cluster, policy))
    return why, f"it is released when the cleanup ends, and {latest} at the latest."


def _why_no_claim(cluster: Obj) -> str:
    if not uses_redis(cluster):
        return " It keeps no state in Redis."
    if is_managed_elsewhere(cluster):
        return " Another controller manages it."
    return " Its Redis is inside its head pod."


def _explain_claim(visit: Visit, claim: Claim) -> Obj:
    cluster, policy = visit.cluster_of(claim), claim.policy(visit.context.settings)
    is_live = cluster is not None and not is_deleting(cluster)
    peers = gather_peers(visit, claim, consistent=True)
    sharer = strongest(sharers(visit, claim, peers, may_dial=False))
    heads = [] if is_live else visit.heads_of(claim)
    why = f"the state {sharer}." if sharer else ""
    if claim.phase is Phase.RETAINED:
        following = f"nothing, until: raywarden retry --purge-retained {claim.name}"
    elif policy.mode is Mode.RETAIN:
        following = "the keys are kept when the cluster is deleted."
    elif is_live:
        following = "the keys are purged when the cluster is deleted, unless another needs them."
    elif claim.is_settled:
        following = "the claim ends with its cluster's release."
    elif heads:
        why, following = f"{describe_head(heads[0])}.", "the purge, as soon as that pod is gone."
    elif claim.job:
        following = f"the outcome of Job {claim.namespace}/{claim.job['name']}."
    else:
        following = (
            f"another attempt {_at(claim.next_attempt or 0)}. Sooner: raywarden retry {claim.name}"
        )
    return {
        "claim": claim.name,
        "phase": claim.phase if uid_of(claim.body) else "not written yet",
        "state": claim.describe_state(),
        "route": _route(visit, claim, policy.route),
        "why": why,
        "lastError": claim.last_error,
        "next": following,
        "nextAttempt": claim.status.get("nextAttempt"),
    }


def _route(visit: Visit, claim: Claim, choice: RouteChoice) -> str:
    if choice is RouteChoice.JOB:
        return f"a Job, because {names.Annotation.ROUTE} is job"
    try:
        direct_entry(visit, claim)
    except (NotAllowed, Unreachable) as error:
        return f"{'a Job' if visit.has_namespace(claim) else 'none'}, because {error}"
    return "direct"
