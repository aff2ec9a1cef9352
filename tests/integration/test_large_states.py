"""Very large keys, replies and key lists, on real Redis servers."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from raywarden.platform.bounds import MIB
from raywarden.platform.redis.addresses import Address
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.errors import Busy, InUse, RedisFailure, TooLarge
from raywarden.platform.redis.replies import MOST_ELEMENTS, PLACES
from raywarden.platform.redis.server import open_server
from raywarden.platform.redis.visits import Visits
from raywarden.platform.shares import Work
from raywarden.ray import redis_state
from raywarden.ray.nodes import read_nodes
from raywarden.sandbox.standins import operator
from tests.support.command import raywarden
from tests.support.large import capped

pytestmark = pytest.mark.slow

ROOMY = ("--appendonly", "no", "--enable-debug-command", "yes")
JOB_MEMORY = 128


def opened(redis, password=""):
    return open_server(Address(redis.host, redis.port), Credentials(password=password), 30)


def populate(redis, count, prefix):
    redis.client.execute_command("DEBUG", "POPULATE", count, prefix)


def purge(redis, storage, *options):
    target = (f"--address={redis.address}", f"--storage-namespace={storage}", "--timeout=30")
    return capped(JOB_MEMORY, "purge", *target, "--ignore-claims", *options)


@pytest.mark.parametrize("size", [65 * MIB, 31 * MIB])
def test_a_huge_node_row_is_too_large_for_that_state_alone(servers, size):
    redis = servers.redis(*ROOMY, password="secret")
    for storage in "ab":
        operator.write_state(redis.client, storage)
    redis.client.hset("RAYa@NODE", "huge", b"\x08\x01" * (size // 2))
    with opened(redis, "secret") as server:
        assert "too large" in read_nodes(redis_state.find(server, "a")).problem
        assert not read_nodes(redis_state.find(server, "b")).problem


def test_the_job_keeps_a_state_whose_node_table_is_too_large(servers):
    redis = servers.redis(*ROOMY)
    redis.client.hset("RAYa@NODE", "huge", b"x" * 31 * MIB)
    done = purge(redis, "a", "--own-head=ray-head")
    assert (done.returncode, "too large" in done.stderr) == (6, True)
    assert done.peak < JOB_MEMORY


def test_orphans_goes_on_past_a_state_that_is_too_large(bare, servers):
    redis = servers.redis(*ROOMY)
    operator.write_state(redis.client, "small")
    redis.client.hset("RAYhuge@NODE", "huge", b"x" * 65 * MIB)
    options = ("--address", redis.address, "--kubeconfig", bare.plane.kubeconfig, "-o", "json")
    rows = json.loads(raywarden("orphans", *options).stdout)
    assert [row["storageNamespace"] for row in rows] == ["huge", "small"]


def test_a_reply_of_too_many_elements_is_too_large(servers):
    redis = servers.redis(*ROOMY)
    redis.client.hset("a", "b", "c")
    with opened(redis) as server, pytest.raises(TooLarge, match="250,000 elements"):
        server.primaries[0].call("HRANDFIELD", "a", -MOST_ELEMENTS - 1)


@pytest.mark.parametrize(
    "reply", [b"*2000000000\r\n", b"*1\r\n" * 2000, b"+" + b"x" * 70_000, b"$x\r\n"], ids=range(4)
)
def test_what_a_server_only_announces_is_not_allocated(servers, reply):
    with pytest.raises(RedisFailure, match=r"too large|as Redis does"):
        opened(servers.listener(reply=reply)).__enter__()


def test_only_a_few_threads_hold_much_and_the_others_go_on_with_little(servers):
    redis = servers.redis(*ROOMY, password="secret")
    populate(redis, 10_001, "many@ACTOR")
    redis.client.set("long", b"x" * 2 * MIB)
    operator.write_state(redis.client, "few")
    with opened(redis, "secret") as ours:
        with ExitStack() as others:
            for _ in range(PLACES):
                node = others.enter_context(opened(redis, "secret")).primaries[0]
                thread = others.enter_context(ThreadPoolExecutor(1))
                thread.submit(node.call, "GET", "long").result()
            with pytest.raises(Busy):
                ours.primaries[0].call("GET", "long")
            with pytest.raises(Busy):
                redis_state.find(ours, "many")
            assert redis_state.find(ours, "few").count
        assert redis_state.find(ours, "many").count == 10_001


def test_one_tenant_takes_only_one_of_those_places(servers):
    redis, visits = servers.redis(*ROOMY, password="secret"), Visits()
    redis.client.set("long", b"x" * 2 * MIB)

    def hold(stack, tenant):
        node = stack.enter_context(opened(redis, "secret")).primaries[0]

        def read():
            with visits.place(Work(redis.address, tenant, is_late=False)):
                return len(node.call("GET", "long"))

        return stack.enter_context(ThreadPoolExecutor(1)).submit(read).result()

    with ExitStack() as stack:
        hold(stack, "greedy")
        with pytest.raises(Busy):
            hold(stack, "greedy")
        assert hold(stack, "another") == 2 * MIB


@pytest.mark.parametrize("written", ["a@__autoscaling_status", "a@@namespace_fun:new"])
def test_a_head_is_noticed_among_more_keys_than_are_watched(servers, written):
    redis = servers.redis(*ROOMY)
    populate(redis, redis_state.MOST_WATCHED + 1, "a@ACTOR")
    redis.client.hset("a@__autoscaling_status", "value", 1)
    with opened(redis) as server, ExitStack() as stack:
        watch = redis_state.WriterWatch(server, redis_state.find(server, "a"), stack)
        redis.client.hset(written, "value", 2)
        with pytest.raises(InUse):
            (watch.linger(0), watch.require_quiet())


def test_a_purge_of_the_most_keys_fits_the_job(servers):
    redis, storage = servers.redis(*ROOMY), "6f1c2a9e-3b7d-4c55-9e10-2d8f4a7b1c03"
    # The longest names that so many keys may have.
    populate(redis, redis_state.MOST_KEYS, f"{storage}@WORKERS:{'x' * 31}")
    redis.client.set(f"{storage}@ACTOR:one-more", 1)
    refused = purge(redis, storage, "--watch=never")
    assert (refused.returncode, "more than 500,000 keys" in refused.stderr) == (1, True)
    redis.client.delete(f"{storage}@ACTOR:one-more")
    done = purge(redis, storage, "--watch-seconds=1")
    assert (done.returncode, redis.client.dbsize()) == (0, 0), done.stderr
    assert done.peak < JOB_MEMORY
