"""`raywarden detach`: the step of uninstalling that takes raywarden's marks off everything."""

import sys
from functools import partial
from pathlib import Path

import click

from raywarden.cleanup.apply.store import unguard
from raywarden.cleanup.decide import expiry, fresh_start
from raywarden.cleanup.decide.step import abandon_step
from raywarden.cleanup.model.claim import Claim
from raywarden.cleanup.model.claim_parts import Phase
from raywarden.cleanup.model.snapshot import Snapshot
from raywarden.cleanup.model.steps import Step, Wait
from raywarden.cleanup.observe.step import observe
from raywarden.cleanup.reconcile import reconcile
from raywarden.cli.install.drain_uninstall import finish_drains
from raywarden.cli.install.uninstaller import stand_by
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import (
    confirm,
    output_option,
    print_json,
    printable,
    report_option,
    write_report,
    yes_option,
)
from raywarden.platform import names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.kube.api import OWNERS, RAY_CLUSTERS, SECRETS, KubeError, Resource
from raywarden.platform.kube.objects import (
    Obj,
    counted,
    finalizers_of,
    label_of,
    name_of,
    namespace_of,
)
from raywarden.platform.settings import Settings

_ADVICE = (
    "raywarden no longer cleans Redis. If KubeRay's own cleanup is off, switch it back on: remove "
    f"{names.KUBERAY_CLEANUP_VARIABLE}=false from the operator."
)


@click.command()
@yes_option
@click.option("--when-uninstalled", is_flag=True, hidden=True)
@report_option
@output_option
@with_connection
def detach(
    connection: Connection, yes: bool, when_uninstalled: bool, report_to: Path | None, output: str
) -> None:
    """Remove raywarden's finalizers, labels and TTLs.

    Every way of uninstalling runs this in the cluster. Stop the functions first, or they put
    everything back. It covers every namespace, purges nothing and keeps the claims. Pods that were
    hidden for a drain get their label back. While a drain that has begun goes on, it exits 1.

    \b
    Examples:
      raywarden detach
      RAYWARDEN_DIRECT_HOSTS=cache.example raywarden detach --yes
    """
    if when_uninstalled:
        stand_by(connection.context(dry_run=False), lambda: _detach(connection, None, output))
        return
    connection.require_administrator()
    confirm("Remove raywarden's finalizers, labels and TTLs in every namespace?", yes=yes)
    sys.exit(0 if _detach(connection, report_to, output) else 1)


def _detach(connection: Connection, report_to: Path | None, output: str) -> bool:
    context = connection.context(dry_run=False)
    failures: list[str] = []
    kept: list[str] = []
    for claim in connection.claims():
        try:
            failure = until_fresh(partial(_close_claim, context, claim))
        except KubeError as error:
            failure = str(error)
        if failure:
            failures.append(f"{claim.state}: {failure}")
    # Only now, since closing one claim may write the others of its cluster.
    for claim in filter(lambda each: each.is_guarded, connection.claims()):
        try:
            unguard(context, claim)
        except KubeError as error:
            failures.append(f"claim {claim.name}: {error}")
    for claim in (each for each in connection.claims() if each.spec.access.pieces):
        try:
            kept += _drop_copy_unless_needed(context, claim)
        except KubeError as error:
            failures.append(f"the copied credentials of claim {claim.name}: {error}")
    detached = 0
    for resource in (RAY_CLUSTERS, *OWNERS.values()):
        for obj in list(filter(_marks, context.kube.scan_if_served(resource, metadata_only=True))):
            try:
                until_fresh(partial(_unmark, context, resource, obj))
                detached += 1
            except KubeError as error:
                failures.append(f"{resource.kind} {namespace_of(obj)}/{name_of(obj)}: {error}")
    failures += finish_drains(context)

    lines = [f"Detached {counted(detached, 'object')}.", *map(printable, failures)]
    if kept:
        home = context.settings.namespace
        lines += [f"These Secrets in {home} stay, for owed or retained claims: {', '.join(kept)}"]
    lines += [_ADVICE]
    write_report(report_to, "\n".join(lines))
    if output == "json":
        print_json({"detached": detached, "failures": failures, "keptSecrets": kept})
    else:
        click.echo("\n".join(lines))
    return not failures


def _close_claim(context: Context, listed: Claim) -> str:
    def next_step(snapshot: Snapshot, now: float) -> Step:
        clearing = (
            expiry.clear(snapshot, each) for each in snapshot.claims if each.name == listed.name
        )
        step = Wait() if snapshot.refusal else abandon_step(snapshot, now)
        return (
            step if snapshot.refusal or not isinstance(step, Wait) else next(clearing, None) or step
        )

    snapshot = observe(context, listed.spec.cluster.namespace, listed.spec.cluster.name)
    snapshot = reconcile(context, snapshot, next_step)
    return snapshot.refusal or snapshot.facts(listed).ttl_error or ""


def _drop_copy_unless_needed(context: Context, claim: Claim) -> list[str]:
    """The copy's name, if it stays. A later install copies a live cluster's again."""
    copy = context.kube.get(SECRETS, context.settings.namespace, claim.name)
    is_listed = claim.status.phase is not Phase.ACTIVE and not claim.status.settled
    if copy and not (is_listed or claim.status.key_ttl):
        context.kube.delete(SECRETS, copy)
        return []
    return [claim.name] if copy else []


def _marks(obj: Obj | None) -> Obj:
    """The change of metadata that takes them off."""
    change = fresh_start.marks(obj, [], Settings())
    if names.FINALIZER in finalizers_of(obj):
        change["finalizers"] = [each for each in finalizers_of(obj) if each != names.FINALIZER]
    if label_of(obj, names.CLAIMED_LABEL):
        change["labels"] = change.get("labels", {}) | {names.CLAIMED_LABEL: None}
    return change


def _unmark(context: Context, resource: Resource, listed: Obj) -> None:
    obj = context.kube.get(resource, namespace_of(listed), name_of(listed))
    if obj and (change := _marks(obj)):
        context.kube.patch(resource, obj, {"metadata": change})
