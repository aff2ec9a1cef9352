"""The `raywarden` command, also installed as `kubectl-raywarden`."""

import importlib

import click

from raywarden.platform.errors import Unavailable

_COMMANDS = (
    "check",
    "status",
    "explain",
    "retry",
    "forget",
    "orphans",
    "purge",
    "diff",
    "drain",
    "detach",
    "demo",
    "sandbox",
    "invoke",
    "audit-pull",
)


class _Commands(click.Group):
    """Imports only the command that runs: the cleanup Job has no use for a Kubernetes client."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"raywarden.cli.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Unavailable as error:
            raise click.ClickException(f"{error}. Try: raywarden check") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="raywarden")
def main() -> None:
    """Keep KubeRay's Ray clusters safe to change and to delete."""
