"""Following a drain until its groups have no pod left."""

import time
from collections.abc import Callable
from typing import TypeVar

import click

from raywarden.cli.shared.drain_status import NOT_SEEN, describe_pod, leaving_pods
from raywarden.cli.shared.output import say
from raywarden.platform.context import Context
from raywarden.platform.kube.api import EVENTS, RAY_CLUSTERS, KubeError
from raywarden.platform.kube.objects import (
    Obj,
    annotations_of,
    is_deleting,
    listing,
    name_of,
    namespace_of,
    text,
    uid_of,
)
from raywarden.platform.names import Reason
from raywarden.ray.groups import group_names
from raywarden.worker_groups.consent import READY, fold, listed
from raywarden.worker_groups.progress import GROUP_ANNOTATION

T = TypeVar("T")

_PERIOD = 1
# A cold start and a few sweeps.
_GUARD_PATIENCE = 90
_API_PATIENCE = 120


class Follower:
    """Make it before the first edit, so that it can tell this drain's Events from earlier ones."""

    def __init__(self, context: Context, cluster: Obj, groups: list[str]) -> None:
        self._context, self._cluster, self._groups = context, cluster, groups
        self._earlier = set(map(name_of, self._endings() or ()))
        self._shown: dict[str, str] = {}

    def latest(self) -> Obj:
        name = name_of(self._cluster)
        found = self._context.kube.get(RAY_CLUSTERS, namespace_of(self._cluster), name)
        if not found or uid_of(found) != uid_of(self._cluster) or is_deleting(found):
            raise click.ClickException(f"RayCluster {name} has been deleted")
        return found

    def await_ready(self, groups: list[str]) -> bool:
        wanted = set(map(fold, groups))
        return bool(_poll(lambda: wanted <= listed(self.latest(), READY), _GUARD_PATIENCE))

    def await_end(self) -> list[Obj] | None:
        """Gives each group's last Event, or None where they cannot be seen."""
        started, has_hinted = time.monotonic(), False

        def are_gone() -> bool:
            nonlocal has_hinted
            rows = self._show_pods()
            is_late = time.monotonic() - started > _GUARD_PATIENCE
            if is_late and not has_hinted and any(row["state"] == NOT_SEEN for row in rows):
                say("worker_group_guard does not seem to be running. Try: raywarden check")
                has_hinted = True
            return not rows

        def endings() -> list[Obj] | None:
            new = (each for each in self._endings() or () if name_of(each) not in self._earlier)
            found = {text(annotations_of(each), GROUP_ANNOTATION): each for each in new}
            own = [found[group] for group in self._groups if group in found]
            return own if len(own) == len(self._groups) else None

        _poll(are_gone, float("inf"))
        return None if self._endings() is None else _poll(endings, _GUARD_PATIENCE)

    def _show_pods(self) -> list[Obj]:
        cluster = self.latest()
        if back := [group for group in self._groups if group in group_names(cluster)]:
            raise click.ClickException(
                f"worker groups [{listing(back)}] are back in the spec, so their pods are left "
                "alone. If a GitOps tool put them back, make the change in its source."
            )
        rows = [row for row in leaving_pods(self._context, cluster) if row["group"] in self._groups]
        lines = {row["pod"]: describe_pod(row) for row in rows}
        for pod in sorted(lines.keys() | self._shown.keys()):
            if lines.get(pod) != self._shown.get(pod):
                say(lines.get(pod, f"{pod} is gone."))
        self._shown = lines
        return rows

    def _endings(self) -> list[Obj] | None:
        """None for a user who may not list Events."""
        fields = f"involvedObject.uid={uid_of(self._cluster)},reason={Reason.GROUP_DRAINED}"
        try:
            return list(self._context.kube.scan(EVENTS, namespace_of(self._cluster), fields=fields))
        except KubeError as error:
            if error.status != 403:
                raise
            return None


def _poll(look: Callable[[], T], patience: float) -> T | None:
    """A drain can take hours, and outlasts an API server that is away for a moment."""
    started = answered = time.monotonic()
    while time.monotonic() - started < patience:
        try:
            if found := look():
                return found
            answered = time.monotonic()
        except KubeError as error:
            if error.is_refusal or time.monotonic() - answered > _API_PATIENCE:
                raise
        time.sleep(_PERIOD)
    return None
