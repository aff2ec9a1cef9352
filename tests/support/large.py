"""Inputs at their limits, and what a process needs for them."""

import http.client
import json
import resource
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import yaml

from raywarden.platform.bounds import MIB
from raywarden.platform.eventing.bodies import EVENT
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import LOOPBACK, free_port, is_listening, wait_for
from tests.support.functions import function_process
from tests.support.servers import Listener

THREADS, TOKEN = 32, "the-token"
HEADERS = {"Content-Type": "application/cloudevents+json", "Authorization": f"Bearer {TOKEN}"}
_REPORT_PEAK = (
    "import atexit, runpy, sys;"
    "atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr));"
    "runpy.run_module('raywarden', run_name='__main__')"
)


def costliest(size, values):
    """JSON of about that size: objects of one field each, and text that takes 4 bytes a letter."""
    nests = (
        b"".join(b'{"%x":' % (start + level) for level in range(50)) + b"0" + b"}" * 50
        for start in range(0, values * 50 // 51 - 50, 50)
    )
    start = b'[%b,"%b' % (b",".join(nests), "\N{GRINNING FACE}".encode())
    return start + b"x" * (size - len(start) - 2) + b'"]'


def event_with(padding, name="ray", kind="RayCluster"):
    metadata = {
        "namespace": "default",
        "name": name,
        "deletionTimestamp": "2020-01-01T00:00:00Z",
        "finalizers": ["raywarden.dev/redis-cleanup"],
    }
    event = {
        "specversion": "1.0",
        "id": name,
        "source": "/test",
        "type": "dev.knative.apiserver.resource.update",
        "data": {"apiVersion": "ray.io/v1", "kind": kind, "metadata": metadata, "status": None},
    }
    return json.dumps(event).encode().replace(b"null", padding)


def costliest_events(kind="RayCluster", share=1):
    padding = costliest(EVENT.size // share - 1000, EVENT.values // share - 100)
    return [event_with(padding, f"ray-{number}", kind) for number in range(THREADS)]


def batch_of(entries):
    return b'{"kind":"EventList","items":[%b]}' % b",".join(entries)


def audit_entry(padding):
    return b'{"auditID":"1","verb":"get","responseObject":%b}' % padding


def pod_limit(function):
    """In MiB, from the manifests."""
    paths = [ROOT / "infra/base/services.yaml", *(ROOT / "infra/components").glob("*/*.yaml")]
    (written,) = (
        each["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"]
        for path in paths
        if "FUNCTION_TARGET" in path.read_text()
        for each in yaml.load_all(path.read_text(), yaml.CSafeLoader)
        if (each["kind"], each["metadata"]["name"]) == ("Service", function.replace("_", "-"))
    )
    return int(written[:-2]) * {"Mi": 1, "Gi": 1024}[written[-2:]]


def _mebibytes(status, field):
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def send(port, body, *, is_chunked=False):
    """A refusal may come, and the connection close, before the whole body has gone."""
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=120)) as connection:
        with suppress(ConnectionError):
            connection.request("POST", "/", iter([body]) if is_chunked else body, HEADERS)
        response = connection.getresponse()
        return SimpleNamespace(
            status=response.status, text=response.read().decode(), headers=response.headers
        )


@contextmanager
def measured_function(name, folder, **variables):
    """It cannot allocate more than its pod may."""
    port = free_port()
    variables |= {"THREADS": str(THREADS), "RAYWARDEN_AUDIT_TOKEN": TOKEN}
    process = function_process(name, folder, port, variables)

    def peak():
        """The worker's, and all that its parent could have to itself."""
        parent = Path(f"/proc/{process.pid}")
        worker = (parent / f"task/{process.pid}/children").read_text().split()[0]
        own = _mebibytes((parent / "smaps_rollup").read_text(), "Private_Dirty")
        return own + _mebibytes(Path(f"/proc/{worker}/status").read_text(), "VmHWM")

    process.start()
    try:
        # The worker inherits it. The kernel counts a thread's whole stack, which is barely touched.
        most = pod_limit(name) * MIB + THREADS * resource.getrlimit(resource.RLIMIT_STACK)[0]
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (most, most))
        process.wait_until(lambda: is_listening(port))
        yield SimpleNamespace(port=port, peak=peak, log=process.log)
        assert "MemoryError" not in process.log.read_text()
    finally:
        process.kill()


def kubeconfig_at(folder, address):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"http://{address}"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return str(folder / "kubeconfig")


def crowd(name, folder, bodies, meanwhile=lambda function: None):
    """All at once. Nothing answers for the API server, so a body that gets in stays in memory."""
    with (
        Listener(LOOPBACK, b"") as silent,
        measured_function(name, folder, KUBECONFIG=kubeconfig_at(folder, silent.address)) as ours,
        ThreadPoolExecutor(len(bodies)) as pool,
    ):
        answers = [pool.submit(send, ours.port, body) for body in bodies]
        wait_for(
            lambda: sum(each.done() for each in answers) + len(silent.connections) >= len(bodies),
            "each body to be answered or held",
            120,
        )
        meanwhile(ours)
        silent.__exit__()
        statuses = Counter(each.result().status for each in answers)
        return ours.peak(), statuses


def capped(mebibytes, *arguments, stdin=subprocess.DEVNULL):
    """`raywarden`, which cannot allocate more than that. `peak` also counts its code."""
    most = mebibytes * MIB
    with subprocess.Popen(
        [sys.executable, "-c", _REPORT_PEAK, *map(str, arguments)],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (most, most))
        stdout, stderr = process.communicate(timeout=300)
    said, _, status = stderr.rpartition("Name:\t")
    peak = _mebibytes(status, "VmHWM")
    return SimpleNamespace(returncode=process.returncode, stdout=stdout, stderr=said, peak=peak)
