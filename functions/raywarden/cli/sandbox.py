"""`raywarden sandbox`: a local control plane with the real functions on it."""

import os
import shlex
import signal
from pathlib import Path

import click

from raywarden.cli.foreground import running_sandbox


@click.command()
@click.option(
    "--dir",
    "directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where it keeps its state, its logs and sandbox.json. Each start begins afresh.",
)
@click.option(
    "--crds",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of upstream CRDs, to use in place of the small built-in ones.",
)
def sandbox(directory: Path, crds: Path | None) -> None:
    """Run raywarden on a local control plane until Ctrl-C.

    Everything listens on loopback. RAYWARDEN_* variables are passed on to the functions.

    \b
    Examples:
      raywarden sandbox --dir /tmp/sandbox
      RAYWARDEN_DRY_RUN=true raywarden sandbox --dir /tmp/sandbox --crds ./crds
    """
    with running_sandbox(directory, os.environ, crds, exit_code=0) as box:
        click.echo(f"Ready. Addresses are in {box.directory / 'sandbox.json'}, logs beside it.")
        click.echo(f"  export KUBECONFIG={shlex.quote(str(box.plane.kubeconfig))}")
        click.echo(f"  kubectl: {box.plane.kubectl_path}")
        click.echo(f"  Redis:   {box.redis.address}")
        while True:
            signal.pause()
