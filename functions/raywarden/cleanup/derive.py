"""Bringing a cluster's claims in line with its manifest."""

import time

from raywarden.cleanup.access import describe_access, missing_piece
from raywarden.cleanup.claim import Claim, Phase, claim_name
from raywarden.cleanup.credentials import keep_copy
from raywarden.cleanup.routes.allowed import has_selector
from raywarden.cleanup.visit import Visit, save
from raywarden.platform import logs, names
from raywarden.platform.addresses import service_name
from raywarden.platform.context import Context
from raywarden.platform.environment import Unreadable
from raywarden.platform.kube import NAMESPACES, SERVICES, KubeError
from raywarden.platform.objects import (
    Obj,
    generation_of,
    integer,
    is_deleting,
    is_head,
    is_held,
    label_of,
    text,
    uid_of,
)
from raywarden.ray.fault_tolerance import Head, State, is_inside_head, wants_claim


def refresh_claims(visit: Visit) -> str:
    """Stores the claim for the cluster's present settings, and says what is unreadable.

    Changes to the other claims are left for the caller to save.
    """
    cluster = visit.cluster
    if cluster is None:
        return ""
    # The label on a cluster that is no longer held says that its cleanup is not to start again.
    is_done = (
        is_deleting(cluster) and not is_held(cluster) and label_of(cluster, names.CLAIMED_LABEL)
    )
    problem = ""
    if wants_claim(cluster) and visit.context.settings.watches(visit.namespace) and not is_done:
        try:
            problem = _refresh_current(visit, cluster)
        except Unreadable as error:
            problem = str(error)
    for claim in visit.own_claims:
        _record(visit, claim)
    return problem


def draft_claim(context: Context, cluster: Obj, state: State) -> Claim:
    claim = Claim.draft(cluster, state, context.settings.namespace)
    claim.set_spec(namespaceUID=uid_of(context.kube.get(NAMESPACES, "", claim.namespace)))
    claim.enter(Phase.ACTIVE, time.time())
    _record_service(context, claim)
    return claim


def _refresh_current(visit: Visit, cluster: Obj) -> str:
    context, is_live = visit.context, not is_deleting(cluster)
    head = Head(cluster, visit.lookup, next(filter(is_head, visit.owned_pods), None))
    state = head.state(context.settings.cluster_domain)
    if is_inside_head(cluster, state.address, context.settings):
        return ""
    name = claim_name(cluster, state)
    claim = next((each for each in visit.own_claims if each.name == name), None)
    is_new = claim is None
    if claim is None:
        claim = draft_claim(context, cluster, state)
        visit.claims.append(claim)
    elif is_live or text(claim.service, "namespace") not in ("", claim.namespace):
        _record_service(context, claim)

    try:
        access, material = describe_access(head, tls=state.address.tls)
        problem = missing_piece(access, material)
    except Unreadable as error:
        access, material, problem = claim.access, {}, str(error)
    # Deletion raises the generation by one. Without a real edit, a difference seen now comes from
    # Secrets that are being deleted too, and the record is the better witness.
    was_edited = generation_of(cluster) > integer(claim.status, "observedGeneration") + 1
    is_current = is_live or is_new or was_edited
    if is_current:
        claim.set_spec(access=access)
    if access == claim.access:
        visit.material[name] = material
    if is_current:
        claim.set_status(observedGeneration=generation_of(cluster))
        _record(visit, claim)
        save(context, claim)
        try:
            keep_copy(context, claim, material)
        except KubeError as error:
            if not error.is_refusal:
                raise
            logs.warning("the copy of the credentials was refused", status=error.status)
    return problem


def _record(visit: Visit, claim: Claim) -> None:
    is_live = not is_deleting(visit.cluster)
    if visit.record_annotations(claim) and is_live:
        claim.come_back_at(None)
    if is_live:
        claim.record_heads(visit.heads_of(claim))
        claim.set_status(observedGeneration=generation_of(visit.cluster))


def _record_service(context: Context, claim: Claim) -> None:
    """A Service that is missing stays on record: that is how its loss is recognised later."""
    name = service_name(claim.state.address.host)
    service = name and context.kube.get(SERVICES, name.namespace, name.name)
    if not name or not service:
        return
    record = None
    if has_selector(service):
        home = claim.namespace_uid
        if name.namespace != claim.namespace:
            home = uid_of(context.kube.get(NAMESPACES, "", name.namespace))
        record = {"namespace": name.namespace, "name": name.name, "namespaceUID": home}
    claim.set_spec(service=record)
