"""Ray's own NODE table, as real heads write it beside every operator that is tested."""

from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of
from raywarden.sandbox.node.pod_network import NODE_IP
from raywarden.sandbox.processes import wait_for
from tests.kuberay.team import PATIENCE, only_off, only_on, switch_cleanup
from tests.kuberay.versions import RAY_VENV
from tests.support.ray_head import ray_head
from tests.support.tenant import head_container


def await_keys_found(team):
    def find():
        return next(
            (
                c
                for c in team.claims()
                if c.purgeable.reason == "KeysFound" and c.spec.known_heads[-1].ip
            ),
            None,
        )

    team.await_ready("ray")
    return wait_for(find, "the preflight", PATIENCE)


@only_off
def test_with_only_our_heads_a_job_purges_a_pinned_name_unwatched(team, servers):
    """Its CA is only in the Ray image, and its head was replaced once."""
    redis = servers.tls(mutual=False, host=NODE_IP)
    (team.box.directory / "ray-home/ca.pem").write_text(redis.pems["RAY_REDIS_CA_CERT"])
    manifest = team.cluster(address=redis.address, storage=team.namespace)
    head_container(manifest)["env"].append(
        {"name": "RAY_REDIS_CA_CERT", "value": "/home/ray/ca.pem"}
    )
    team.run(manifest, redis)
    first = team.await_ready("ray")
    team.kube.delete(api.PODS, first)
    wait_for(lambda: name_of(first) not in map(name_of, team.heads("ray")), "the head to go")
    claim = await_keys_found(team)
    team.delete("ray")
    team.await_clean(claim, redis)
    assert (len(claim.spec.known_heads), "cmdstat_watch" in redis.client.info("commandstats")) == (
        2,
        False,
    )
    assert [event["reason"] for event in team.events("ray")] == ["RedisCleanupSucceeded"]


@only_on
def test_a_head_that_kubernetes_does_not_know_keeps_what_it_took_over(team):
    team.run(team.cluster(storage=team.namespace))
    claim = await_keys_found(team)
    # So that it is our purge that is tried, and KubeRay's Job that comes too late.
    switch_cleanup(team.box, "down")
    team.kube.delete(api.PODS, *team.heads("ray"))
    wait_for(lambda: not team.heads("ray"), "our head to end")
    with ray_head(team.box.redis, team.namespace, venv=RAY_VENV):
        pass
    keys = team.keys(claim)
    team.delete("ray")
    team.await_gone("ray")
    team.event("ray", "RedisCleanupSkipped", "has taken the state over")
    assert (
        (team.keys(claim), team.claims()[0].status.obstacle)
        == (keys, "TakenOver")
        != (set(), "TakenOver")
    )
