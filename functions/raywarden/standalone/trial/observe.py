"""Lists each kind once, and drafts each cluster's claims as finalizer_cleanup would."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from raywarden.cleanup.decide.record import with_all_recorded
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.snapshot import Snapshot
from raywarden.cleanup.observe.manifest import with_manifest
from raywarden.cleanup.routes.direct import direct_entry
from raywarden.platform import names
from raywarden.platform.context import Context
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.kube import api
from raywarden.platform.kube.api import Kube, KubeError, Resource
from raywarden.platform.kube.objects import Obj, label_of, listing, name_of, namespace_of, uid_of
from raywarden.platform.memo import Memo
from raywarden.platform.redis.errors import NotAllowed, Unreachable
from raywarden.platform.settings import RouteChoice, Settings
from raywarden.platform.times import HOUR
from raywarden.ray.lineage import owner_named
from raywarden.standalone.read_only import ReadOnly
from raywarden.standalone.trial.model import Fleet, Seen

_Name = tuple[str, str]
_WITHOUT = {
    api.SECRETS: "Redis settings that come from them are unknown",
    api.CONFIG_MAPS: "Redis settings that come from them are unknown",
    api.SERVICES: "the route to a Redis behind one is unknown",
    api.NAMESPACES: "",
    api.PODS: "stranded pods, and heads that run on older settings, are not shown",
    api.RAY_SERVICES: "their annotations are not counted",
    api.RAY_JOBS: "their annotations are not counted",
    api.CLAIMS: "what an install has already recorded is not counted",
}


class _Glimpse(ReadOnly):
    """Reads an object once, and notes each refusal in place of raising it."""

    def __init__(self, kube: Kube) -> None:
        super().__init__(kube, is_patient=True)
        self.refused: dict[Resource, set[str]] = defaultdict(set)
        self.just_refused: set[Resource] = set()
        self._read: Memo[tuple[Obj | None, bool]] = Memo(256, HOUR)

    def get(self, resource: Resource, namespace: str, name: str) -> Obj | None:
        key = resource.path(namespace, name)
        if (known := self._read.get(key)) is None:
            try:
                known = super().get(resource, namespace, name), False
            except KubeError as error:
                if error.status != 403:
                    raise
                known = None, True
            self._read.put(key, known)
        if known[1]:
            self.refused[resource].add(namespace)
            self.just_refused.add(resource)
        return known[0]

    def visible(self, resource: Resource, namespace: str, **how: Any) -> Iterator[Obj]:
        try:
            yield from self.scan_if_served(resource, namespace, **how)
        except KubeError as error:
            if error.status != 403:
                raise
            self.refused[resource].add(namespace)


def observe(kube: Kube, settings: Settings, namespace: str) -> Fleet:
    """Of all namespaces if `namespace` is empty. Raises if it may not list the RayClusters."""
    glimpse = _Glimpse(kube)
    glimpse.request("GET", api.RAY_CLUSTERS.path(namespace), query={"limit": "1"})
    context = Context(replace(settings, dry_run=True), glimpse, Bus({}))
    # Before the clusters, or the pods and claims of a new one would seem to have lost it.
    claims, pods = _claims(glimpse, settings, namespace), _pods(glimpse, namespace)
    owners = {
        (owner["kind"], namespace_of(owner), name_of(owner)): owner
        for resource in api.OWNERS.values()
        for owner in glimpse.visible(resource, namespace)
    }
    seen = []
    for cluster in glimpse.scan(api.RAY_CLUSTERS, namespace):
        key, ref = (namespace_of(cluster), name_of(cluster)), owner_named(cluster)
        owner = owners.get((ref.get("kind"), key[0], ref.get("name", "")))
        snapshot = Snapshot(
            settings,
            *key,
            cluster=cluster,
            claims=tuple(claims.pop(key, ())),
            owner=owner if ref.get("uid") in (None, uid_of(owner)) else None,
            pods=tuple(pods.pop(key, ())),
        )
        seen.append(_see(context, glimpse, snapshot))
    others = [claim for each in claims.values() for claim in each]
    return Fleet(seen, others, pods, list(_unseen(glimpse, namespace)))


def _claims(glimpse: _Glimpse, settings: Settings, namespace: str) -> dict[_Name, list[Claim]]:
    found: dict[_Name, list[Claim]] = defaultdict(list)
    # A refusal to list them would not say whether there are any.
    if glimpse.send("GET", f"/apis/{api.CLAIMS.api_version}").status == 404:
        return found
    for body in glimpse.visible(api.CLAIMS, settings.namespace):
        try:
            claim = Claim.read(body)
        except msgspec.ValidationError:
            continue
        if namespace in ("", claim.spec.cluster.namespace):
            found[claim.spec.cluster.namespace, claim.spec.cluster.name].append(claim)
    return found


def _pods(glimpse: _Glimpse, namespace: str) -> dict[_Name, list[Obj]]:
    found: dict[_Name, list[Obj]] = defaultdict(list)
    for node_type in ("head", "worker"):
        labels = f"{names.RAY_CLUSTER_LABEL},{names.RAY_NODE_TYPE_LABEL}={node_type}"
        how = {"labels": labels, "metadata_only": node_type == "worker"}
        for pod in glimpse.visible(api.PODS, namespace, **how):
            pod["metadata"].pop("managedFields", None)
            found[namespace_of(pod), label_of(pod, names.RAY_CLUSTER_LABEL)].append(pod)
    return found


def _see(context: Context, glimpse: _Glimpse, snapshot: Snapshot) -> Seen:
    glimpse.just_refused.clear()
    snapshot = with_all_recorded(with_manifest(context, snapshot))
    # A head that runs on older settings has a claim of its own, and one is drafted at a time.
    if snapshot.own_claims and snapshot.running_head:
        snapshot = with_all_recorded(with_manifest(context, snapshot))
    is_blind = bool(glimpse.just_refused - {api.NAMESPACES})
    routes = {
        claim.name: _route(context, glimpse, snapshot, claim) for claim in snapshot.own_claims
    }
    problem = str(snapshot.problem or "")
    # Without the credentials, which the report has no use for.
    return Seen(msgspec.structs.replace(snapshot, manifest=None), routes, problem, is_blind)


def _route(context: Context, glimpse: _Glimpse, snapshot: Snapshot, claim: Claim) -> str:
    if claim.policy(snapshot.settings).route is RouteChoice.JOB:
        return "job"
    glimpse.just_refused.clear()
    try:
        direct_entry(context, snapshot, claim)
    except NotAllowed:
        return "unknown" if api.SERVICES in glimpse.just_refused else "job"
    except Unreachable:
        return "unknown"
    except KubeError as error:
        if error.status != 403:
            raise
        return "unknown"
    return "direct"


def _unseen(glimpse: _Glimpse, namespace: str) -> Iterator[str]:
    if namespace:
        yield f"Namespaces other than {namespace}: a cluster there may share state with these."
    for resource, places in glimpse.refused.items():
        if consequence := _WITHOUT.get(resource, "something may be missing"):
            where = "" if "" in places else f" in {listing(sorted(places), 5)}"
            yield f"{resource.kind}s{where}, which you may not read: {consequence}."
    yield "Redis, which was not dialled. `raywarden orphans` lists keys that have already leaked."
