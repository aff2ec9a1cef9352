"""Asking the functions to scan each Redis, and waiting for their answers."""

import secrets
import time
from collections.abc import Iterable

import click
import msgspec

from raywarden.cleanup.model import Claim
from raywarden.cleanup.model.usage import SCAN_LASTS, SCANS, ScanAnswer, ScanRequest, scans_in
from raywarden.cli.shared.connection import Connection
from raywarden.cli.shared.output import say
from raywarden.platform.kube.api import CONFIG_MAPS, Gone
from raywarden.platform.kube.objects import Obj, mapping

_AT_ONCE = 8
# A few sweeps and a cold start.
_UNTIL_TAKEN_UP = 60
_NOBODY = "no function has taken the scan up. Try: raywarden check"


def scan(connection: Connection, ways: list[Claim]) -> dict[str, ScanAnswer]:
    """By address. `ways` has one claim for each."""
    path, answers = CONFIG_MAPS.path(connection.settings.namespace, SCANS), dict[str, ScanAnswer]()

    def write(data: Obj) -> Obj:
        return connection.kube.request("PATCH", path, {"data": data})

    try:
        present = write({})
    except Gone:
        raise click.ClickException(f"the ConfigMap {SCANS} is missing. Upgrade raywarden") from None
    # What a command that was killed has left.
    recent = {
        name
        for name, (asked, _) in scans_in(present).items()
        if asked.at > time.time() - SCAN_LASTS
    }
    write({key: None for key in mapping(present, "data") if key.partition(".")[2] not in recent})
    for start in range(0, len(ways), _AT_ONCE):
        batch = {secrets.token_hex(6): claim for claim in ways[start : start + _AT_ONCE]}
        requests = {
            f"request.{name}": ScanRequest(c.name, time.time()) for name, c in batch.items()
        }
        try:
            write({key: msgspec.json.encode(each).decode() for key, each in requests.items()})
            answers |= _await(connection, path, batch)
        finally:
            write(dict.fromkeys(_keys(batch)))
    return answers


def _keys(names: Iterable[str]) -> list[str]:
    return [f"{kind}.{name}" for name in names for kind in ("request", "answer")]


def _await(connection: Connection, path: str, batch: dict[str, Claim]) -> dict[str, ScanAnswer]:
    began, shown, done = time.monotonic(), dict[str, str](), dict[str, ScanAnswer]()
    while len(done) < len(batch):
        config_map, waited = connection.kube.request("GET", path), time.monotonic() - began
        found = scans_in(config_map)
        for name, claim in batch.items():
            answer = (
                found[name][1] if name in found else ScanAnswer(error="its request was removed")
            )
            is_taken = f"answer.{name}" in mapping(config_map, "data")
            if not answer.is_final and waited > (SCAN_LASTS if is_taken else _UNTIL_TAKEN_UP):
                answer = ScanAnswer(error=f"it took over {SCAN_LASTS} s" if is_taken else _NOBODY)
            if answer.is_final:
                done[claim.spec.redis] = answer
            if shown.get(name) != (progress := _progress(answer, claim)):
                shown[name] = progress
                say(f"Scanning {claim.spec.redis}: {progress}")
        time.sleep(0.3 if len(done) < len(batch) else 0)
    return done


def _progress(answer: ScanAnswer, claim: Claim) -> str:
    if answer.is_final:
        return f"failed, as {answer.error}" if answer.error else "done"
    if answer.route == "job":
        return f"by a Job in namespace {claim.spec.cluster.namespace}"
    return f"{answer.scanned} of {answer.total} keys" if answer.route else "asked for"
