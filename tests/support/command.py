"""Running `raywarden` in a process of its own."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_TIMEOUT = 120
_FORKS = multiprocessing.get_context("forkserver")
# Importing these is most of a short command's time.
_FORKS.set_forkserver_preload(["raywarden.cli.shared.connection", "kubernetes", "redis", "click"])


def started_afresh(*arguments, env=None, stdin=None):
    return subprocess.run(
        [sys.executable, "-m", "raywarden", *map(str, arguments)],
        env=os.environ | (env or {}),
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=_TIMEOUT,
    )


def raywarden(*arguments, env=None, stdin=None):
    words = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(stdin or "")
        child = _FORKS.Process(target=_run, args=(words, dict(os.environ | (env or {})), streams))
        child.start()
        child.join(_TIMEOUT)
        if child.exitcode is None:
            child.kill()
            raise subprocess.TimeoutExpired(words, _TIMEOUT)
        output = (each.read_text() for each in streams[1:])
        return subprocess.CompletedProcess(words, child.exitcode, *output)


def _run(words, env, streams):
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin, sys.argv = os.fdopen(0), ["raywarden", *words]
    runpy.run_module("raywarden", run_name="__main__")
