"""Running a sandbox from a command, so that however the command ends, its children end too."""

import importlib.util
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from raywarden.cli.output import say

if TYPE_CHECKING:
    from raywarden.sandbox.sandbox import Sandbox

_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def running_sandbox(
    directory: Path, variables: Mapping[str, str], crds: Path | None, *, exit_code: int
) -> Iterator["Sandbox"]:
    """`exit_code` is for when a signal ends it."""
    if not all(map(importlib.util.find_spec, ("aiohttp", "rattler", "trustme"))):
        raise click.ClickException(
            "this needs the sandbox extra: pip install '.[sandbox]' in a clone"
        )
    from raywarden.sandbox.processes import SandboxError
    from raywarden.sandbox.sandbox import open_sandbox

    def stop(*_: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        for each in _STOPS:
            signal.signal(each, signal.SIG_IGN)
        sys.exit(exit_code)

    for each in _STOPS:
        signal.signal(each, stop)
    say("Starting etcd, kube-apiserver, kube-controller-manager, Redis and the functions...")
    try:
        with open_sandbox(directory, crds=crds, variables=variables) as box:
            yield box
    except (SandboxError, OSError) as error:
        raise click.ClickException(str(error)) from None
