"""The clusters that name a storage namespace, going by their manifests and not by claims."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from itertools import chain

from raywarden.cleanup.claim import Claim
from raywarden.cleanup.sharing import User
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.environment import Unreadable
from raywarden.platform.kube import PODS, RAY_CLUSTERS
from raywarden.platform.objects import Obj, namespace_of, uid_of, version_of
from raywarden.ray.fault_tolerance import (
    Head,
    cluster_behind,
    is_inside_head,
    pins_storage,
    uses_redis,
)


def find_users(
    context: Context, claim: Claim, cluster: Obj | None, *, consistent: bool
) -> list[User]:
    """`cluster` is the claim's own. For a default name, labelled ones are left to their claims."""
    kube, storage = context.kube, claim.state.storage_namespace
    if consistent and claim.is_pinned:
        # Shared, or deleting a fleet of pinned clusters would list the fleet once for each.
        question = (storage, version_of(cluster) or version_of(claim.body))
        found = context.fleet_read.ask(question, partial(_read_fleet, context))
        return [user for user in found if user.state.storage_namespace == storage]
    labels = "" if claim.is_pinned else f"!{names.CLAIMED_LABEL}"
    listed: Iterable[Obj]
    if consistent and cluster is None:
        listed = kube.scan(RAY_CLUSTERS, labels=labels)
    else:
        listed = kube.cached_after(RAY_CLUSTERS, cluster or {}, labels=labels)
    return list(_users_among(context, _by_manifest(listed), {storage}))


def _read_fleet(context: Context, questions: list[tuple[str, str]]) -> list[User]:
    """Each question is a storage namespace, and the version that the pods must have reached."""
    kube, storages = context.kube, {storage for storage, _ in questions}
    since = max((version for _, version in questions), key=lambda each: (len(each), each))

    def by_head() -> Iterator[tuple[Obj, list[Obj]]]:
        # A head may have outlived a cluster that raywarden never saw, or an edit of its cluster.
        for head in kube.cached(PODS, labels=names.HEAD_SELECTOR, since=since):
            yield cluster_behind(head), [head]

    candidates = chain(_by_manifest(kube.scan(RAY_CLUSTERS)), by_head())
    return list(_users_among(context, candidates, storages))


def _by_manifest(clusters: Iterable[Obj]) -> Iterator[tuple[Obj, list[Obj]]]:
    return ((cluster, []) for cluster in clusters if uses_redis(cluster))


def _users_among(
    context: Context, candidates: Iterable[tuple[Obj, list[Obj]]], storages: Collection[str]
) -> Iterator[User]:
    """A cluster whose settings cannot be read counts only through its claims."""
    lookup_in = cache(context.lookup)
    for cluster, heads in candidates:
        if not (pins_storage(cluster) or uid_of(cluster) in storages):
            continue
        head = Head(cluster, lookup_in(namespace_of(cluster)))
        try:
            if head.storage() not in storages:
                continue
            state = head.state(context.settings.cluster_domain)
        except Unreadable:
            continue
        if not is_inside_head(cluster, state.address, context.settings):
            yield User(cluster, state, heads)
