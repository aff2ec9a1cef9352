"""What a name on the command line means: a claim, a cluster, an owner or a storage namespace."""

from typing import NamedTuple

import click

from raywarden.cleanup.model.claim import Claim
from raywarden.cli.shared.connection import Connection
from raywarden.platform.kube.api import CLAIMS, OWNERS, RAY_CLUSTERS, VIEWS
from raywarden.platform.kube.objects import Obj, listing, name_of, namespace_of, owner_of
from raywarden.platform.names import is_object_name

KINDS = {
    spelling: resource.kind
    for resource in (RAY_CLUSTERS, *OWNERS.values(), CLAIMS, VIEWS)
    for spelling in (resource.kind.lower(), resource.plural)
}
# With this second word, the first is a kind.
second_word = click.argument("second", metavar="", required=False)


class Target(NamedTuple):
    """`clusters` are names, of present or deleted ones, in `namespace`."""

    namespace: str
    clusters: list[str]
    claims: list[Claim]
    # The RayService or RayJob that was named, where it has neither.
    bare_owner: Obj | None = None


def kind_of(written: str) -> str | None:
    """From any of kubectl's spellings, such as `rayclusters.ray.io`."""
    return KINDS.get(written.lower().partition(".")[0])


def find_target(
    connection: Connection, first: str, second: str | None, *, is_read: bool = False
) -> Target:
    """As kubectl spells it: NAME, KIND/NAME or KIND NAME. A bare name is tried as each kind.

    Only for what `is_read` is a storage namespace looked for beyond the chosen namespace.
    """
    spelt = f"{first}/{second}" if second else first
    written, _, name = spelt.rpartition("/")
    kind = kind_of(written)
    claims, namespace = connection.claims(), connection.namespace
    every = [c for c in claims if is_read or namespace in ("", c.spec.cluster.namespace)]
    if written and (not kind or "/" in written):
        if found_by_key := _by_storage(every, namespace, spelt):
            return found_by_key
        raise click.UsageError(f"{written} is not raycluster, rayservice, rayjob or redisclaim")
    is_claim = kind in (None, CLAIMS.kind, VIEWS.kind)
    for claim in (each for each in claims if each.name == name and is_claim):
        return Target(claim.spec.cluster.namespace, [claim.spec.cluster.name], [claim])
    claims = [c for c in claims if namespace in ("", c.spec.cluster.namespace)]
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
    for each in (each for each in OWNERS if kind in (None, each) and is_object_name(name)):
        for owner in connection.kube.scan_if_served(
            OWNERS[each], namespace, fields=f"metadata.name={name}"
        ):
            return Target(namespace_of(owner), [], [], owner)
    if found_by_key := None if kind else _by_storage(every, namespace, name):
        return found_by_key
    where = f"in namespace {namespace}" if namespace else "anywhere"
    what = f"{kind} is" if kind else "cluster, claim or storage namespace is"
    advice = f"-n {namespace}" if connection.is_tenant else "-A"
    raise click.ClickException(f"no {what} named {name} {where}. Try: raywarden status {advice}")


def _by_storage(claims: list[Claim], namespace: str, key: str) -> Target | None:
    prefix = key.partition("@")[0]
    wanted = {prefix, prefix.removeprefix("RAY")} if "@" in key else {key}
    found = [claim for claim in claims if claim.spec.storage_namespace in wanted]
    homes = sorted({claim.spec.cluster.namespace for claim in found})
    if len(homes) > 1 and namespace not in homes:
        raise click.ClickException(f"{key} is claimed in {listing(homes)}. Choose one with -n")
    own = [claim for claim in found if len(homes) == 1 or claim.spec.cluster.namespace == namespace]
    names = sorted({claim.spec.cluster.name for claim in own})
    return Target(own[0].spec.cluster.namespace, names, own) if own else None


def _claim_is_of(claim: Claim, kinds: tuple[str, ...], name: str) -> bool:
    if RAY_CLUSTERS.kind in kinds:
        return claim.spec.cluster.name == name
    owners = filter(None, (claim.spec.owner, *claim.spec.earlier_owners))
    return any(owner.kind in kinds and owner.name == name for owner in owners)


def _cluster_is_of(cluster: Obj, kinds: tuple[str, ...], name: str) -> bool:
    return (
        name_of(cluster) if RAY_CLUSTERS.kind in kinds else owner_of(cluster, *kinds).get("name")
    ) == name
