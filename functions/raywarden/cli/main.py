"""The `raywarden` command, also installed as `kubectl-raywarden`."""

import importlib

import click

from raywarden.platform.errors import Unavailable
from raywarden.platform.text import printable

# Each with its folder, in the order of the help.
_COMMANDS = {
    "check": "install",
    "status": "claims",
    "explain": "claims",
    "usage": "claims",
    "retain": "claims",
    "retry": "claims",
    "forget": "claims",
    "orphans": "keys",
    "purge": "keys",
    "diff": "groups",
    "drain": "groups",
    "detach": "install",
    "run": "install",
    "demo": "local",
    "sandbox": "local",
    "invoke": "local",
    "audit-pull": "install",
}


class _Commands(click.Group):
    """Imports only the command that runs: the cleanup Job has no use for a Kubernetes client."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        module = importlib.import_module(f"raywarden.cli.{_COMMANDS[cmd_name]}.{name}")
        command: click.Command = getattr(module, name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Unavailable as error:
            raise click.ClickException(f"{error}. Try: raywarden check") from None
        except click.ClickException as error:
            if error.message.isprintable():
                raise
            # Any of them may quote a tenant.
            click.echo(f"Error: {printable(error.message)}", err=True)
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="raywarden")
def main() -> None:
    """Keep KubeRay's Ray clusters safe to change and to delete."""
