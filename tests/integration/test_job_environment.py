"""The purge works wherever the head did."""

import json

import pytest

from raywarden.platform import names
from raywarden.platform.kube import api
from raywarden.platform.kube.objects import name_of
from raywarden.platform.names import Annotation
from raywarden.sandbox.processes import wait_for
from raywarden.sandbox.standins import operator
from tests.integration.test_routes import with_mutual_tls, with_password
from tests.support.in_process import deliverer
from tests.support.tenant import Cluster, from_secret, head_container, head_pod
from tests.support.webhook import encoded, webhook

pytestmark = pytest.mark.slow


def final_newline(tenant, manifest):
    tenant.secret("redis", password="pw\n")
    manifest["spec"]["gcsFaultToleranceOptions"]["redisPassword"] = from_secret("redis")


def read_from_a_file(tenant, manifest):
    tenant.secret("redis", password="pw\n")
    manifest["spec"]["headGroupSpec"]["rayStartParams"] = {
        "redis-password": "$(cat /etc/cache/password)"
    }
    head_container(manifest)["volumeMounts"] = [{"name": "cache", "mountPath": "/etc/cache"}]
    head_pod(manifest)["volumes"] = [{"name": "cache", "secret": {"secretName": "redis"}}]


@pytest.mark.parametrize("route", ["auto", "job"])
@pytest.mark.parametrize("spell", [final_newline, read_from_a_file])
def test_a_password_as_the_heads_shell_gives_it(tenant, servers, spell, route):
    redis = servers.redis(password="pw")
    manifest = tenant.manifest(address=redis.address, annotations={Annotation.ROUTE: route})
    spell(tenant, manifest)
    cluster = tenant.launch(manifest, redis)
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    assert [event["reason"] for event in tenant.events("ray")] == ["RedisCleanupSucceeded"]


def test_what_a_webhook_gives_the_pod_counts(tenant, servers):
    redis, storage = servers.redis(password="injected"), f"injected-{tenant.namespace}"
    tenant.secret("injected", password="injected")
    body = tenant.kube.create(api.RAY_CLUSTERS, tenant.manifest())
    wait_for(tenant.claims, "the claim")
    head = operator.head_for(body)
    head["spec"]["containers"][0]["env"] = [
        {"name": "RAY_REDIS_ADDRESS", "value": redis.address},
        {"name": "RAY_external_storage_namespace", "value": storage},
        {"name": "REDIS_PASSWORD", **from_secret("injected")},
    ]
    head = tenant.kube.create(api.PODS, head)
    keys = operator.write_state(redis.client, storage, name_of(head))
    cluster = Cluster(body, head, storage, keys, redis.client)
    tenant.condition(cluster, "True", "KeysFound")
    tenant.end_head(cluster)
    wait_for(lambda: not any(claim.spec.head_pods for claim in tenant.claims()), "the head's end")
    tenant.delete("ray")
    tenant.wait_until_clean(cluster)
    assert {event["type"] for event in tenant.events("ray")} == {"Normal"}


def test_the_systems_roots_are_dialled_with(manual, servers, tmp_path, monkeypatch):
    redis = servers.tls(mutual=False)
    (tmp_path / "roots.pem").write_text(redis.pems["RAY_REDIS_CA_CERT"])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
    manifest = manual.manifest(address=redis.address)
    bundle = {"name": "RAY_REDIS_CA_CERT", "value": "/etc/ssl/certs/ca-certificates.crt"}
    head_container(manifest)["env"] = [bundle]
    cluster, deliver = manual.launch(manifest, redis, wait=False), deliverer(manual)
    deliver()
    manual.end_head(cluster)
    manual.delete("ray")
    deliver()
    assert (cluster.keys_left, manual.all(api.JOBS)) == (set(), [])


@pytest.mark.parametrize("is_there", [True, False])
def test_a_certificate_in_the_ray_image_is_fetched_from_it(manual, servers, is_there):
    redis, home = servers.tls(mutual=False), manual.box.directory / "ray-home"
    home.mkdir(exist_ok=True)
    if is_there:
        (home / manual.namespace).write_text(redis.pems["RAY_REDIS_CA_CERT"])
    manifest = manual.manifest(address=redis.address)
    path = f"/home/ray/{manual.namespace}"
    head_container(manifest)["env"] = [{"name": "RAY_REDIS_CA_CERT", "value": path}]
    cluster, deliver = (
        manual.launch(manifest, redis, wait=False),
        deliverer(manual, preflight="all"),
    )
    if not is_there:
        assert "No such file" in manual.condition(cluster, "Unknown", "NoJob", deliver).message
        return
    manual.condition(cluster, "True", "KeysFound", deliver)
    level = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    manual.kube.request("PATCH", api.NAMESPACES.path("", manual.namespace), level)
    manual.delete("ray")
    wait_for(lambda: deliver() and not manual.claims(), "the purge")
    assert cluster.keys_left == set()


@pytest.mark.parametrize("set_up", [with_password, with_mutual_tls])
def test_a_secret_that_is_gone_is_made_up_for(tenant, servers, set_up):
    redis, manifest = set_up(tenant, servers)
    manifest["metadata"]["annotations"] = {Annotation.ROUTE: "job"}
    cluster = tenant.launch(manifest, redis, hold_head=True)
    tenant.delete("ray")
    tenant.kube.delete(api.SECRETS, *tenant.all(api.SECRETS))
    tenant.end_head(cluster)
    tenant.wait_until_clean(cluster)
    wait_for(lambda: not tenant.all(api.JOBS) + tenant.all(api.SECRETS), "the Job's copy to go")


def test_a_secret_that_a_csi_volume_keeps_in_being_is_not_relied_on(tenant, servers):
    redis, manifest = with_password(tenant, servers)
    manifest["metadata"]["annotations"] = {Annotation.ROUTE: "job"}
    head_pod(manifest)["volumes"] = [
        {"name": "vault", "csi": {"driver": "secrets-store.csi.k8s.io"}}
    ]
    cluster = tenant.launch(manifest, redis)
    tenant.delete("ray")
    (job,) = wait_for(lambda: tenant.all(api.JOBS), "the Job")
    tenant.wait_until_clean(cluster)
    variable = job["spec"]["template"]["spec"]["containers"][0]["env"][0]
    assert variable["valueFrom"]["secretKeyRef"]["name"] == name_of(job)


def edit_jobs(deliver, edit):
    """As a mutating webhook would."""

    def request(method, path, body=None, **options):
        if method == "POST" and path.endswith("/jobs"):
            edit(body)
        return api.Kube.request(deliver.kube, method, path, body, **options)

    deliver.kube.request = request


@pytest.mark.parametrize("opts_out", [False, True])
def test_a_proxy_that_never_ends_is_not_waited_for(manual, servers, opts_out):
    redis, injected = servers.unlisted(), []
    manifest = manual.manifest(address=redis.address)
    labels = {"sidecar.istio.io/inject": str(not opts_out).lower()}
    manifest["spec"]["headGroupSpec"]["template"]["metadata"] = {"labels": labels}
    cluster, deliver = (
        manual.launch(manifest, redis, wait=False),
        deliverer(manual, preflight="all"),
    )

    def inject():
        injected.append(True)
        patch = [
            {
                "op": "add",
                "path": "/spec/containers/0",
                "value": {"name": "proxy", "image": "proxy"},
            }
        ]
        return {
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": encoded(json.dumps(patch).encode()),
        }

    def is_injecting():
        marks = {"name": "trial", "labels": {"sidecar.istio.io/inject": "true"}}
        pod = {"metadata": marks, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        manual.kube.request("POST", api.PODS.path(manual.namespace), pod, query={"dryRun": "All"})
        return injected and injected.pop()

    mesh = {"objectSelector": {"matchLabels": {"sidecar.istio.io/inject": "true"}}}
    is_pod = [{"name": "is-a-pod", "expression": "object.kind == 'Pod'"}]
    with webhook(manual, "", inject, "CREATE", matchConditions=is_pod, **mesh):
        wait_for(is_injecting, "the webhook")
        manual.condition(cluster, "True", "KeysFound", deliver)
        manual.delete("ray")
        wait_for(lambda: deliver() and not manual.claims(), "the purge")
    assert [event["reason"] for event in manual.events("ray")] == ["RedisCleanupSucceeded"]
    assert (cluster.keys_left, len(injected), len(manual.all(api.JOBS))) == (
        set(),
        *((0, 2) if opts_out else (2, 0)),
    )


def test_a_job_that_a_queue_suspends_fails_at_its_deadline(manual, servers):
    cluster = manual.start(
        redis=servers.unlisted(), wait=False, annotations={Annotation.TIMEOUT: "3"}
    )
    deliver = deliverer(manual, default_timeout=3)
    edit_jobs(deliver, lambda job: job["spec"].update(suspend=True, activeDeadlineSeconds=3))
    deliver()
    manual.end_head(cluster)
    manual.delete("ray")
    wanted = "passed its deadline: it is suspended"
    wait_for(
        lambda: deliver() and wanted in manual.claims()[0].status.last_error, "the Job to fail"
    )
    assert (manual.exists(cluster), manual.all(api.JOBS, labels=names.JOB_LABEL)) == (False, [])


@pytest.mark.parametrize("route", ["auto", "job"])
def test_an_address_from_the_kubelets_service_variables(manual, servers, route):
    redis, deliver = servers.behind(manual.service()), deliverer(manual)
    shared = {"redis": redis, "storage": manual.namespace, "wait": False}
    by_name = manual.start("by-name", address="redis", **shared)
    address = "$(REDIS_SERVICE_HOST):$(REDIS_SERVICE_PORT)"
    linked = manual.start(address=address, annotations={Annotation.ROUTE: route}, **shared)
    deliver("ray", "by-name")
    (claim,) = manual.claims()
    assert (claim.spec.redis, claim.spec.service.name) == (
        f"redis.{manual.namespace}.svc:6379",
        "redis",
    )
    for cluster in (by_name, linked):
        assert linked.is_intact
        manual.end_head(cluster)
        manual.delete(cluster.name)
        wait_for(lambda n=cluster.name: deliver(n) and not manual.claims(n), "its claim to end")
    assert (linked.keys_left, len(manual.all(api.JOBS))) == (set(), int(route == "job"))


def test_a_service_that_gave_the_address_and_is_gone_holds_no_deletion(manual, servers):
    service, deliver = manual.service(), deliverer(manual)
    address = "$(REDIS_SERVICE_HOST):$(REDIS_SERVICE_PORT)"
    cluster = manual.start(redis=servers.behind(service), address=address, wait=False)
    deliver()
    manual.kube.delete(api.SERVICES, service)
    manual.end_head(cluster)
    manual.delete("ray")
    deliver()
    (claim,) = manual.claims()
    assert (manual.exists(cluster), claim.status.phase, claim.status.obstacle) == (
        False,
        "Owed",
        "ServiceGone",
    )


IN_A_ZONE = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [IN_A_ZONE]}}}


@pytest.mark.parametrize("is_on_record", [True, False], ids=["claimed today", "claimed earlier"])
def test_the_job_runs_on_the_heads_nodes(manual, servers, is_on_record):
    redis = servers.unlisted(password="pw")
    manifest = manual.manifest(address=redis.address, redisPassword={"value": "pw"})
    apart = {REQUIRED: [{"topologyKey": "zone", "labelSelector": {}}]}
    head_pod(manifest)["affinity"] = NODES | {"podAntiAffinity": apart, "podAffinity": apart}
    head_pod(manifest)["nodeSelector"] = {"pool": "ray"}
    cluster = manual.launch(manifest, redis, wait=False)
    # Without a copy, the password is known only while the record agrees with the manifest.
    deliver = deliverer(manual, preflight="all" if is_on_record else "off", copy_credentials=False)
    deliver()
    if not is_on_record:
        less = {"spec": {"access": {"pod": {"nodeSelector": None, "affinity": None}}}}
        path = api.CLAIMS.path(names.SYSTEM_NAMESPACE, manual.claims()[0].name)
        manual.kube.request("PATCH", path, less)
    manual.end_head(cluster)
    manual.delete("ray")
    wait_for(lambda: deliver() and not manual.claims(), "the purge", 20)
    pods = [job["spec"]["template"]["spec"] for job in manual.all(api.JOBS)]
    placed = [(pod["nodeSelector"], pod["affinity"]) for pod in pods]
    assert (cluster.keys_left, placed) == (set(), [({"pool": "ray"}, NODES)] * (1 + is_on_record))
