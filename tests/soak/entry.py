"""Starts a real function with faults in its API calls and, on request, without a safety rule.

Usage: entry.py CONTROLS, a folder. Faults occur while CONTROLS/faults exists, and those of watches
only if CONTROLS/watch-faults does too, which records them.
"""

import json
import random
import runpy
import sys
import time
from pathlib import Path

import urllib3
from functions_framework._cli import _cli

from raywarden.cleanup.decide import checks, kuberay_hold, step
from raywarden.cleanup.model.snapshot import Snapshot
from raywarden.cleanup.model.steps import Succeed
from raywarden.platform.kube.api import WATCH_SLACK, Kube, KubeError

FAULT_RATE = 0.02
# Of all watches. Each lasts from 4 to 15 s.
WATCH_FAULTS = {None: 90, "stalls": 4, "drops all": 3, "expires": 3}


def add_faults(switch):
    real_send = Kube.send

    def send(self, method, *arguments, **options):
        if random.random() > FAULT_RATE or not switch.exists():
            return real_send(self, method, *arguments, **options)
        status = random.choice([429, 500] if method == "GET" else [409, 429, 500])
        if status == 500 and random.random() < 0.5:
            real_send(self, method, *arguments, **options)
        body = json.dumps({"kind": "Status", "message": "injected", "code": status}).encode()
        return urllib3.HTTPResponse(body, status=status)

    Kube.send = send


def add_watch_faults(switch):
    real_changes, record = Kube.changes, switch.with_name("watch-faults")

    def changes(self, *arguments, **how):
        (fault,) = random.choices(list(WATCH_FAULTS), list(WATCH_FAULTS.values()))
        if not (fault and switch.exists() and record.exists()):
            yield from real_changes(self, *arguments, **how)
            return
        with record.open("a") as stream:
            print(fault, file=stream)
        if fault == "expires":
            raise KubeError(410, "injected")
        time.sleep(how["seconds"] + WATCH_SLACK * (fault == "stalls"))
        if fault == "stalls":
            raise KubeError(0, "injected")

    Kube.changes = changes


def take_out(rule):
    if rule == "the wait for the head":
        # On a slow machine every purge is watched, which would make up for it.
        for check in (checks.own_head, checks.writer):
            checks.CHECKS.remove(check)
    elif rule == "the shared-state rule":
        # Asking Redis would otherwise make up for it, much of the time.
        for check in (checks.sharer, checks.stranger, checks.writer):
            checks.CHECKS.remove(check)
    elif rule == "the ownership check":
        checks.CHECKS.remove(checks.stranger)
    elif rule == "the way for KubeRay's Job":
        kuberay_hold.lift = lambda _snapshot: None
        Snapshot.deadline = property(lambda _snapshot: 0)
    elif rule == "the claim":
        usual = step.claim_step
        step.claim_step = lambda snapshot, claim, now: (
            usual(snapshot, claim, now)
            if snapshot.cluster_of(claim) or claim.status.settled
            else Succeed(claim.having(settled=True))
        )
    elif rule == "the punctual deadline":
        deadline = Snapshot.deadline.fget
        Snapshot.deadline = property(lambda snapshot: deadline(snapshot) + 15)


if __name__ == "__main__":
    controls = Path(sys.argv.pop(1))
    add_faults(controls / "faults")
    add_watch_faults(controls / "faults")
    if (controls / "without").exists():
        take_out((controls / "without").read_text())
    if "run" in sys.argv:
        runpy.run_path(Path(__file__).parents[1] / "support/standalone.py", run_name="__main__")
    _cli()
