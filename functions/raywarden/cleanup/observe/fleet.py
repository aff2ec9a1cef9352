"""Which clusters and heads name a storage namespace, at a cost that does not grow with the fleet.

It is read from each spec, so no label that a tenant can write hides a cluster.

A replica's index starts from the sweep's, or else from a list, and a watch keeps it current. Before
each answer the watch must have seen the deleted cluster's latest change, and as many clusters as
the API server now counts; or, once that cluster is gone, the present resourceVersion. For heads it
is the latest change of the cluster, or else of its claim. After 6 s without that, the objects are
listed again. What escapes is a watch that stalls after the deletion, while a cluster is edited to
name the state, or is created as a third goes.

A storage namespace from a Secret or a ConfigMap is read for each answer.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from raywarden.cleanup.model import Claim, Snapshot
from raywarden.cleanup.model.sharers import User
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.kube.api import PODS, RAY_CLUSTERS
from raywarden.platform.kube.entry import Entry
from raywarden.platform.kube.environment import Environment, Lookup, Unreadable
from raywarden.platform.kube.index import Filed
from raywarden.platform.kube.mirror import Source
from raywarden.platform.kube.objects import (
    Obj,
    entries,
    first_container,
    name_of,
    namespace_of,
    text,
    uid_of,
    version_of,
)
from raywarden.ray.fault_tolerance import (
    ADDRESS_VARIABLE,
    cluster_behind,
    head_pod_spec,
    is_inside_head,
    may_name_redis,
    uses_redis,
)
from raywarden.ray.head_settings import Head

# Keys for what a spec alone does not tell. No storage namespace holds an '@'.
_IN_A_SECRET = "@secret"
PERHAPS_IMPORTED = "@import"
# About forty imports.
_LONGEST_DETAIL = 2048

CLUSTERS = Source(RAY_CLUSTERS, watch_lasts=4)
HEADS = Source(PODS, names.HEAD_SELECTOR, watch_lasts=4)


class _NotInTheSpec(Exception):
    """The value is in a Secret or a ConfigMap."""


def read_users(context: Context, snapshot: Snapshot, claim: Claim) -> tuple[User, ...]:
    """Besides the claim's own cluster. One whose settings cannot be read counts by its claims."""
    own = snapshot.cluster_of(claim)
    clusters = context.index(CLUSTERS, cluster_entry)
    clusters.reach_present(version_of(own))
    # A head may have outlived its cluster or an edit of it, or have been restored without it.
    heads = context.index(HEADS, head_entry)
    heads.reach(version_of(own or claim.stored) or "0")
    lookup_in, users = cache(context.lookup), list[User]()
    for resource, index in ((RAY_CLUSTERS, clusters), (PODS, heads)):
        found = [
            *index.find(claim.spec.storage_namespace, _IN_A_SECRET),
            *_importers(index, lookup_in),
        ]
        for entry in (each for each in found if each.uid != claim.spec.cluster.uid):
            if obj := context.kube.get(resource, entry.namespace, entry.name):
                users += _as_user(context, obj, claim, lookup_in(entry.namespace))
    return tuple(users)


def fill_indexes(context: Context) -> None:
    context.index(CLUSTERS, cluster_entry).fill()
    context.index(HEADS, head_entry).fill()


def has_seen_heads_end(context: Context, claim: Claim) -> bool:
    """Whether the watch saw each recorded head go, and shows no other that might be the claim's."""
    heads, spec = context.index(HEADS, head_entry), claim.spec
    ended = {heads.ended.get(head.uid) for head in spec.head_pods}
    is_over = heads.is_live and ended == {spec.storage_namespace}
    return is_over and not heads.find(spec.storage_namespace)


def _as_user(context: Context, obj: Obj, claim: Claim, lookup: Lookup) -> Iterator[User]:
    cluster, heads = (cluster_behind(obj), [obj]) if obj["kind"] == PODS.kind else (obj, [])
    head = Head(cluster, lookup)
    with suppress(Unreadable):
        if head.storage() != claim.spec.storage_namespace or not (
            uses_redis(cluster) or head.names_redis()
        ):
            return
        try:
            state = head.state(context.settings.cluster_domain)
        except Unreadable:
            yield User(cluster, None, heads)
        else:
            if not is_inside_head(cluster, state.address, context.settings):
                yield User(cluster, state, heads)


def _importers(index: Filed[Any], lookup_in: Callable[[str], Lookup]) -> Iterator[Entry]:
    """Most import something else. They are asked again when their head next starts."""
    for entry in index.find(PERHAPS_IMPORTED):
        if imports_redis(entry, lookup_in(entry.namespace)):
            yield entry
        else:
            index.dismiss(entry)


def imports_redis(entry: Entry, lookup: Lookup) -> bool | None:
    """None while something that it imports is missing."""
    try:
        imported = Environment(msgspec.json.decode(entry.detail), {}, lookup)
        return imported.get(ADDRESS_VARIABLE) is not None
    except Unreadable:
        return None


def cluster_entry(cluster: Obj) -> Entry | None:
    return _summarise(cluster, cluster)


def head_entry(pod: Obj) -> Entry | None:
    return _summarise(pod, cluster_behind(pod))


def _summarise(obj: Obj, cluster: Obj) -> Entry | None:
    if not (uses_redis(cluster) or may_name_redis(cluster)):
        return None
    detail = b""
    try:
        key = Head(cluster, _refuse_lookup).storage()
    except Unreadable:
        return None
    except _NotInTheSpec:
        is_named = uses_redis(cluster) or may_name_redis(cluster, by_import=False)
        statuses = entries(obj, "status", "containerStatuses")
        starts = [text(each, "state", "running", "startedAt") for each in statuses]
        imports = entries(first_container(head_pod_spec(cluster)), "envFrom")
        detail = msgspec.json.encode({"envFrom": imports, "starts": starts})
        is_read_whole = is_named or len(detail) > _LONGEST_DETAIL
        key, detail = (_IN_A_SECRET, b"") if is_read_whole else (PERHAPS_IMPORTED, detail)
    return Entry(key, uid_of(obj), namespace_of(obj), name_of(obj), detail)


def _refuse_lookup(_kind: str, _name: str) -> dict[str, str] | None:
    raise _NotInTheSpec
