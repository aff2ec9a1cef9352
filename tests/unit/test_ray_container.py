"""Ray's container is found by what it is."""

import pytest

from raywarden.platform.kube.objects import ray_container
from raywarden.ray.fault_tolerance import cluster_behind
from raywarden.ray.head import auth_token, tls_of
from raywarden.ray.head_settings import Head
from raywarden.sandbox.standins import operator

PROXY = {"name": "istio-proxy", "image": "istio/proxyv2"}


def env(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


@pytest.mark.parametrize(
    ("ray", "other"),
    [
        (env(KUBERAY_GEN_RAY_START_CMD="x"), {"args": ["ray start"], **env(RAY_ADDRESS="x")}),
        (env(RAY_USAGE_STATS_KUBERAY_IN_USE="1"), env(RAY_external_storage_namespace="x")),
        ({"args": ["ulimit -n 65536; ray start --head"]}, env(RAY_CLUSTER_NAME="x")),
        (env(RAY_external_storage_namespace="x"), env(RAY_REDIS_ADDRESS="x")),
        (env(RAY_AUTH_TOKEN="x"), {"name": "ray-logs"}),
        ({"image": "example/rayproject/ray"}, {"name": "xray", "image": "amazon/aws-xray-daemon"}),
    ],
)
def test_it_is_found_in_any_place(ray, other):
    for containers in ([PROXY, other, ray], [ray, other, PROXY], [other, ray]):
        assert ray_container({"containers": containers}) is ray


def test_a_proxy_hides_none_of_a_heads_settings():
    cluster = operator.cluster_manifest("team", "ray", "written")
    ray = env(
        RAY_REDIS_ADDRESS="given",
        RAY_external_storage_namespace="state",
        RAY_AUTH_TOKEN="token",
        RAY_USE_TLS="1",
        **{f"RAY_TLS_{name}": "/tls/pem" for name in ("CA_CERT", "SERVER_CERT", "SERVER_KEY")},
    ) | {"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}
    volumes = [{"name": "tls", "secret": {"secretName": "tls"}}]
    pod = {
        "metadata": cluster["metadata"],
        "spec": {"containers": [PROXY, ray], "volumes": volumes},
    }

    def lookup(*_):
        return {"pem": "text"}

    for head in (Head(cluster, lookup, pod), Head(cluster_behind(pod), lookup)):
        assert str(head.state("x")) == "storage namespace 'state' on given.team.svc:6379"
    assert (auth_token(cluster, pod, lookup), tls_of(pod, lookup).key) == ("token", "text")


def test_in_a_template_it_is_the_first():
    cluster = operator.cluster_manifest("team", "ray", "redis", "pinned")
    sidecar = env(RAY_external_storage_namespace="a sidecar's")
    cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"].append(sidecar)
    assert Head(cluster, lambda *_: None).storage() == "pinned"
