"""A purge counts only once a failover cannot undo it."""

import pytest

from raywarden.platform.kube import api
from raywarden.platform.redis import replicas
from raywarden.platform.redis.addresses import parse_address
from raywarden.platform.redis.credentials import Credentials
from raywarden.platform.redis.errors import Unreachable
from raywarden.platform.redis.server import open_server
from raywarden.ray import redis_state
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.support.in_process import deliverer


def purge(redis):
    with open_server(parse_address(redis.address), Credentials(), 3) as server:
        redis_state.remove(redis_state.find(server, "a"))


def fall_behind(replica, keys):
    """It stays connected and answers reads, but applies nothing that its primary sends."""
    wait_for(lambda: replica.client.exists(*keys) == len(keys), "the keys to be replicated")
    replica.client.client_pause(600_000, all=False)


@pytest.mark.parametrize("denied", ["", "-wait", "-info", "-info -role"])
def test_no_attempt_succeeds_while_a_replica_lags(servers, monkeypatch, denied):
    primary = servers.redis()
    _prompt, lagging = servers.replica_of(primary), servers.replica_of(primary)
    keys = operator.write_state(primary.client, "a")
    fall_behind(lagging, keys)
    primary.client.execute_command("ACL", "SETUSER", "default", *denied.split())
    with monkeypatch.context() as hasty:
        hasty.setattr(replicas, "_PATIENCE", 0.2)
        for _attempt in ("that removes the keys", "that finds none"):
            with pytest.raises(Unreachable, match="a failover could bring the keys back"):
                purge(primary)
            assert (primary.client.dbsize(), lagging.client.dbsize()) == (0, len(keys))
    lagging.client.client_unpause()
    purge(primary)
    assert (primary.client.dbsize(), lagging.client.dbsize()) == (0, 0)


@pytest.mark.parametrize("denied", ["", "-info", "-info -role", "-info -role -wait"])
def test_without_a_replica_nothing_is_waited_for(servers, monkeypatch, denied):
    redis = servers.redis("--user", "default", "on", "nopass", "~*", "+@all", *denied.split())
    operator.write_state(redis.client, "a")
    monkeypatch.setattr(replicas, "_PATIENCE", -1)
    purge(redis)
    assert redis.client.dbsize() == 0


def test_the_claim_outlasts_a_failover_to_a_replica_that_lagged(manual, servers):
    ip = manual.service()["spec"]["clusterIP"]
    replica = servers.redis()
    primary = servers.redis("--repl-diskless-sync-delay", 0, host=ip, port=replica.port)
    replica.client.replicaof(ip, primary.port)
    manual.patch(api.SERVICES, "redis", {"spec": {"ports": [{"port": primary.port}]}})
    cluster = manual.start(redis=primary, address=f"redis:{primary.port}", wait=False)
    deliver = deliverer(manual)
    deliver()
    fall_behind(replica, cluster.keys)
    manual.end_head(cluster)
    manual.delete("ray")
    deliver()
    (claim,) = manual.claims()
    assert ("a failover could" in claim.status.last_error, cluster.keys_left) == (True, set())
    assert manual.events("ray", "RedisCleanupSucceeded") == []

    primary.stop()
    replica.client.replicaof("NO", "ONE")
    replica.client.client_unpause()
    assert replica.client.exists(*cluster.keys) == len(cluster.keys)
    replica.client.config_set("bind", f"{replica.host} {ip}")
    wait_for(lambda: deliver() and not manual.claims(), "the second purge")
    assert cluster.keys_left == set()
