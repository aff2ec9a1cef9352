"""`raywarden diff`: the admission policy's verdicts, from manifest files."""

import sys

import click

from raywarden.cli.shared.files import read_at_most
from raywarden.cli.shared.output import output_option, print_json, printable, say
from raywarden.platform.bounds import TooLong
from raywarden.platform.kube.objects import Obj, name_of, namespace_of
from raywarden.worker_groups.manifests import (
    FILE,
    SMALLER_FILES,
    BadManifest,
    Identity,
    pair_up,
    ray_objects,
)
from raywarden.worker_groups.verdict import Decision, judge


class _Unreadable(click.ClickException):
    exit_code = 2


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--as", "user", default="", help="Judge the change as if this user made it.")
@output_option
def diff(old: str, new: str, user: str, output: str) -> None:
    """Say whether a change removes a worker group.

    OLD and NEW are manifest files, YAML or JSON; one of them may be - for standard input. Objects
    are matched by kind, namespace and name. It needs no cluster.

    Exits 0 if the change is allowed, 1 if it is denied, and 2 if a file cannot be read.

    \b
    Examples:
      git show main:cluster.yaml | raywarden diff - cluster.yaml
      kubectl get rayclusters -o yaml | raywarden diff - <(helm template ./chart)
    """
    if old == new == "-":
        raise click.UsageError("only one of OLD and NEW can be standard input")
    earlier, rows = _read(old), []
    pairs = pair_up(earlier, _read(new))
    compared = {id(before) for before, _ in pairs}
    # A mistyped name, or a generator that printed nothing, must not pass in silence.
    for gone in (each for each in earlier.values() if id(each) not in compared):
        say(f"Note: {gone['kind']} {name_of(gone)} is only in OLD, so it counts as deleted.")
    for before, after in pairs:
        verdict = judge(before, after, user)
        rows.append(
            {
                "kind": after["kind"],
                "namespace": namespace_of(after) or namespace_of(before),
                "name": name_of(after),
                "decision": verdict.decision,
                "removed": verdict.removed,
                "message": verdict.message,
            }
        )
    if output == "json":
        print_json(rows)
    else:
        for row in rows:
            name = "/".join(filter(None, (str(row["namespace"]), str(row["name"]))))
            click.echo(printable(f"{row['decision']:5} {row['kind']} {name}: {row['message']}"))
        if not rows:
            click.echo("allow No Ray object is in both files, so there is nothing to compare.")
    sys.exit(int(any(row["decision"] is Decision.DENY for row in rows)))


def _read(name: str) -> dict[Identity, Obj]:
    shown = "standard input" if name == "-" else name
    try:
        with click.open_file(name, "rb") as file:
            return ray_objects(read_at_most(file, FILE.size))
    except OSError as error:
        raise _Unreadable(f"cannot read {name}: {error.strerror}") from None
    except TooLong as error:
        raise _Unreadable(printable(f"{shown} {error}; {SMALLER_FILES}")) from None
    except BadManifest as error:
        raise _Unreadable(printable(f"{shown} {error}")) from None
