"""An address that is made of the kubelet's variables for a Service."""

import pytest

from raywarden.platform.kube.environment import Missing, Unreadable
from raywarden.platform.kube.service_links import service_variables
from raywarden.ray.head_settings import Head
from raywarden.sandbox.standins import operator

PORTS = [{"name": "metrics", "port": 9121}, {"name": "tcp-redis", "port": 6380, "protocol": "TCP"}]
IPS = {"redis": "10.0.0.1", "my-service": "10.0.0.2", "six": "fd00::1", "headless": "None"}


def lookup(kind, name):
    assert kind == "Service"
    spec = {"clusterIP": IPS.get(name), "ports": PORTS}
    return service_variables({"metadata": {"name": name}, "spec": spec}) if name in IPS else None


def head(address, env=(), **pod):
    cluster = operator.cluster_manifest("team", "ray", address, "state")
    spec = cluster["spec"]["headGroupSpec"]["template"]["spec"]
    spec["containers"][0]["env"] = list(env)
    spec |= pod
    return Head(cluster, lookup)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("$(REDIS_SERVICE_HOST):$(REDIS_SERVICE_PORT)", "redis.team.svc:9121"),
        ("$(REDIS_SERVICE_HOST):$(REDIS_SERVICE_PORT_TCP_REDIS)", "redis.team.svc:6380"),
        ("$(REDIS_PORT_6380_TCP_ADDR):$(REDIS_PORT_6380_TCP_PORT)", "redis.team.svc:6380"),
        ("rediss://$(MY_SERVICE_SERVICE_HOST):1", "rediss://my-service.team.svc:1"),
        ("[$(SIX_SERVICE_HOST)]:1", "six.team.svc:1"),
        ("cache.example:$(REDIS_SERVICE_PORT)", "cache.example:9121"),
    ],
)
def test_the_claim_and_the_job_name_the_service(address, expected):
    made = head(address)
    assert (made.state("cluster.local").address.url, made.written_url()) == (expected, expected)


def test_the_variables_are_the_kubelets():
    get = head("redis").environment.get
    names = ("REDIS_PORT", "SIX_PORT_6380_TCP", "MY_SERVICE_PORT", "REDIS_PORT_6380_TCP_PROTO")
    assert [get(name)[0].text for name in names] == [
        "tcp://10.0.0.1:9121",
        "tcp://[fd00::1]:6380",
        "tcp://10.0.0.2:9121",
        "tcp",
    ]
    assert get("REDIS_PORT_1_TCP") is None


def test_a_containers_own_variable_wins():
    made = head("$(REDIS_SERVICE_HOST):1", [{"name": "REDIS_SERVICE_HOST", "value": "own.example"}])
    assert made.state("cluster.local").address.host == "own.example"


def test_a_job_without_the_clusters_dns_gets_the_ip():
    made = head("$(REDIS_SERVICE_HOST):1", dnsPolicy="Default")
    assert (made.state("x").address.host, made.written_url()) == ("redis.team.svc", "10.0.0.1:1")


@pytest.mark.parametrize(
    ("address", "pod", "error", "words"),
    [
        ("$(REDIS_SERVICE_HOST):1", {"enableServiceLinks": False}, Unreadable, "is not defined"),
        ("$(LATER_SERVICE_HOST):$(LATER_SERVICE_PORT)", {}, Missing, "Service 'later'"),
        ("$(HEADLESS_SERVICE_HOST):1", {}, Missing, "Service 'headless' with a cluster IP"),
        ("".join(f"$(S{n}_PORT)" for n in range(99)), {}, Unreadable, "over 16 Services"),
    ],
)
def test_what_the_kubelet_would_not_give_is_named(address, pod, error, words):
    with pytest.raises(error, match=words):
        head(address, **pod).state("cluster.local")
