"""For `raywarden check`: what is wrong now, each with the next command.

These are warnings. A failure still means that raywarden itself cannot work.
"""

import time
from collections.abc import Iterator
from itertools import islice

from raywarden.cleanup.messages import causes
from raywarden.cleanup.model import Claim, Phase, Snapshot
from raywarden.cli.install.finding import Finding
from raywarden.cli.shared.connection import Connection
from raywarden.cli.shared.drain_status import describe_pod, draining_pods
from raywarden.platform.kube.api import RAY_CLUSTERS
from raywarden.platform.kube.objects import Obj, counted, name_of, namespace_of, uid_of
from raywarden.platform.times import format_duration

_MOST_SHOWN = 20


def health(connection: Connection) -> Iterator[Finding]:
    """Of every namespace; for a tenant, of their own."""
    home = connection.namespace if connection.is_tenant else ""
    troubles = _troubles(connection, home)
    yield from (shown := list(islice(troubles, _MOST_SHOWN)))
    if more := sum(1 for _ in troubles):
        yield Finding(
            "warn", f"and {more} more", f"raywarden status {f'-n {home}' if home else '-A'}"
        )
    if not shown:
        where = f" in namespace {home}" if home else ""
        yield Finding("ok", f"no deletion, claim, head or drain needs attention{where}")


def _troubles(connection: Connection, home: str) -> Iterator[Finding]:
    claims, context = connection.claims(), connection.context(dry_run=True)
    by_cluster: dict[str, list[Claim]] = {}
    for claim in claims:
        by_cluster.setdefault(claim.spec.cluster.uid, []).append(claim)
    drains, stuck = list[Finding](), set[str]()
    for cluster in connection.kube.scan_if_served(RAY_CLUSTERS, home):
        own = tuple(by_cluster.get(uid_of(cluster), ()))
        known = Snapshot(context.settings, namespace_of(cluster), name_of(cluster), cluster, own)
        if known.is_waiting and (late := time.time() - known.deadline) > 0:
            stuck.add(uid_of(cluster))
            cause = next((f": {c.status.last_error}" for c in own if c.status.last_error), "")
            mode = known.policy.mode
            yield _about(cluster, f"({mode}) is {format_duration(late)} past its deadline{cause}")
        elif pods := draining_pods(context, cluster):
            said = f"waits for {counted(len(pods), 'pod')} to drain; {describe_pod(pods[0])}"
            drains.append(_about(cluster, said))
    for claim in sorted(claims, key=lambda each: not each.status.lost):
        if claim.spec.cluster.uid not in stuck and (said := _trouble_with(claim)):
            about = claim.spec.cluster
            yield Finding(
                "warn",
                f"RayCluster {about.namespace}/{about.name}: {said}",
                f"raywarden explain -n {about.namespace} {claim.name}",
            )
    yield from drains


def _about(cluster: Obj, said: str) -> Finding:
    namespace, name = namespace_of(cluster), name_of(cluster)
    remedy = f"raywarden explain -n {namespace} {name}"
    return Finding("warn", f"RayCluster {namespace}/{name} {said}", remedy)


def _trouble_with(claim: Claim) -> str:
    status = claim.status
    if status.lost:
        return f"its state is lost: {status.lost}"
    if status.key_ttl_failed:
        return status.last_error
    if claim.is_at_risk:
        return f"deleting it would not purge its keys: {claim.purgeable.message}"
    if status.phase is Phase.OWED and not (claim.is_kept or status.settled):
        return f"claim {claim.name} is owed" + (status.last_error and f": {status.last_error}")
    return causes.head_hold(claim)
