"""The one way in which a claim is written, and how a write can be refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from raywarden.cleanup.model import Claim
from raywarden.cleanup.model.claim_body import body_of, is_filed
from raywarden.platform import logs
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.kube.api import CLAIMS, KubeError, Stale
from raywarden.platform.kube.objects import finalizers_of
from raywarden.platform.names import CLAIM_FINALIZER


class ClaimRefused(KubeError):
    """By a quota, an admission policy or RBAC, so trying again will not help."""


@contextmanager
def unless_refused(what: str, *, quote: bool = True) -> Iterator[None]:
    """For a write that the cleanup can do without. A refusal may quote what was sent."""
    try:
        yield
    except KubeError as error:
        if not error.is_final:
            raise
        logs.warning(f"{what}: {error if quote else error.status}")


def store(context: Context, claim: Claim) -> Claim:
    """Guarded by the version that was read, so a decision made on a stale claim goes no further."""
    if not claim.is_unsaved:
        return claim
    write = context.kube.replace if claim.stored else context.kube.create
    try:
        return Claim.read(write(CLAIMS, body_of(claim, context.settings.namespace)))
    except KubeError as error:
        if isinstance(error, Stale) and not claim.stored:
            # It may be there without the labels that it was looked for by.
            refile(context, claim.name)
        if error.is_final:
            raise ClaimRefused(error.status, f"a claim cannot be stored: {error}") from None
        raise


def refile(context: Context, name: str) -> Claim | None:
    """Puts back the labels that a claim is found by."""
    home = context.settings.namespace
    body = context.kube.get(CLAIMS, home, name)
    claim = Claim.read(body) if body else None
    if claim and not is_filed(claim):
        context.kube.replace(CLAIMS, body_of(claim, home))
    return claim


def unguard(context: Context, claim: Claim) -> None:
    """Lets the claim be deleted without a function to report that."""

    def remove() -> None:
        body = context.kube.get(CLAIMS, context.settings.namespace, claim.name)
        if body and CLAIM_FINALIZER in finalizers_of(body):
            body["metadata"]["finalizers"].remove(CLAIM_FINALIZER)
            context.kube.replace(CLAIMS, body)

    until_fresh(remove)
