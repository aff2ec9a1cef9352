"""Observe, decide, apply, until the step is to wait."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace as replace_setting

from msgspec.structs import replace

from raywarden.cleanup.apply.cluster import mark, release, report
from raywarden.cleanup.apply.step import apply
from raywarden.cleanup.apply.store import ClaimRefused, store
from raywarden.cleanup.decide import finalizers
from raywarden.cleanup.decide.step import abandon_step, next_step, record_step
from raywarden.cleanup.messages import notices
from raywarden.cleanup.model import Report, Snapshot, Step, Wait
from raywarden.cleanup.model.steps import Adopt, ClaimStep, Finish, NeedUsers, Release
from raywarden.cleanup.observe.credentials import open_session
from raywarden.cleanup.observe.step import awaited_claims, cluster_names, observe, read
from raywarden.cleanup.routes.direct import DIRECT_FAILURES, Session
from raywarden.platform import logs
from raywarden.platform.context import Context
from raywarden.platform.kube.api import KubeError
from raywarden.platform.kube.objects import Obj, is_deleting, is_held, namespace_of
from raywarden.platform.names import Function

Decide = Callable[[Snapshot, float], Step]

_MOST_STEPS_FOR_EACH_CLAIM = 100


def reconcile(
    context: Context,
    snapshot: Snapshot,
    decide: Decide = next_step,
    has_news: Callable[[], bool] = bool,
) -> Snapshot:
    """Between two claims of clusters that have gone, it stops if its caller `has_news`."""
    earlier = ""
    with closing(open_session(context)) as session:
        for _ in range(_MOST_STEPS_FOR_EACH_CLAIM * (len(snapshot.claims) + 1)):
            step = decide(snapshot, time.time())
            if isinstance(step, Wait):
                return snapshot
            if isinstance(step, NeedUsers) and not snapshot.cluster_of(step.claim):
                if earlier not in ("", step.claim.name) and has_news():
                    return snapshot
                earlier = step.claim.name
            snapshot = _take(context, session, snapshot, step).after(step)
    raise RuntimeError("the steps do not come to an end")


def _take(context: Context, session: Session, snapshot: Snapshot, step: Step) -> Snapshot:
    name = type(step).__name__
    try:
        if learnt := read(context, session, snapshot, step):
            return learnt
        (logs.info if context.kube.dry_run else logs.debug)(f"next step: {name}")
        if isinstance(step, Finish):
            session.close()
        return apply(context, session, snapshot, step)
    except DIRECT_FAILURES as error:
        if not isinstance(step, ClaimStep):
            raise
        session.close()
        return snapshot.learn(step.claim, failure=error)
    except ClaimRefused as refusal:
        logs.warning(str(refusal))
        return replace(snapshot, refusal=str(refusal))
    except KubeError:
        # What is done must not be done again because something else failed.
        for claim in (each for each in snapshot.claims if each.status.settled):
            with suppress(KubeError):
                store(context, claim)
        raise


def release_despite_dry_run(context: Context, namespace: str, name: str) -> None:
    """The one thing that RAYWARDEN_DRY_RUN still does: take our own finalizer off."""

    def decide(snapshot: Snapshot, now: float) -> Step:
        release_step = finalizers.release_from_ours(snapshot)
        step = abandon_step(snapshot, now) if release_step else Wait()
        return release_step if release_step and isinstance(step, Wait) else step

    if context.settings.dry_run and not context.real_kube.dry_run:
        real = _for_real(context)
        reconcile(real, observe(real, namespace, name), decide)


def reconcile_owner(context: Context, owner: Obj) -> None:
    """A deleted owner is let go once its last annotations are on its clusters' claims."""
    real, clusters = _for_real(context), []
    if not is_deleting(owner):
        for warning in notices.owner_warnings(owner, context.settings):
            report(context, warning)
    elif is_held(owner):
        found = (observe(real, namespace_of(owner), name) for name in cluster_names(real, owner))
        clusters = [reconcile(real, each, record_step) for each in found]
        for each in (c for c in clusters if any(claim.spec.kept_for_owner for claim in c.claims)):
            context.revisit(Function.FINALIZER_CLEANUP, each.namespace, each.name)
    awaited = awaited_claims(real, owner) if is_held(owner) and not is_deleting(owner) else []
    step = finalizers.owner_step(owner, context.settings, awaited=awaited, clusters=clusters)
    if isinstance(step, Adopt):
        marked = mark(context, step) or owner
        step = finalizers.owner_step(marked, context.settings, awaited=awaited, clusters=clusters)
        # Marks that cannot be taken off are no reason to keep holding it.
        step = finalizers.release_owner(marked) if isinstance(step, Adopt) and not awaited else step
    if isinstance(step, Report):
        report(real, step)
    elif isinstance(step, Release):
        try:
            release(real, step)
        except KubeError as error:
            if not error.is_final or is_deleting(owner):
                raise
            logs.info(f"the finalizer stays until the {owner['kind']} is deleted: {error}")


def _for_real(context: Context) -> Context:
    if not context.settings.dry_run:
        return context
    return Context(replace_setting(context.settings, dry_run=False), context.real_kube, context.bus)
