"""Reading where a cluster keeps its state, into the claims that account for it."""

import time
from contextlib import suppress

from msgspec.structs import replace

from raywarden.cleanup.decide.record import has_missed_an_edit, having_seen
from raywarden.cleanup.model import Claim, Snapshot
from raywarden.cleanup.model.access import describe_access, missing_piece
from raywarden.cleanup.model.claim import claim_name
from raywarden.cleanup.model.claim_parts import ServiceRef
from raywarden.cleanup.model.snapshot import Manifest
from raywarden.platform.context import Context
from raywarden.platform.kube.api import NAMESPACES, SERVICES
from raywarden.platform.kube.environment import Unreadable
from raywarden.platform.kube.objects import (
    Obj,
    created_at,
    digest,
    mapping,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.redis.addresses import ServiceName, service_name
from raywarden.platform.redis.allowed import has_selector
from raywarden.platform.times import parse_time
from raywarden.ray.fault_tolerance import (
    State,
    head_edited_at,
    is_inside_head,
    is_managed_elsewhere,
    may_name_redis,
)
from raywarden.ray.head_settings import Head


def with_manifest(context: Context, snapshot: Snapshot) -> Snapshot:
    """With the claim that the cluster's present settings call for."""
    cluster, settings = snapshot.cluster or {}, context.settings
    if not snapshot.needs_claim:
        return _with_unswitched(context, replace(snapshot, manifest=Manifest()))
    running = snapshot.running_head
    try:
        head, state, in_use = _choose_head(context, snapshot, running)
    except Unreadable as error:
        return replace(
            snapshot, manifest=Manifest(problem=error, storage=_storage(context, cluster))
        )
    if is_inside_head(cluster, state.address, settings):
        return replace(snapshot, manifest=Manifest(storage=state.storage_namespace))
    name = claim_name(cluster, state)
    claim = next((each for each in snapshot.claims if each.name == name), None)
    if claim is None:
        claim = draft_claim(context, cluster, state)
    elif (
        snapshot.is_live
        or not claim.spec.service
        or claim.spec.service.namespace != snapshot.namespace
    ):
        claim = _with_service(context, claim)

    try:
        access, material = describe_access(head, tls=state.address.tls)
        problem: Unreadable | None = missing_piece(access, material)
    except Unreadable as error:
        access, material, problem = claim.spec.access, None, error
    # The Job's pod comes from the spec alone, and an earlier release recorded less of it.
    claim = claim.having(access=replace(claim.spec.access, pod=access.pod))
    # Without an edit, a difference seen at deletion comes from Secrets that are being deleted too,
    # and the record is the better witness.
    was_edited = not snapshot.is_live and has_missed_an_edit(claim, cluster)
    # Likewise, what the last head pod was given holds until the spec says otherwise.
    last_head = parse_time(claim.spec.heads_ended_at) or time.time()
    is_pods = not running and claim.spec.known_heads and head_edited_at(cluster) < last_head
    is_outdone = is_pods and access != claim.spec.access
    is_current = not claim.stored or ((snapshot.is_live or was_edited) and not is_outdone)
    if is_current:
        claim = having_seen(claim.having(access=access, unswitched=False), cluster)
    material = material if access == claim.spec.access else None
    manifest = Manifest(name, material, is_current and bool(material), problem, in_use)
    return replace(snapshot.with_claim(claim), manifest=manifest)


def _choose_head(
    context: Context, snapshot: Snapshot, running: Obj | None
) -> tuple[Head, State, str]:
    """The settings to record now, their state, and the claim on the running head's state.

    The pod shows what Ray got, and a spec that was edited since shows what the next head will get.
    """
    cluster, lookup = snapshot.cluster or {}, context.lookup(snapshot.namespace)
    views, in_use, problem = list[tuple[Head, State]](), "", None
    for spec_wins in (False, True) if running else (True,):
        head = Head(cluster, lookup, running, spec_wins=spec_wins)
        try:
            views.append((head, head.state(context.settings.cluster_domain)))
        except Unreadable as error:
            problem = error
        else:
            in_use = in_use if spec_wins else claim_name(cluster, views[0][1])
    if not views:
        raise problem or Unreadable
    claimed = {claim.name for claim in snapshot.claims}
    unclaimed = [view for view in views if claim_name(cluster, view[1]) not in claimed]
    if len(unclaimed) == 1 or (unclaimed and views[0][1] != views[-1][1]):
        return *unclaimed[0], in_use
    return *views[-1 if head_edited_at(cluster) >= created_at(running) else 0], in_use


def _storage(context: Context, cluster: Obj) -> str | None:
    with suppress(Unreadable):
        return Head(cluster, context.lookup(namespace_of(cluster))).storage()
    return None


def _with_unswitched(context: Context, snapshot: Snapshot) -> Snapshot:
    """With a claim that only lists what a head keeps in Redis without fault tolerance."""
    cluster, settings = snapshot.cluster or {}, context.settings
    is_in_scope = settings.watches(snapshot.namespace) and not is_managed_elsewhere(cluster)
    if not (snapshot.is_live and may_name_redis(cluster) and is_in_scope):
        return snapshot
    head = Head(cluster, context.lookup(snapshot.namespace))
    with suppress(Unreadable):
        state = head.state(settings.cluster_domain)
        is_claimed = any(claim.name == claim_name(cluster, state) for claim in snapshot.claims)
        if not (is_claimed or is_inside_head(cluster, state.address, settings)):
            claim = draft_claim(context, cluster, state).having(unswitched=True)
            with suppress(Unreadable):
                claim = claim.having(access=describe_access(head, tls=state.address.tls)[0])
            return snapshot.with_claim(claim)
    return snapshot


def with_namespaces(context: Context, snapshot: Snapshot) -> Snapshot:
    """A restore gives a namespace a new UID. Otherwise that means it is somebody else's."""
    ended = (claim for claim in snapshot.claims if not snapshot.cluster_of(claim))
    left = [claim for claim in ended if not (claim.status.settled or claim.spec.namespace_gone)]
    home = context.kube.get(NAMESPACES, "", snapshot.namespace) if left else None
    for claim in left:
        restore_ends = created_at(claim.stored) + context.settings.restore_grace
        if claim.is_restored and home and created_at(home) < restore_ends:
            claim = claim.having(namespace_uid=uid_of(home))
            if claim.spec.service and claim.spec.service.namespace == snapshot.namespace:
                claim = claim.having(
                    service=replace(claim.spec.service, namespace_uid=uid_of(home))
                )
            elif time.time() < restore_ends:
                claim = _with_service(context, claim)
        elif uid_of(home) != claim.spec.namespace_uid and not claim.is_restored:
            # On record, so that a later restore does not take a stranger's namespace for it.
            claim = claim.having(namespace_gone=True)
        snapshot = snapshot.with_claim(claim)
    return snapshot


def draft_claim(context: Context, cluster: Obj, state: State) -> Claim:
    home = uid_of(context.kube.get(NAMESPACES, "", namespace_of(cluster)))
    return _with_service(
        context, Claim.draft(cluster, state, time.time()).having(namespace_uid=home)
    )


def _with_service(context: Context, claim: Claim) -> Claim:
    """A Service that is missing stays on record: that is how its loss is recognised later."""
    host, home = claim.state.address.host, claim.spec.cluster.namespace
    name = service_name(host)
    # A pod's search path tries `pod.service` in its own namespace first.
    guess: ServiceName | None = name or (
        service_name(f"{host}.{home}.svc") if host.count(".") == 1 else None
    )
    service = guess and context.kube.get(SERVICES, guess.namespace, guess.name)
    if not (guess and service and (name or text(service, "spec", "clusterIP") == "None")):
        return claim
    uid = claim.spec.namespace_uid
    if guess.namespace != home:
        uid = uid_of(context.kube.get(NAMESPACES, "", guess.namespace))
    ref = ServiceRef(guess.namespace, guess.name, uid, selector_digest(service))
    return claim.having(service=ref if has_selector(service) else None)


def selector_digest(service: Obj | None) -> str:
    return digest(mapping(service, "spec", "selector"), length=12)
