"""`raywarden sandbox`: a local control plane with the real functions on it."""

import os
import re
import shlex
import signal
from pathlib import Path

import click

from raywarden.cli.local.foreground import running_sandbox
from raywarden.sandbox.isolation import enter_command

KUBERAY_VERSION = "v1.7.0"


def _as_version(_context: click.Context, _option: click.Parameter, written: str) -> str:
    if written and not re.fullmatch(r"v?[0-9]+\.[0-9]+\.[0-9]+", written):
        raise click.BadParameter(f"must be a version such as {KUBERAY_VERSION}")
    return written and f"v{written.removeprefix('v')}"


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
@click.option(
    "--kuberay",
    is_flag=False,
    flag_value=KUBERAY_VERSION,
    default="",
    metavar="[VERSION]",
    callback=_as_version,
    help=f"Run the real KubeRay operator, {KUBERAY_VERSION} by default. It is built once, with Go.",
)
@click.option(
    "--ray",
    metavar="PYTHON",
    help="Run Ray pods' real commands with this interpreter's Ray, in a network with no route out.",
)
@click.option(
    "--knative",
    is_flag=True,
    help="Run the real Knative Eventing and Serving, built once, in a network with no route out.",
)
@click.option(
    "--standalone", is_flag=True, help="Run `raywarden run` in place of the bus and the functions."
)
@click.option("--no-install", is_flag=True, help="Leave raywarden out, to try installing it.")
def sandbox(
    directory: Path,
    crds: Path | None,
    kuberay: str,
    ray: str | None,
    knative: bool,
    standalone: bool,
    no_install: bool,
) -> None:
    """Run raywarden on a local control plane until Ctrl-C.

    Everything listens on loopback. RAYWARDEN_* variables are passed on to the functions, and
    ENABLE_GCS_FT_REDIS_CLEANUP to the operator.

    \b
    Examples:
      raywarden sandbox --dir /tmp/sandbox
      RAYWARDEN_DRY_RUN=true raywarden sandbox --dir /tmp/sandbox --crds ./crds
      raywarden sandbox --dir /tmp/sandbox --knative
      raywarden sandbox --dir /tmp/sandbox --standalone
      raywarden sandbox --dir /tmp/sandbox --kuberay --ray .venv-ray/bin/python
    """
    if standalone and knative:
        raise click.UsageError("--standalone runs without Knative; drop one of the two")
    with running_sandbox(
        directory,
        os.environ,
        crds,
        exit_code=0,
        kuberay_version=kuberay,
        ray_python=ray,
        with_knative=knative,
        installed=not no_install,
        standalone=standalone,
    ) as box:
        click.echo(f"Ready. Addresses are in {box.directory / 'sandbox.json'}, logs beside it.")
        click.echo(f"  export KUBECONFIG={shlex.quote(str(box.plane.kubeconfig))}")
        click.echo(f"  kubectl: {box.plane.kubectl_path}")
        click.echo(f"  Redis:   {box.redis.address}")
        if ray:
            click.echo(f"  Files in {box.directory / 'ray-home'} are in each Ray pod's /home/ray.")
        if ray or knative:
            click.echo(f"  To reach a pod or a Service: {shlex.join(enter_command())} COMMAND")
        while True:
            signal.pause()
