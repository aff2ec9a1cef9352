"""`raywarden purge` by hand, on real servers."""

import json
import subprocess
import sys

import pytest

from raywarden.ray.keys import scan_pattern
from raywarden.sandbox.processes import free_port
from raywarden.sandbox.standins import operator
from tests.support.command import raywarden


def purge(redis, storage, *options, **env):
    address = getattr(redis, "address", redis)
    arguments = (f"--address={address}", f"--storage-namespace={storage}", "--retry-for=0")
    return raywarden("purge", *arguments, "--watch=never", *options, env=env)


def write_all_layouts(client, storage):
    name = storage.encode()
    client.hset(name, mapping={name + b"@KV:key": 1, name + b"@:JobCounter": 1})
    strings = {name + b"@ACTOR:\xff\x00\n", name + b"@:JobCounter"}
    hashes = {name + b"@@namespace_fun:\xfe", name + b"@__autoscaling_status"}
    client.mset(dict.fromkeys(strings, 1))
    for key in hashes:
        client.hset(key, "value", 1)
    return {name} | strings | hashes | operator.write_state(client, storage)


@pytest.mark.parametrize(
    "storage", ["a", "a*", "a?", "[ab]", "a\\", "a* [x]:{y}/z", "", "RAYa", "é"]
)
def test_every_layout_goes_and_nothing_else(servers, storage):
    redis = servers.redis()
    ours = write_all_layouts(redis.client, storage)
    for other in {"a", "ab", "b", "ba", "a*", "x"} - {storage}:
        write_all_layouts(redis.client, other)
    redis.client.mset({f"{storage}@example.com": 1, f"RAY{storage}@WORKERS": "not a hash"})
    redis.client.hset(f"RAY{storage}@b@KV", "field", 1)
    redis.client.hset(f"RAY{storage}@notes", "field", 1)
    before = set(redis.client.scan_iter())

    listed = json.loads(purge(redis, storage, "--dry-run", "-o", "json").stdout)
    assert (len(listed["keys"]), set(redis.client.scan_iter())) == (len(ours), before)
    assert purge(redis, storage).returncode == 0
    assert set(redis.client.scan_iter()) == before - ours
    assert not {"cmdstat_keys", "cmdstat_del"} & redis.client.info("commandstats").keys()


@pytest.mark.parametrize("program", ["redis", "valkey"])
@pytest.mark.slow
def test_the_scan_pattern_holds_for_every_first_and_last_byte(servers, program):
    client = getattr(servers, program)().client
    odd = [bytes([byte]) for byte in range(256)]
    storages = {b"", *odd, *(each + b"x" for each in odd), *(b"x" + each for each in odd)}
    keys = {each: {b"RAY%b@KV" % each, b"%b@ACTOR:1" % each} for each in storages}
    client.mset(dict.fromkeys(set().union(*keys.values()), 1))
    for storage in storages:
        assert keys[storage] <= set(client.scan_iter(scan_pattern(storage), count=5000)), storage


@pytest.mark.parametrize("has_hrandfield", [True, False])
def test_a_key_that_only_shares_the_single_hashs_name_stays(servers, has_hrandfield):
    redis = servers.redis(*(() if has_hrandfield else ("--rename-command", "HRANDFIELD", "")))
    redis.client.hset("users", mapping={"users@KV:a": 1, "alice": 1})
    redis.client.hset("mail", "mail@example.com", 1)
    redis.client.set("counter", 1)
    redis.client.hset("ray", "ray@KV:a", 1)
    for storage in ("users", "mail", "counter", "ray"):
        assert purge(redis, storage).returncode == 0
    assert set(redis.client.scan_iter()) == {b"users", b"mail", b"counter"}


@pytest.mark.slow
def test_exit_codes_tell_the_failures_apart(servers, tmp_path):
    redis, tls = servers.redis(password="right"), servers.tls(mutual=False)
    replica = servers.replica_of(servers.redis())
    report = tmp_path / "report"
    cases = [
        (0, "None of Ray's keys", purge(redis, "a", REDIS_PASSWORD="right")),
        (0, "None of Ray's keys", purge(servers.redis(host="::1"), "a", REDIS_PASSWORD="unneeded")),
        (
            1,
            "does not answer as Redis does",
            purge(servers.listener(reply=b"HTTP/1.1 400\r\n"), "a"),
        ),
        (2, "has a port", purge("redis:port", "a")),
        (2, "cannot hold an '@'", purge(redis, "a@b")),
        (2, "give --address", raywarden("purge", "--storage-namespace=a")),
        (2, "give --storage-namespace", raywarden("purge", "--address=redis")),
        (2, "RAY_REDIS_CA_CERT names", purge(tls, "a", RAY_REDIS_CA_CERT=str(tmp_path / "none"))),
        (3, "connection refused", purge(f"127.0.0.1:{free_port()}", "a", "--report-to", report)),
        (3, "timed out", purge(servers.listener(), "a", "--timeout=0.2")),
        (3, "certificate is not trusted", purge(tls, "a")),
        (3, "read-only replica", purge(replica, "a")),
        (4, "refused the credentials", purge(redis, "a", REDIS_PASSWORD="wrong")),
        (4, "refused the credentials", purge(redis, "a")),
    ]
    for code, words, done in cases:
        assert (done.returncode, words in done.stdout + done.stderr) == (code, True), done.stderr
        assert ("docs/troubleshooting.md" in done.stderr) == (code != 0)
    assert "connection refused" in report.read_text()


@pytest.mark.parametrize("is_taken_over", [False, True])
@pytest.mark.parametrize("rules", [(), ("-@transaction",)], ids=["watch", "digest"])
@pytest.mark.slow
def test_it_waits_for_redis_and_then_looks_for_a_writer(servers, is_taken_over, rules):
    redis = servers.redis("--user", "default", "on", "nopass", "~*", "&*", "+@all", *rules)
    keys = operator.write_state(redis.client, "a")
    redis.stop()
    command = [
        sys.executable,
        "-m",
        "raywarden",
        "purge",
        "--address",
        redis.address,
        "--storage-namespace=a",
    ]
    options = ["--retry-for=60", "--watch=after-waiting", "--watch-seconds=1"]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
        assert "trying again" in process.stderr.readline()
        redis.start()
        while is_taken_over and process.poll() is None:
            redis.client.hincrby("RAYa@KV", "heartbeat")
        assert process.wait(60) == (5 if is_taken_over else 0)
    assert set(redis.client.scan_iter()) == (keys if is_taken_over else set())
