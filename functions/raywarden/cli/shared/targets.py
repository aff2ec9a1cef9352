"""What a name on the command line means: a claim, a cluster, or the clusters of an owner."""

from typing import NamedTuple

import click

from raywarden.cleanup.model.claim import Claim
from raywarden.cli.shared.connection import Connection
from raywarden.platform.kube.api import OWNERS, RAY_CLUSTERS
from raywarden.platform.kube.objects import Obj, listing, name_of, namespace_of, owner_of

_KINDS = {
    spelling: resource.kind
    for resource in (RAY_CLUSTERS, *OWNERS.values())
    for spelling in (resource.kind.lower(), resource.plural)
}
# With this second word, the first is a kind.
second_word = click.argument("second", metavar="", required=False)


class Target(NamedTuple):
    """`clusters` are names, of present or deleted ones, in `namespace`."""

    namespace: str
    clusters: list[str]
    claims: list[Claim]


def kind_of(written: str) -> str | None:
    """From any of kubectl's spellings, such as `rayclusters.ray.io`."""
    return _KINDS.get(written.lower().partition(".")[0])


def find_target(connection: Connection, first: str, second: str | None) -> Target:
    """As kubectl spells it: NAME, KIND/NAME or KIND NAME. A bare name is tried as each kind."""
    spelt = f"{first}/{second}" if second else first
    if spelt.count("/") > 1:
        raise click.UsageError("give one name, such as my-cluster or rayservice/my-service")
    written, _, name = spelt.rpartition("/")
    kind = kind_of(written)
    if written and not kind:
        raise click.UsageError(f"{written} is not raycluster, rayservice or rayjob")
    claims, namespace = connection.claims(), connection.namespace
    for claim in (each for each in claims if each.name == name and not kind):
        return Target(claim.spec.cluster.namespace, [claim.spec.cluster.name], [claim])
    claims = [claim for claim in claims if namespace in ("", claim.spec.cluster.namespace)]
    clusters = list(connection.kube.scan(RAY_CLUSTERS, namespace, metadata_only=True))
    for kinds in [(kind,)] if kind else [(RAY_CLUSTERS.kind,), tuple(OWNERS)]:
        own = [claim for claim in claims if _claim_is_of(claim, kinds, name)]
        found = {(namespace_of(c), name_of(c)) for c in clusters if _cluster_is_of(c, kinds, name)}
        found |= {(claim.spec.cluster.namespace, claim.spec.cluster.name) for claim in own}
        homes = sorted({home for home, _ in found})
        if len(homes) > 1:
            raise click.ClickException(f"{name} is in several namespaces: {listing(homes)}")
        if homes:
            return Target(homes[0], sorted(cluster for _, cluster in found), own)
    where = f"in namespace {namespace}" if namespace else "anywhere"
    what = f"cluster belongs to a {kind}" if kind in OWNERS else "cluster or claim is"
    advice = f"-n {namespace}" if connection.is_tenant else "-A"
    raise click.ClickException(f"no {what} named {name} {where}. Try: raywarden status {advice}")


def _claim_is_of(claim: Claim, kinds: tuple[str, ...], name: str) -> bool:
    if RAY_CLUSTERS.kind in kinds:
        return claim.spec.cluster.name == name
    return bool(
        claim.spec.owner and claim.spec.owner.kind in kinds and claim.spec.owner.name == name
    )


def _cluster_is_of(cluster: Obj, kinds: tuple[str, ...], name: str) -> bool:
    return (
        name_of(cluster) if RAY_CLUSTERS.kind in kinds else owner_of(cluster, *kinds).get("name")
    ) == name
