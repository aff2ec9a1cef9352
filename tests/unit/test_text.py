"""A tenant's text stays text, and a command in an Event is whole or absent."""

import subprocess

import pytest

from raywarden.cleanup.messages import endings
from raywarden.cleanup.messages.causes import purge_command
from raywarden.platform.eventing.recorder import _fitted
from raywarden.platform.names import Reason
from raywarden.ray.ownership import KnownHead, OwnHeads, Verdict, ownership_options
from tests.support.snapshots import NOW, row, snapshot, table

NAMES = ["a b", "it's", "a\nb", "\x1b[2Jx", "$(true)`true`", "é\t\u202e", "\\n'\n"]


@pytest.mark.parametrize("storage", NAMES)
def test_a_shell_reads_the_command_as_it_was_meant(storage):
    command = purge_command(snapshot(1, storage=storage).claims[0])
    script = f'raywarden() {{ printf %s "$3"; }}; {command}'
    given = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    assert command.isprintable()
    assert given.decode() == f"--storage-namespace={storage}"


@pytest.mark.parametrize("quotes", [1, 100, 170, 210, 321, 2000])
def test_the_command_is_whole_or_absent(quotes):
    failed = {"last_error": "e" * 600, "deleted_by": "u" * 200}
    known = snapshot(1, storage="\x1b" * 20 + "'" * quotes, claim=failed)
    said = _fitted(endings.gave_up(known, known.claims[0], Reason.FAILED).message)
    assert len(said) <= 2048
    is_whole = f"`{purge_command(known.claims[0])}`" in said
    assert is_whole == ("raywarden purge" in said) == (quotes <= 170)


def test_a_hidden_head_is_still_recognised_and_no_other_is():
    own = OwnHeads(
        (KnownHead("ray-head-a", "10.0.0.1"), KnownHead("secret-head-b", "10.0.0.1")), NOW
    )
    options = ownership_options(own, "ray")
    assert "secret" not in " ".join(options)
    heads = (each.removeprefix("--own-head=").split("=") for each in options[:2])
    read = OwnHeads(tuple(KnownHead(*each) for each in heads), NOW)
    for name, verdict in (
        ("secret-head-b", Verdict.OURS),
        ("secret-head-c", Verdict.UNSURE),
        ("other-head-b", Verdict.TAKEN_OVER),
    ):
        found = table(row("ray-head-a", NOW - 9), row(name, NOW - 5))
        assert read.judge(found).verdict is own.judge(found).verdict is verdict
