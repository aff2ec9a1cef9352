"""Large bodies and files, in real processes that must stay within their memory."""

import json
import subprocess
import sys

import pytest

from raywarden.audit.decide import BATCH, MOST_ENTRIES
from raywarden.platform.bounds import MIB
from raywarden.platform.eventing.bodies import EVENT
from raywarden.sandbox.files import ROOT
from raywarden.sandbox.processes import free_port
from raywarden.serve.dashboard import MOST_VALUES, Dashboard, DashboardError
from tests.support import large
from tests.support.scripted import Scripted

pytestmark = pytest.mark.slow

OTHER = json.dumps({"specversion": "1.0", "id": "1", "source": "/test", "type": "other"}).encode()


def test_an_event_over_a_limit_is_told_which_and_the_way_out(tmp_path):
    kubeconfig = large.kubeconfig_at(tmp_path, f"127.0.0.1:{free_port()}")
    with large.measured_function("cleanup_deadline", tmp_path, KUBECONFIG=kubeconfig) as ours:
        tiny = large.send(ours.port, large.event_with(b"[%b0]" % (b"{}," * 2 * MIB)))
        assert (tiny.status, "more than 200,000 values; send only" in tiny.text) == (413, True)
        long = large.send(ours.port, OTHER + b" " * EVENT.size, is_chunked=True)
        assert (long.status, "larger than 8 MiB; send only" in long.text) == (413, True)
        deep = large.send(ours.port, large.event_with(b"[" * 99 + b"]" * 99))
        assert (deep.status, "more than 100 levels" in deep.text) == (400, True)
        commas = OTHER[:-1] + b',"data":"%b"}' % (b"0," * MIB)
        assert large.send(ours.port, commas, is_chunked=True).status == 204
        assert ours.peak() < large.pod_limit("cleanup_deadline") / 2


def test_the_costliest_events_fit_the_smallest_pod_and_hold_up_no_small_one(tmp_path):
    def meanwhile(function):
        assert large.send(function.port, OTHER).status == 204

    peak, statuses = large.crowd("cleanup_deadline", tmp_path, large.costliest_events(), meanwhile)
    assert statuses.keys() == {429, 503}
    assert peak < large.pod_limit("cleanup_deadline")


def test_three_full_audit_batches_fit_or_are_asked_to_wait(tmp_path):
    entry = large.audit_entry((ROOT / "events/head-pod-deleted.json").read_bytes())
    entry = entry[:-1] + b',"more":[%b]}' % b",".join([entry] * 20)
    body = large.batch_of([entry] * (BATCH.size // (len(entry) + 100)))
    peak, statuses = large.crowd("audit_ingress", tmp_path, [body] * 3)
    assert {204} <= statuses.keys() <= {204, 429}
    assert peak < large.pod_limit("audit_ingress") / 4


def test_a_batch_of_junk_costs_one_line(tmp_path):
    with large.measured_function("audit_ingress", tmp_path) as ours:
        refused = large.send(ours.port, large.batch_of([b"0"] * (MIB // 2)))
        assert (refused.status, "10,000 entries; set --audit" in refused.text) == (413, True)
        deep = large.audit_entry(b"[" * 101 + b"]" * 101)
        junk = large.batch_of([deep, *[b"0"] * (MOST_ENTRIES - 1)])
        assert large.send(ours.port, junk).status == 204
        lines = [json.loads(line)["message"] for line in ours.log.read_text().splitlines()]
        assert len(lines) == 2
        assert lines[1].startswith("dropped 10000 audit entries, the first: the body is nested")
        assert ours.peak() < large.pod_limit("audit_ingress") / 8


def test_a_dashboards_reply_is_measured_before_it_is_decoded():
    reply = b'{"applications":{},"more":[%b0]}' % (b"0," * MOST_VALUES)
    with (
        Scripted(lambda *_: (200, {}, reply)) as head,
        pytest.raises(DashboardError, match="more than 300,000 values"),
    ):
        Dashboard("127.0.0.1", head.port, "").applications()


@pytest.mark.parametrize(("command", "limit"), [("diff", "128 MiB"), ("invoke", "16 MiB")])
def test_a_command_refuses_a_huge_file_unread(tmp_path, command, limit):
    huge = tmp_path / "huge.json"
    with huge.open("wb") as file:
        file.truncate(300 * 10**6)
    done = large.capped(128, command, huge, *([huge] if command == "diff" else []))
    assert (done.returncode, f"is larger than {limit}; give it" in done.stderr) == (2, True)


def test_diff_refuses_an_endless_pipe_and_a_file_of_tiny_values(tmp_path):
    tiny = tmp_path / "tiny.json"
    tiny.write_bytes(b"[%b0]" % (b"{}," * 5 * MIB))
    done = large.capped(128, "diff", tiny, tiny)
    assert (done.returncode, "more than 2,000,000 values; give" in done.stderr) == (2, True)
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        done = large.capped(256, "diff", "-", tiny, stdin=endless.stdout)
        endless.kill()
    assert (done.returncode, "standard input is larger than" in done.stderr) == (2, True)


def test_two_serve_configs_of_zeros_are_refused_within_little_memory():
    script = """
import resource
from concurrent.futures import ThreadPoolExecutor
from raywarden.serve.config import parse_config
resource.setrlimit(resource.RLIMIT_DATA, (128 * 2**20,) * 2)
written = "applications: [" + "0," * 500_000 + "]"
with ThreadPoolExecutor(2) as pool:
    print(*(each.exception() for each in [pool.submit(parse_config, written) for _ in "ab"]))
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert said.count("has more than 100,000 values (keep") == 2
