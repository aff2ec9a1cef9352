"""Changing a claim: directly, or for a tenant by a request on its view."""

import time
from collections.abc import Callable
from contextlib import suppress

from raywarden.cleanup.apply.store import store
from raywarden.cleanup.model import Claim
from raywarden.cleanup.model.views import Request
from raywarden.cli.shared.connection import Connection
from raywarden.platform.context import until_fresh
from raywarden.platform.kube.api import CLAIMS, VIEWS, KubeError
from raywarden.platform.kube.objects import Obj, text
from raywarden.platform.names import REQUEST_LABEL

# A sweep and a cold start.
PATIENCE = 30


def ask(connection: Connection, claim: Claim, request: Request, notes: Obj | None = None) -> Claim:
    marks = {"metadata": {"labels": {REQUEST_LABEL: request}, "annotations": notes or {}}}
    path = VIEWS.path(claim.spec.cluster.namespace, claim.name)
    return Claim.read(connection.kube.request("PATCH", path, marks))


def change(connection: Connection, claim: Claim, edit: Callable[[Claim], Claim]) -> Claim:
    """Raises `Gone` if the claim has ended."""
    context = connection.context(dry_run=False)
    path = CLAIMS.path(context.settings.namespace, claim.name)
    return until_fresh(lambda: store(context, edit(Claim.read(context.kube.request("GET", path)))))


def comes_about(condition: Callable[[], object], patience: float = PATIENCE) -> bool:
    give_up_at = time.monotonic() + patience
    while not condition():
        if time.monotonic() > give_up_at:
            return False
        time.sleep(0.2)
    return True


def own_name(connection: Connection) -> str:
    """Empty where the API server will not say."""
    with suppress(KubeError):
        review = connection.kube.request(
            "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}
        )
        return text(review, "status", "userInfo", "username")[:200]
    return ""
