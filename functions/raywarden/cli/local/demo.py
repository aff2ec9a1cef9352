"""`raywarden demo`: the product's stories, played on a sandbox and checked as they go."""

import tempfile
from pathlib import Path

import click

from raywarden.cli.local.foreground import running_sandbox


@click.command()
def demo() -> None:
    """Show raywarden at work on a throwaway control plane.

    Everything shown is read back from the real servers. Exits 1 if a step did not happen.

    \b
    Example:
      raywarden demo
    """
    # No real head writes here, so a late purge need not watch for long.
    variables = {"RAYWARDEN_WRITER_WATCH": "1"}
    with (
        tempfile.TemporaryDirectory(prefix="raywarden-demo-") as directory,
        running_sandbox(Path(directory), variables, None, exit_code=130) as box,
    ):
        from raywarden.sandbox.stories import Stories

        Stories(box, click.echo).play()
