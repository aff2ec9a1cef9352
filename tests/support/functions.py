"""One function as a functions-framework process of its own, outside any sandbox."""

from contextlib import contextmanager

from raywarden.sandbox.files import ROOT
from raywarden.sandbox.node.containers import host_variables, python_module
from raywarden.sandbox.processes import LOOPBACK, Process, free_port, is_listening


def function_process(name, folder, port, variables, source=None):
    source = source or f"functions/{name}/main.py"
    options = ["--source", source, "--target", name, "--host", LOOPBACK, "--port", port]
    env = host_variables(folder) | variables
    return Process(
        [*python_module("functions_framework"), *options], folder / f"{name}.log", env, ROOT
    )


@contextmanager
def running_function(name, folder, source=None, **variables):
    port = free_port()
    process = function_process(name, folder, port, variables, source)
    process.start()
    try:
        process.wait_until(lambda: is_listening(port))
        yield f"http://{LOOPBACK}:{port}"
    finally:
        process.kill()


def assert_nothing_was_forbidden(box):
    """Some refusals are only logged, and a test of the result would not notice them."""
    logs = (each.log for each in box.knative.functions.values())
    lines = (line for log in logs if log.exists() for line in log.read_text().splitlines())
    refusals = [line for line in lines if "is forbidden: User" in line]
    assert not refusals, refusals[:3]
