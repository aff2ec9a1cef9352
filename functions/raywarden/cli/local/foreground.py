"""Running a sandbox from a command, so that however the command ends, its children end too."""

import importlib.util
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from raywarden.cli.shared.output import say

if TYPE_CHECKING:
    from raywarden.sandbox.sandbox import Sandbox

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def running_sandbox(
    directory: Path,
    variables: Mapping[str, str],
    crds: Path | None,
    *,
    exit_code: int,
    kuberay_version: str = "",
    ray_python: str | None = None,
    with_knative: bool = False,
    standalone: bool = False,
    installed: bool = True,
) -> Iterator["Sandbox"]:
    """`exit_code` is for when a signal ends it. With Ray or Knative, it starts again, isolated."""
    if not all(map(importlib.util.find_spec, ("aiohttp", "rattler", "trustme"))):
        raise click.ClickException(
            "this needs the sandbox extra: pip install '.[sandbox]' in a clone"
        )
    from raywarden.sandbox.isolation import is_isolated, isolate
    from raywarden.sandbox.node.ray_image import find_ray_image
    from raywarden.sandbox.processes import SandboxError
    from raywarden.sandbox.real.knative_release import build_knative
    from raywarden.sandbox.real.kuberay import build_kuberay
    from raywarden.sandbox.real.tools import fetch_servers
    from raywarden.sandbox.sandbox import open_sandbox

    def stop(*_: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        for each in _STOPS:
            signal.signal(each, signal.SIG_IGN)
        sys.exit(exit_code)

    for each in _STOPS:
        signal.signal(each, stop)
    try:
        ray = find_ray_image(ray_python) if ray_python else None
        kuberay = build_kuberay(kuberay_version) if kuberay_version else None
        knative = build_knative() if with_knative else None
        if (ray or knative) and not is_isolated():
            fetch_servers()
            isolate([sys.executable, *sys.orig_argv[1:]])
        say("Starting etcd, kube-apiserver, kube-controller-manager, Redis and the functions...")
        with open_sandbox(
            directory,
            crds=crds,
            variables=variables,
            kuberay=kuberay,
            ray=ray,
            real_knative=knative,
            standalone=standalone,
            installed=installed,
            published=bool(ray or knative),
        ) as box:
            yield box
    except (SandboxError, OSError) as error:
        raise click.ClickException(str(error)) from None
