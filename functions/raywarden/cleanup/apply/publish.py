"""Writing a claim's view, and serving what its tenant asks for there."""

import time
from contextlib import suppress

from raywarden.cleanup.apply.store import store, unless_refused
from raywarden.cleanup.decide.retention import granted, retained_on_request
from raywarden.cleanup.model import Claim, Snapshot
from raywarden.cleanup.model.views import Request, view_digest, view_of
from raywarden.cleanup.observe.credentials import read_namespace
from raywarden.platform import logs
from raywarden.platform.context import Context
from raywarden.platform.kube.api import CLAIMS, VIEWS, Gone
from raywarden.platform.kube.objects import Obj, annotations_of, label_of, owner_reference
from raywarden.platform.names import REQUEST_LABEL, Annotation
from raywarden.platform.setting_rules import parse_retention


def publish(context: Context, snapshot: Snapshot, claim: Claim) -> Claim:
    """A view that is refused is tried again when it next changes. It holds up nothing."""
    kube, view = context.kube, view_of(claim, context.settings)
    with unless_refused("cannot show the claim in its cluster's namespace"):
        if snapshot.cluster_of(claim) or read_namespace(context, claim):
            stored = kube.get(VIEWS, claim.spec.cluster.namespace, claim.name)
            # Only a view that may have to outlive its cluster is left for raywarden to delete.
            cluster = snapshot.cluster_of(claim) if snapshot.is_live else None
            owners = {"ownerReferences": [owner_reference(cluster)] if cluster else []}
            view["metadata"] = (stored or view)["metadata"] | owners
            (kube.replace if stored else kube.create)(VIEWS, view)
    return claim.having(published=view_digest(claim, context.settings))


def withdraw(context: Context, claim: Claim) -> None:
    """Before the claim goes, or nothing would remember the view."""
    with unless_refused("cannot delete the claim's view"):
        context.kube.delete_named(VIEWS, claim.spec.cluster.namespace, claim.name)


def _as_asked(context: Context, claim: Claim, request: Request, notes: Obj) -> Claim:
    """Raises `ValueError` for a duration that cannot be read."""
    if request is not Request.RETAIN:
        return granted(claim, request, time.time())
    span = notes.get(Annotation.RETAIN_FOR)
    seconds = None if span is None else parse_retention(span)
    return (
        claim
        if claim.status.settled
        else retained_on_request(claim, seconds, context.settings, time.time())
    )


def serve_request(context: Context, namespace: str, name: str) -> Claim | None:
    """The claim that has been made due. Only the namespace of its own cluster may ask."""
    view = context.kube.get(VIEWS, namespace, name)
    if not view or REQUEST_LABEL not in view["metadata"].get("labels", {}):
        return None
    body = context.kube.get(CLAIMS, context.settings.namespace, name)
    claim, asked = Claim.read(body) if body else None, label_of(view, REQUEST_LABEL)
    is_own = claim and claim.spec.cluster.namespace == namespace and read_namespace(context, claim)
    if claim and is_own and asked in list(Request):
        logs.info(f"namespace {namespace} asks for {asked}", claim=name)
        with suppress(ValueError):
            claim = store(context, _as_asked(context, claim, Request(asked), annotations_of(view)))
    annotations_of(view).pop(Annotation.RETAIN_FOR, None)
    del view["metadata"]["labels"][REQUEST_LABEL]
    with suppress(Gone):
        context.kube.replace(VIEWS, view)
    return claim if is_own else None
