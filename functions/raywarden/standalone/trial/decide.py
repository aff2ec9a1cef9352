"""The trial's report: what raywarden would claim and do, and what is at risk today."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from raywarden.cleanup.decide.sharing import compare_servers, will_start_again
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.sharers import Server
from raywarden.cleanup.model.snapshot import Snapshot
from raywarden.platform import names
from raywarden.platform.kube.objects import (
    Obj,
    counted,
    deleted_at,
    finalizers_of,
    is_deleting,
    is_head,
    is_held,
    label_of,
    listing,
    name_of,
)
from raywarden.platform.settings import Mode
from raywarden.platform.times import format_duration
from raywarden.ray.fault_tolerance import is_managed_elsewhere, loses_its_volume, uses_redis
from raywarden.ray.groups import group_names
from raywarden.ray.lineage import belongs_to
from raywarden.standalone.trial.model import Fleet, Seen

_NAMED = 5
_ROUTES = {"direct": " directly", "job": " with a Job"}


class _Namesakes:
    """Claims by storage namespace and address. A thousand may pin one name, so a few are asked."""

    def __init__(self, fleet: Fleet) -> None:
        self._claims: dict[str, dict[str, list[Claim]]] = defaultdict(lambda: defaultdict(list))
        for claim in (*(c for each in fleet.clusters for c in each.snapshot.claims), *fleet.claims):
            if not claim.status.settled and (claim.is_awaited or claim.is_kept):
                self._claims[claim.spec.storage_namespace][str(claim.state.address)].append(claim)

    def of(self, claim: Claim) -> dict[Server, list[str]]:
        alike, address = self._claims[claim.spec.storage_namespace], str(claim.state.address)
        elsewhere = (each[0] for where, each in alike.items() if where != address)
        found: dict[Server, list[str]] = defaultdict(list)
        for other in (*alike.get(address, [])[: _NAMED + 1], *islice(elsewhere, _NAMED)):
            if (cluster := other.spec.cluster).uid != claim.spec.cluster.uid:
                found[compare_servers(claim, other)].append(f"{cluster.namespace}/{cluster.name}")
        return found

    def count(self, claim: Claim) -> int:
        return len(self._claims[claim.spec.storage_namespace].get(str(claim.state.address), ()))


def report(fleet: Fleet, now: float) -> Obj:
    namesakes = _Namesakes(fleet)
    strays = [
        {"namespace": namespace, "cluster": cluster, "pods": sorted(map(name_of, staying))}
        for (namespace, cluster), pods in sorted(fleet.pods.items())
        if (staying := [pod for pod in pods if not is_deleting(pod)])
    ]
    return {
        "clusters": [_cluster(each, namesakes, now) for each in fleet.clusters],
        "podsWithoutCluster": strays,
        "unseen": fleet.unseen,
    }


def _cluster(seen: Seen, namesakes: _Namesakes, now: float) -> Obj:
    snapshot = seen.snapshot
    sharers = {claim.name: namesakes.of(claim) for claim in snapshot.own_claims}
    is_shared = any(each[Server.SAME] for each in sharers.values())
    risks = [*_of_deletion(snapshot, now), *_of_settings(seen), *_of_pods(snapshot)]
    for claim in snapshot.own_claims:
        risks += _of_sharing(snapshot, claim, sharers[claim.name], namesakes.count(claim))
    return {
        "namespace": snapshot.namespace,
        "name": snapshot.name,
        "claims": [
            {
                "redis": str(claim.state.address),
                "storageNamespace": claim.spec.storage_namespace,
                "route": seen.routes[claim.name],
                "isRecorded": bool(claim.stored),
            }
            for claim in snapshot.own_claims
        ],
        "mode": str(snapshot.policy.named_mode),
        "onDeletion": _on_deletion(seen, is_shared=is_shared),
        "risks": [{"kind": kind, "message": message} for kind, message in risks],
    }


def _on_deletion(seen: Seen, *, is_shared: bool) -> str:
    snapshot, policy = seen.snapshot, seen.snapshot.policy
    if not snapshot.own_claims:
        return _without_claim(seen)
    if all(claim.spec.unswitched for claim in snapshot.own_claims):
        return "list its keys and leave them, since fault tolerance is not on"
    if policy.keeps_for:
        span = format_duration(policy.retain_for) if policy.retain_for else ""
        how_long = f"for {span}" if span else "until somebody purges them"
        unless = ", unless its RayJob succeeds" if policy.is_on_failure else ""
        return f"keep its keys {how_long}{unless}"
    route = _ROUTES.get(next(iter(seen.routes.values())), "")
    if is_shared:
        action = f"keep its keys while another cluster needs them, and else purge them{route}"
    else:
        action = f"purge its keys{route} once its head has ended"
    if will_start_again(snapshot.owner) and any(c.is_pinned for c in snapshot.own_claims):
        action += ", unless its owner still pins them"
    if policy.is_on_failure:
        action += ", but keep them after a failed RayJob"
    if policy.mode is Mode.STRICT:
        return f"{action}; hold the cluster until that succeeds"
    return f"{action}; release the cluster within {format_duration(policy.timeout)}"


def _without_claim(seen: Seen) -> str:
    snapshot, cluster = seen.snapshot, seen.snapshot.cluster or {}
    if is_managed_elsewhere(cluster):
        return "nothing, since another controller manages it"
    if not uses_redis(cluster):
        goes = ". Its RocksDB volume goes with it" if loses_its_volume(cluster) else ""
        return f"nothing, since it keeps no state in Redis{goes}"
    if not snapshot.settings.watches(snapshot.namespace):
        return "nothing, since its namespace is not watched"
    if seen.problem:
        cause = "you may not read all of" if seen.is_blind else "nobody can read"
        return f"unknown, since {cause} its Redis settings"
    if snapshot.needs_claim:
        return "nothing, since its Redis is inside its head pod"
    return "nothing, since it has been released"


def _of_deletion(snapshot: Snapshot, now: float) -> Iterator[tuple[str, str]]:
    cluster = snapshot.cluster or {}
    held_by = finalizers_of(cluster)
    if is_deleting(cluster) and now > snapshot.deadline:
        age = format_duration(now - (deleted_at(cluster) or now))
        cure = "would take it up" if snapshot.is_waiting else "removes no such finalizer"
        yield (
            "StuckDeletion",
            f"Deleted {age} ago, and held by {listing(held_by)}; raywarden {cure}.",
        )
    claims = [claim for claim in snapshot.own_claims if not claim.stored]
    if not (snapshot.is_live and claims):
        return
    if all(claim.spec.unswitched for claim in claims):
        yield "Leak", "Its head uses Redis without fault tolerance, so nothing removes its keys."
    elif not is_held(cluster) and not snapshot.policy.keeps_for:
        yield "Leak", "No cleanup finalizer is on it, so deleting it leaves its keys in Redis."
    elif names.KUBERAY_FINALIZER in held_by and snapshot.policy.keeps_for:
        yield "RetainIgnored", "Its state is to be retained, but KubeRay's cleanup would purge it."


def _of_settings(seen: Seen) -> Iterator[tuple[str, str]]:
    if seen.problem and not seen.is_blind:
        yield "UnreadableSettings", f"Its Redis settings cannot be read: {seen.problem}."
    for problem in seen.snapshot.policy.problems:
        yield "InvalidSetting", problem


def _of_pods(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    groups, stranded = set(group_names(snapshot.cluster or {})), defaultdict[str, int](int)
    for pod in snapshot.pods if snapshot.is_live else ():
        if belongs_to(pod, snapshot.cluster) and not (is_head(pod) or is_deleting(pod)):
            stranded[label_of(pod, names.RAY_GROUP_LABEL)] += 1
    for group in sorted(stranded.keys() - groups - {""}):
        pods = counted(stranded[group], "pod")
        yield "StrandedPods", f"Worker group {group!r} is not in its spec, and still has {pods}."


def _of_sharing(
    snapshot: Snapshot, claim: Claim, sharers: dict[Server, list[str]], alike: int
) -> Iterator[tuple[str, str]]:
    is_exposed = names.KUBERAY_FINALIZER in finalizers_of(snapshot.cluster) and not claim.stored
    danger = " KubeRay's cleanup would purge it when this one is deleted." if is_exposed else ""
    if same := sharers[Server.SAME]:
        more = " and others" if alike > _NAMED + 1 else ""
        yield "SharedState", f"It shares {claim.state} with {', '.join(same)}{more}.{danger}"
    if unsure := sharers[Server.UNKNOWN]:
        yield (
            "MaybeSharedState",
            f"Its storage namespace is also that of {listing(unsure, _NAMED)}. "
            "Only Redis can tell whether they use the same server.",
        )
