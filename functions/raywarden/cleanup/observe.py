"""Every read of the cleanup, into a Snapshot. Nothing here writes."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, partial

from msgspec.structs import replace

from raywarden.cleanup import kuberay_job, steps
from raywarden.cleanup.access import describe_access, missing_piece
from raywarden.cleanup.claim import (
    Claim,
    Outcome,
    Phase,
    ServiceRef,
    claim_name,
    cluster_selector,
    owner_selector,
    storage_selector,
)
from raywarden.cleanup.kuberay_job import KubeRayJob, Stage
from raywarden.cleanup.policy import recorded_annotations
from raywarden.cleanup.routes.allowed import has_selector
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, Session, connect
from raywarden.cleanup.routes.job_spec import JobReport, judge_job
from raywarden.cleanup.sharing import Server, Sharer, User, compare_servers, may_share, need_of
from raywarden.cleanup.snapshot import Manifest, RedisService, Snapshot
from raywarden.platform import names
from raywarden.platform.addresses import ServiceName, service_name
from raywarden.platform.context import Context
from raywarden.platform.environment import Unreadable
from raywarden.platform.kube import (
    CLAIMS,
    EVENTS,
    JOBS,
    NAMESPACES,
    OWNERS,
    PODS,
    RAY_CLUSTERS,
    SERVICES,
)
from raywarden.platform.objects import (
    Obj,
    finalizers_of,
    generation_of,
    is_deleting,
    is_head,
    is_owned_by,
    mapping,
    name_of,
    namespace_of,
    owner_of,
    text,
    uid_of,
    version_of,
)
from raywarden.platform.settings import RouteChoice
from raywarden.ray.fault_tolerance import (
    Head,
    State,
    cluster_behind,
    is_inside_head,
    pins_storage,
    uses_redis,
)
from raywarden.ray.pods import list_pods


def observe(context: Context, namespace: str, name: str) -> Snapshot:
    snapshot = _with_pods(context, look_up(context, namespace, name))
    snapshot = _with_manifest(context, snapshot).with_all_recorded()
    leases = (c.name for c in snapshot.claims if c.next_attempt == context.leases.get(c.name))
    return replace(snapshot, kuberay=_kuberay_job(context, snapshot), own_leases=frozenset(leases))


def look_up(context: Context, namespace: str, name: str) -> Snapshot:
    """Claims first. Read the other way round, the claim of a cluster that is created in between
    would seem to have lost its cluster."""
    selector = cluster_selector(namespace, name)
    claims = context.kube.cached(CLAIMS, context.settings.namespace, labels=selector)
    snapshot = Snapshot(context.settings, namespace, name, claims=tuple(map(Claim.read, claims)))
    return _with_cluster(context, snapshot)


def read(
    context: Context, session: Session, snapshot: Snapshot, step: steps.Step
) -> Snapshot | None:
    """None for a step that is not a read."""
    match step:
        case steps.NeedManifest():
            return _with_manifest(context, snapshot).with_all_recorded()
        case steps.NeedPurgePods():
            labels = f"job-name in ({','.join(snapshot.purge_jobs)})"
            pods = context.kube.scan(PODS, snapshot.namespace, labels=labels)
            return replace(snapshot, purge_pods=tuple(filter(kuberay_job.can_run, pods)))
        case steps.NeedJob(claim):
            return snapshot.learn(claim, job=_job(context, claim))
        case steps.NeedService(claim):
            return snapshot.learn(claim, service=_service(context, claim))
        case steps.NeedPeers(claim):
            return snapshot.learn(claim, peers=_peers(context, claim))
        case steps.NeedUsers(claim):
            asked_at = time.time()
            return snapshot.learn(claim, asked_at=asked_at, users=_users(context, snapshot, claim))
        case steps.NeedSharers(claim, may_dial):
            return _with_sharers(context, snapshot, claim, may_dial=may_dial)
        case steps.NeedEvictionPolicy(claim):
            policies = session.server(snapshot, claim).eviction_policies()
            return snapshot.learn(claim, eviction_policies=frozenset(policies))
        case steps.NeedKeys(claim):
            return snapshot.learn(claim, keys=len(session.find(snapshot, claim).names))
        case steps.WatchForWriters(claim, seconds):
            session.begin_watch(snapshot, claim, seconds)
            # However slow the second answer, a head that it misses shows in the watch.
            return snapshot.learn(claim, is_watched=True, users=None, sharers=None, is_leased=False)
    return None


def cluster_names(context: Context, owner: Obj) -> list[str]:
    """A claim may outlive its cluster, and a cluster may have none yet."""
    kube, uid = context.kube, uid_of(owner)
    clusters = kube.cached(RAY_CLUSTERS, namespace_of(owner), labels=f"!{names.CLAIMED_LABEL}")
    claims = kube.cached(CLAIMS, context.settings.namespace, labels=owner_selector(uid))
    owned = {name_of(cluster) for cluster in clusters if is_owned_by(cluster, uid)}
    return sorted(owned | {Claim.read(body).cluster.name for body in claims})


def has_awaited_claim(context: Context, owner: Obj) -> bool:
    labels = owner_selector(uid_of(owner))
    found = context.kube.scan(CLAIMS, context.settings.namespace, labels=labels)
    return any(Claim.read(body).is_awaited for body in found)


def _with_cluster(context: Context, snapshot: Snapshot) -> Snapshot:
    cluster = context.kube.get(RAY_CLUSTERS, snapshot.namespace, snapshot.name)
    ref, owner = owner_of(cluster, *OWNERS), None
    if names.is_object_name(ref.get("name")):
        owner = context.kube.get(OWNERS[ref["kind"]], snapshot.namespace, ref["name"])
    return replace(
        snapshot, cluster=cluster, owner=owner if uid_of(owner) == ref.get("uid") else None
    )


def _with_pods(context: Context, snapshot: Snapshot) -> Snapshot:
    cluster, since = snapshot.cluster, None
    if not (snapshot.claims or snapshot.needs_claim or snapshot.is_waiting):
        return snapshot
    if cluster and len(snapshot.own_claims) == len(snapshot.claims):
        since = version_of(cluster) if is_deleting(cluster) else ""
    pods = list_pods(context, snapshot.namespace, snapshot.name, since, uid_of(cluster))
    # A head whose labels were taken off is no less alive.
    recorded = {head.uid: head.name for claim in snapshot.claims for head in claim.head_pods}
    for uid in recorded.keys() - set(map(uid_of, pods)):
        pod = context.kube.get(PODS, snapshot.namespace, recorded[uid])
        pods += [pod] if pod and uid_of(pod) == uid else []
    return replace(snapshot, pods=tuple(pods))


def _with_manifest(context: Context, snapshot: Snapshot) -> Snapshot:
    """With the claim that the cluster's present settings call for."""
    cluster, settings = snapshot.cluster or {}, context.settings
    if not snapshot.needs_claim:
        return replace(snapshot, manifest=Manifest())
    running = next(filter(is_head, snapshot.owned_pods), None)
    head = Head(cluster, context.lookup(snapshot.namespace), running)
    try:
        state = head.state(settings.cluster_domain)
    except Unreadable as error:
        return replace(snapshot, manifest=Manifest(problem=error))
    if is_inside_head(cluster, state.address, settings):
        return replace(snapshot, manifest=Manifest())
    name = claim_name(cluster, state)
    claim = next((each for each in snapshot.claims if each.name == name), None)
    if claim is None:
        claim = _draft(context, cluster, state)
    elif snapshot.is_live or not claim.service or claim.service.namespace != snapshot.namespace:
        claim = _with_service(context, claim)

    try:
        access, material = describe_access(head, tls=state.address.tls)
        problem: Unreadable | None = missing_piece(access, material)
    except Unreadable as error:
        access, material, problem = claim.access, None, error
    # Deletion raises the generation by one. Without a real edit, a difference seen now comes from
    # Secrets that are being deleted too, and the record is the better witness.
    was_edited = generation_of(cluster) > claim.observed_generation + 1
    is_current = snapshot.is_live or not claim.stored or was_edited
    if is_current:
        claim = replace(claim, access=access, observed_generation=generation_of(cluster))
    material = material if access == claim.access else None
    manifest = Manifest(name, material, is_current and bool(material), problem)
    return replace(snapshot.with_claim(claim), manifest=manifest)


def _draft(context: Context, cluster: Obj, state: State) -> Claim:
    home = uid_of(context.kube.get(NAMESPACES, "", namespace_of(cluster)))
    return _with_service(
        context, replace(Claim.draft(cluster, state, time.time()), namespace_uid=home)
    )


def _with_service(context: Context, claim: Claim) -> Claim:
    """A Service that is missing stays on record: that is how its loss is recognised later."""
    host, home = claim.state.address.host, claim.cluster.namespace
    name = service_name(host)
    # A pod's search path tries `pod.service` in its own namespace first.
    guess: ServiceName | None = name or (
        service_name(f"{host}.{home}.svc") if host.count(".") == 1 else None
    )
    service = guess and context.kube.get(SERVICES, guess.namespace, guess.name)
    if not (guess and service and (name or text(service, "spec", "clusterIP") == "None")):
        return claim
    uid = claim.namespace_uid
    if guess.namespace != home:
        uid = uid_of(context.kube.get(NAMESPACES, "", guess.namespace))
    ref = ServiceRef(guess.namespace, guess.name, uid)
    return replace(claim, service=ref if has_selector(service) else None)


def _service(context: Context, claim: Claim) -> RedisService:
    kube, ref, name = context.kube, claim.service, claim.service or claim.service_name
    if ref and uid_of(kube.get(NAMESPACES, "", ref.namespace)) != ref.namespace_uid:
        return RedisService.GONE_WITH_NAMESPACE
    exists = name and kube.get(SERVICES, name.namespace, name.name)
    return RedisService.PRESENT if exists else RedisService.MISSING


def _job(context: Context, claim: Claim) -> JobReport | None:
    if not claim.job:
        return None
    kube, namespace, uid = context.kube, claim.cluster.namespace, claim.job.uid
    job, refusal = kube.get(JOBS, namespace, claim.job.name), ""
    labels = f"batch.kubernetes.io/controller-uid={uid}"
    pods = kube.cached(PODS, namespace, labels=labels) if job else []
    if job and not pods:
        fields = f"involvedObject.uid={uid},reason=FailedCreate"
        for event in kube.scan(EVENTS, namespace, fields=fields):
            # The pod's random name would make every refusal look like news.
            refusal = text(event, "message").rpartition("is forbidden: ")[2][:300]
    return judge_job(claim.job, job, pods, refusal)


def _kuberay_job(context: Context, snapshot: Snapshot) -> KubeRayJob:
    cluster, namespace = snapshot.cluster or {}, snapshot.namespace
    is_marked = names.KUBERAY_FINALIZER in finalizers_of(cluster)
    # The operator takes its finalizer off when its Job ends.
    is_in_trouble = any(each.job or each.outcome is Outcome.FAILED for each in snapshot.own_claims)
    has_pod = any(map(kuberay_job.is_its_pod, snapshot.pods))
    if not (snapshot.is_waiting and (is_marked or is_in_trouble or has_pod)):
        return KubeRayJob()
    job = context.kube.get(JOBS, namespace, kuberay_job.job_name(cluster))
    if job and is_owned_by(job, uid_of(cluster)):
        template, state = mapping(job, "spec", "template"), None
        pod = template | {"metadata": mapping(template, "metadata") | {"namespace": namespace}}
        with suppress(Unreadable):
            head = Head(cluster_behind(pod), context.lookup(namespace))
            state = head.state(context.settings.cluster_domain)
        return KubeRayJob(kuberay_job.stage_of(job), job, state)
    if not is_marked or context.settings.take_over:
        return KubeRayJob()
    found = context.kube.get(NAMESPACES, "", namespace)
    return KubeRayJob(Stage.EXPECTED if found and not is_deleting(found) else Stage.NONE)


def _peers(context: Context, claim: Claim) -> tuple[Claim, ...]:
    """No older than `claim`, so of two claims written at once, at least one sees the other."""
    labels, namespace = storage_selector(claim.storage_namespace), context.settings.namespace
    found = context.kube.cached_after(CLAIMS, claim.stored, labels=labels, namespace=namespace)
    return tuple(peer for peer in map(Claim.read, found) if may_share(claim, peer))


def _users(context: Context, snapshot: Snapshot, claim: Claim) -> tuple[User, ...]:
    """From every cluster, since no label that a tenant can write may hide one. Cleanups that wait
    at the same time share one list, or deleting a fleet would list the fleet once for each."""
    since = version_of(snapshot.cluster_of(claim) or claim.stored) if claim.is_pinned else None
    found = context.fleet_read.ask((claim.storage_namespace, since), partial(_read_fleet, context))
    return tuple(user for user in found if user.state.storage_namespace == claim.storage_namespace)


def _read_fleet(context: Context, questions: list[tuple[str, str | None]]) -> list[User]:
    """Each question is a storage namespace and, if heads count, the version they must reach."""
    storages = {storage for storage, _ in questions}
    clusters: Iterator[tuple[Obj, list[Obj]]] = (
        (each, []) for each in context.kube.scan(RAY_CLUSTERS) if uses_redis(each)
    )
    users = list(_users_among(context, clusters, storages))
    if versions := [version for _, version in questions if version is not None]:
        # A head may have outlived a cluster that raywarden never saw, or an edit of its cluster.
        since = max(versions, key=lambda each: (len(each), each))
        heads = context.kube.cached(PODS, labels=names.HEAD_SELECTOR, since=since)
        users += _users_among(context, ((cluster_behind(each), [each]) for each in heads), storages)
    return users


def _users_among(
    context: Context, candidates: Iterator[tuple[Obj, list[Obj]]], storages: Collection[str]
) -> Iterator[User]:
    """A cluster whose settings cannot be read counts only through its claims."""
    lookup_in = cache(context.lookup)
    for cluster, heads in candidates:
        if pins_storage(cluster) or uid_of(cluster) in storages:
            head = Head(cluster, lookup_in(namespace_of(cluster)))
            with suppress(Unreadable):
                if head.storage() in storages:
                    state = head.state(context.settings.cluster_domain)
                    if not is_inside_head(cluster, state.address, context.settings):
                        yield User(cluster, state, heads)


def _with_sharers(
    context: Context, snapshot: Snapshot, claim: Claim, *, may_dial: bool
) -> Snapshot:
    facts, peers, sharers = snapshot.facts(claim), _peers(context, claim), []
    others = {peer.name: peer for peer in peers}
    for user in facts.users or ():
        if (
            uid_of(user.cluster) != claim.cluster.uid
            and claim_name(user.cluster, user.state) not in others
        ):
            draft = _draft(context, user.cluster, user.state).with_heads(user.heads)
            draft = replace(draft, annotations=recorded_annotations(user.cluster))
            others |= {draft.name: draft} if may_share(claim, draft) else {}
    for other in others.values():
        if sharer := _sharer(context, snapshot, claim, other, may_dial=may_dial):
            sharers.append(sharer)
            # Each costs several reads, and a claim that is leaving needs only one heir.
            if sharer.can_inherit and claim.phase in (Phase.CLEANING, Phase.OWED):
                break
    if facts.is_watched and snapshot.cluster_of(claim):
        # `retain` may have been set while the keys were scanned or watched.
        latest = _with_cluster(context, snapshot)
        snapshot = latest.with_all_recorded() if latest.cluster_of(claim) else snapshot
    return snapshot.learn(claim, peers=peers, sharers=tuple(sharers))


def _sharer(
    context: Context, ours: Snapshot, claim: Claim, other: Claim, *, may_dial: bool
) -> Sharer | None:
    theirs = look_up(context, other.cluster.namespace, other.cluster.name)
    if not other.stored:
        # It may have been claimed since, and even have left.
        other = next((each for each in theirs.claims if each.name == other.name), other)
    theirs = theirs.with_claim(other)
    other, cluster = theirs.recorded(other), theirs.cluster_of(other)
    need = need_of(other, cluster, context.settings) or need_of(
        other, cluster, context.settings, has_head=bool(_with_pods(context, theirs).heads_of(other))
    )
    server = compare_servers(claim, other)
    routes = (each.policy(context.settings).route for each in (claim, other))
    if (
        need
        and server is Server.UNKNOWN
        and may_dial
        and other.stored
        and RouteChoice.JOB not in routes
    ):
        with (
            suppress(*DIRECT_FAILURES),
            connect(context, ours, claim) as one,
            connect(context, theirs, other) as two,
        ):
            # Both connections are open, so a restart between the two answers cannot go unnoticed.
            first, second = one.identity(), two.identity()
            if first and second and (first == second or first.isdisjoint(second)):
                server = Server.SAME if first == second else Server.DIFFERENT
    return Sharer(other, cluster, need, server) if need and server is not Server.DIFFERENT else None
