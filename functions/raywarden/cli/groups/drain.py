"""`raywarden drain`: retire worker groups, and follow their pods until they are gone."""

import sys
from collections.abc import Callable
from functools import partial

import click

from raywarden.cli.groups import drain_edits
from raywarden.cli.groups.drain_preview import CannotAsk, work_on
from raywarden.cli.groups.drain_watch import Follower
from raywarden.cli.shared.connection import Connection, with_connection
from raywarden.cli.shared.output import (
    confirm,
    output_option,
    print_json,
    printable,
    say,
    yes_option,
)
from raywarden.cli.shared.targets import kind_of
from raywarden.platform import names
from raywarden.platform.context import Context, until_fresh
from raywarden.platform.eventing.bus import Bus
from raywarden.platform.kube.api import (
    RAY_CLUSTERS,
    REVISIONS,
    SERVICE_ACCOUNTS,
    KubeError,
    Resource,
)
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    counted,
    listing,
    mapping,
    name_of,
    namespace_of,
    owner_of,
)
from raywarden.platform.names import Annotation
from raywarden.platform.settings import Settings
from raywarden.platform.times import format_duration
from raywarden.ray.groups import group_names, multi_host_groups
from raywarden.worker_groups.account import ACCOUNT, NO_ACCOUNT, takes_kubernetes_tokens
from raywarden.worker_groups.baseline import BASELINE, groups_without_pods
from raywarden.worker_groups.consent import fold, isolates_by_label
from raywarden.worker_groups.decide import is_guarded
from raywarden.worker_groups.drains import CANNOT_HIDE, needs_hiding
from raywarden.worker_groups.observe import every_pod
from raywarden.worker_groups.snapshot import workers_by_group
from raywarden.worker_groups.timeouts import drain_timeout, parse_timeout, written_timeouts
from raywarden.worker_groups.verdict import cannot_hide_slices, recreates_pods

_INTERRUPTED = 130
_GITOPS_PREFIXES = (
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
)


def _check_timeout(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    try:
        parse_timeout("off" if value is None else value)
    except ValueError:
        raise click.BadParameter("must be off, or a duration such as 90s or 2h") from None
    return value


@click.command()
@click.argument("name", metavar="[raycluster/]CLUSTER")
@click.argument("named", metavar="GROUP...", nargs=-1, required=True)
@click.option(
    "--timeout",
    callback=_check_timeout,
    help="Delete these groups' pods that are busy this long after the drain began, or `off`.",
)
@click.option("--dry-run", is_flag=True, help="Only show what runs on the groups.")
@click.option("--no-wait", is_flag=True, help="Return once the drain has been asked for.")
@yes_option
@output_option
@with_connection
def drain(
    connection: Connection,
    name: str,
    named: tuple[str, ...],
    timeout: str | None,
    dry_run: bool,
    no_wait: bool,
    yes: bool,
    output: str,
) -> None:
    """Retire worker groups without losing their work.

    It takes the groups out of the RayCluster's spec. raywarden then keeps new work off their pods,
    and deletes each when Ray says that it is empty. Run it again to follow a drain, or to give it
    a timeout. Under GitOps, make the change in Git instead.

    \b
    Examples:
      raywarden drain -n team-a my-cluster old-gpus --dry-run
      raywarden drain -n team-a raycluster/my-cluster old-gpus old-cpus --timeout 2h --yes
    """
    if not connection.namespace:
        raise click.UsageError("name the cluster's namespace with -n")
    # Not the installation's settings: a tenant may not read them.
    context = Context(Settings(), connection.kube, Bus({}))
    cluster, groups = _find(context, connection.namespace, name, list(named))
    name = name_of(cluster)
    pods = every_pod(context, cluster)
    _check(context, cluster, groups, pods)
    rows = _preview(context, cluster, groups, pods)
    edited = {"metadata": drain_edits.consent(cluster, groups, timeout, gate=False)["metadata"]}
    timed = edited if Annotation.DRAIN_TIMEOUT in annotations_of(edited) else cluster
    timeouts = (drain_timeout(timed, group) for group in groups)
    seconds = min((each for each in timeouts if each is not None), default=None)
    _say_timeouts(timed, groups)
    _warn_of_gitops(cluster)

    def finish(result: str, *messages: str) -> None:
        if output == "json":
            about = {"namespace": connection.namespace, "name": name, "groups": groups}
            found = {"timeoutSeconds": seconds, "pods": rows, "result": result}
            print_json(about | found | {"messages": messages})
        else:
            click.echo("\n".join(map(printable, messages)))

    if dry_run:
        finish("planned", "Nothing was changed.")
        return
    confirm(
        f"Retire [{listing(groups)}] from RayCluster {name}? A drain cannot be undone.", yes=yes
    )
    follower = Follower(context, cluster, groups)
    follow = f"raywarden explain -n {connection.namespace} {name}"
    _start(context, follower, groups, timeout, is_v1=needs_hiding(cluster, pods))
    if no_wait:
        finish("started", f"The groups have left the spec. Follow their drain with: {follow}")
        return
    try:
        endings = follower.await_end() if rows else None
    except KeyboardInterrupt:
        say(f"Stopped watching. The drain goes on; follow it with: {follow}")
        sys.exit(_INTERRUPTED)
    if not rows:
        finish("drained", "The groups had no pod, and have left the spec.")
    elif endings is None:
        finish("unconfirmed", "No pod is left, but no Event was seen that says how they ended.")
    else:
        was_cut_short = any(each["type"] == "Warning" for each in endings)
        finish("forced" if was_cut_short else "drained", *(each["message"] for each in endings))


def _find(context: Context, namespace: str, first: str, rest: list[str]) -> tuple[Obj, list[str]]:
    """The cluster and the groups, from NAME, KIND/NAME or KIND NAME and the words that follow."""

    def get(name: str) -> Obj | None:
        is_name = names.is_object_name(name)
        return context.kube.get(RAY_CLUSTERS, namespace, name) if is_name else None

    written, _, name = first.rpartition("/")
    # Many a cluster is named raycluster, and it must never be taken for a kind.
    if not written and kind_of(name) and len(rest) > 1 and not get(name):
        written, name, *rest = name, *rest
    if written and kind_of(written) != RAY_CLUSTERS.kind:
        raise click.UsageError(
            printable(f"only a raycluster can be drained, not a {written}. ")
            + "`kubectl get rayclusters` lists them, those of RayJobs too"
        )
    if not (cluster := get(name)):
        raise click.ClickException(printable(f"there is no RayCluster {name} in {namespace}"))
    return cluster, list(dict.fromkeys(rest))


def _check(context: Context, cluster: Obj, groups: list[str], pods: list[Obj]) -> None:
    present = group_names(cluster)
    known = sorted({*present, *workers_by_group(cluster, pods)})
    slices = multi_host_groups(cluster).intersection(groups) - set(groups_without_pods(cluster))
    problem = ""
    if missing := [group for group in groups if group not in known]:
        problem = f"has no worker group {listing(missing)}. It has [{listing(known)}]"
    elif any("," in group or group != group.strip() or not group for group in groups):
        problem = f"has a group whose name {Annotation.DRAIN} cannot hold"
    elif not is_guarded(cluster):
        problem = "is being deleted, or another controller manages it"
    elif owner := owner_of(cluster, "RayService"):
        problem = (
            f"belongs to RayService {owner.get('name')}. Remove the group there, and KubeRay "
            "moves the service to a new cluster"
        )
    elif recreates_pods(cluster) and set(groups) & set(present):
        problem = "would lose every pod at once, since its upgradeStrategy.type is Recreate"
    elif needs_hiding(cluster, pods) and isolates_by_label(cluster):
        problem = f"cannot be drained. {CANNOT_HIDE}"
    elif needs_hiding(cluster, pods) and slices:
        problem = f"cannot be drained. {cannot_hide_slices(tuple(sorted(slices)))[:-1]}"
    elif takes_kubernetes_tokens(cluster) and _lacks(context, cluster, SERVICE_ACCOUNTS, ACCOUNT):
        problem = f"cannot be drained, since {NO_ACCOUNT}"
    elif _lacks(context, cluster, REVISIONS, BASELINE.name(cluster)):
        problem = "is not watched by raywarden, so nothing would drain it. Try: raywarden check"
    if problem:
        raise click.ClickException(printable(f"RayCluster {name_of(cluster)} {problem}"))


def _lacks(context: Context, cluster: Obj, resource: Resource, name: str) -> bool:
    """False for a user who may not look."""
    try:
        return not context.kube.get(resource, namespace_of(cluster), name)
    except KubeError as error:
        if error.status != 403:
            raise
        return False


def _preview(context: Context, cluster: Obj, groups: list[str], pods: list[Obj]) -> list[Obj]:
    workers, work = workers_by_group(cluster, pods), None
    try:
        work = work_on(context, cluster, pods) if workers.keys() & set(groups) else {}
    except CannotAsk as error:
        say(f"Cannot show what runs on the pods: {error}.")
    rows = []
    for group in groups:
        say(f"Worker group {group} has {counted(len(workers.get(group, ())), 'pod')}.")
        for pod in sorted(map(name_of, workers.get(group, ()))):
            running = None if work is None else work.get(pod, "no Ray node was found for it")
            say(f"  {pod}: {running}" if running else f"  {pod}")
            rows.append({"pod": pod, "group": group, "running": running})
    return rows


def _say_timeouts(cluster: Obj, groups: list[str]) -> None:
    for group in groups:
        if (seconds := drain_timeout(cluster, group)) is None:
            say(f"There is no timeout for {group}: a pod stays while Ray has work on it.")
            continue
        after = format_duration(seconds)
        say(f"Pods of {group} that are busy {after} after the drain began are deleted.")
        if fold(group) not in written_timeouts(cluster):
            say(f"{Annotation.DRAIN_TIMEOUT} says so for every drain. --timeout off overrules it.")


def _warn_of_gitops(cluster: Obj) -> None:
    keys = (*annotations_of(cluster), *mapping(cluster, "metadata", "labels"))
    if any(key.startswith(_GITOPS_PREFIXES) for key in keys):
        say(
            "Warning: a GitOps tool manages this cluster, and will try to put the groups back. "
            "That is refused while they drain. Remove them in its source instead, with the "
            f"annotation {Annotation.DRAIN}."
        )


def _start(
    context: Context, follower: Follower, groups: list[str], timeout: str | None, *, is_v1: bool
) -> None:
    def edit(changes: Callable[[Obj], Obj]) -> Obj:
        def attempt() -> Obj:
            cluster = follower.latest()
            return context.kube.patch(RAY_CLUSTERS, cluster, changes(cluster))

        try:
            return until_fresh(attempt)
        except KubeError as error:
            if not error.is_refusal:
                raise
            raise click.ClickException(printable(error)) from None

    before = follower.latest()
    present = [group for group in groups if group in group_names(before)]
    to_hide = [group for group in present if is_v1 and group not in groups_without_pods(before)]
    resume = (
        "The groups may still be in the spec, where they start no new pod under autoscaler v1. "
        "Run this command again to go on."
    )
    try:
        edit(partial(drain_edits.consent, groups=groups, timeout=timeout, gate=bool(to_hide)))
        if to_hide:
            say("Waiting for raywarden to hide the pods from autoscaler v1.")
            if not follower.await_ready(to_hide):
                raise click.ClickException(f"they were not hidden. {resume} Try: raywarden check")
        if present:
            edit(partial(drain_edits.removal, groups=groups))
    except KeyboardInterrupt:
        say(f"Stopped before the drain was under way. {resume}")
        sys.exit(_INTERRUPTED)
