"""Who needs a state, as far as the user of `raywarden purge` may see."""

from collections.abc import Iterator
from contextlib import suppress

from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Obstacle, Phase
from raywarden.cleanup.model.policy import decide_policy
from raywarden.cleanup.model.wishes import recorded_annotations
from raywarden.cli.shared.connection import Connection
from raywarden.platform.kube.api import RAY_CLUSTERS
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import is_deleting, name_of, namespace_of, uid_of
from raywarden.platform.redis.identity import ServerIdentity
from raywarden.platform.settings import Mode
from raywarden.ray.fault_tolerance import may_name_redis, uses_redis
from raywarden.ray.head_settings import Head


def needs(connection: Connection, storage: str, server: ServerIdentity) -> Iterator[str]:
    """An address may be a port-forward, so whatever names `storage` counts, on any server."""
    claims = [claim for claim in connection.claims() if claim.spec.storage_namespace == storage]
    # Where the keys have moved, the Event's command is for the server that they left.
    moved = [claim for claim in claims if any(map(server.is_same, claim.spec.left_on))]
    for claim in (each for each in claims if each not in moved):
        if why := _why_kept(claim, connection):
            yield f"claim {claim.name} {why}"
    context, elsewhere = (
        connection.context(dry_run=True),
        {claim.spec.cluster.uid for claim in moved},
    )
    home = connection.namespace if connection.is_tenant else ""
    for cluster in connection.kube.scan_if_served(RAY_CLUSTERS, home):
        if uid_of(cluster) in elsewhere or not (uses_redis(cluster) or may_name_redis(cluster)):
            continue
        mode = decide_policy(recorded_annotations(cluster), {}, connection.settings).mode
        head = Head(cluster, context.lookup(namespace_of(cluster)))
        with suppress(Unreadable):
            is_named = head.storage() == storage and (uses_redis(cluster) or head.names_redis())
            if is_named and (mode is Mode.RETAIN or not is_deleting(cluster)):
                yield f"RayCluster {namespace_of(cluster)}/{name_of(cluster)} needs it"


def _why_kept(claim: Claim, connection: Connection) -> str:
    if (
        claim.status.phase is Phase.RETAINED
        or claim.policy(connection.settings).mode is Mode.RETAIN
    ):
        return "retains it"
    if claim.is_kept:
        return "keeps it for its owner"
    if claim.status.obstacle == Obstacle.RESTORE:
        return "waits for a restore"
    is_held_for_another = (
        claim.status.phase is Phase.OWED and claim.status.shared_with and connection.is_tenant
    )
    return "keeps it for another cluster" if is_held_for_another else ""
