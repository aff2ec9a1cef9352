"""What commands print. Results go to standard output; progress and prompts to standard error."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from raywarden.platform import logs
from raywarden.platform.text import printable as printable

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    help="The output format.",
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
report_option = click.option(
    "--report-to",
    type=click.Path(path_type=Path),
    help="Also write the result to this file, such as a pod's termination log.",
)


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As kubectl does: no borders and no wrapping, so that grep and awk work."""
    cells = [list(headings), *([printable(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("   ".join(map(str.ljust, row, widths)).rstrip())


def write_report(path: Path | None, message: str) -> None:
    if path:
        with suppress(OSError):
            path.write_text(message[:4000], errors="replace")


def confirm(question: str, *, yes: bool) -> None:
    if not yes and not click.confirm(printable(question), err=True):
        raise click.Abort


class Journal(logging.Handler):
    """The log of a handler that runs in this process, kept and optionally shown as it happens."""

    def __init__(self, level: str, *, echo: bool) -> None:
        super().__init__()
        self.entries: list[dict[str, object]] = []
        self._echo = echo
        logs.configure(level, self)

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        self.entries.append({"message": record.getMessage(), **fields})
        if self._echo:
            reason = f"{fields['reason']}: " if "reason" in fields else ""
            print(printable(f"- {reason}{record.getMessage()}"), file=sys.stdout, flush=True)
